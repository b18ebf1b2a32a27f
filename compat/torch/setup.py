"""Builds Weft itself into the package, and the backend against the installed PyTorch."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import setup

try:
    import torch
    from torch.utils.cpp_extension import BuildExtension, CppExtension
except ImportError as error:
    raise SystemExit(
        "weft-torch is built against your own PyTorch, which cannot be imported here "
        f"({error}); install PyTorch, and give pip --no-build-isolation"
    ) from error

if [int(part) for part in torch.__version__.split(".")[:2]] < [2, 5]:
    raise SystemExit(f"weft-torch needs PyTorch 2.5, and this is {torch.__version__}")

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("WEFT_BUILD", "build-torch"))


def version() -> str:
    header = (ROOT / "include/weft/weft.h").read_text()
    return ".".join(re.findall(r"#define WEFT_(?:MAJOR|MINOR|PATCH) (\d+)", header))


def build_weft() -> None:
    """WEFT_BUILD names a finished build to use instead."""
    if "WEFT_BUILD" in os.environ:
        return
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    if subprocess.run(["make", "-s", jobs, f"BUILD={BUILD}", "GPU_CC=none"], cwd=ROOT).returncode:
        raise SystemExit("cannot build Weft; `./bootstrap build` installs what that needs")


class BuildWithWeft(BuildExtension):  # type: ignore[misc]
    def run(self) -> None:
        build_weft()
        package = Path(self.get_ext_fullpath("weft_torch._backend")).parent
        shutil.copytree(ROOT / BUILD / "lib/weft", package / "lib/weft", dirs_exist_ok=True)
        shutil.copy(ROOT / BUILD / "lib/libweft.so.0", package / "lib")
        (package / "torch_version.txt").write_text(torch.__version__)
        super().run()


setup(
    version=version(),
    ext_modules=[
        CppExtension(
            "weft_torch._backend",
            ["src/backend.cpp", "src/module.cpp"],
            depends=[str(path) for path in Path("src").glob("*.h")],
            include_dirs=[str(ROOT / "include")],
            library_dirs=[str(ROOT / BUILD / "lib")],
            libraries=["weft"],
            extra_compile_args=["-g0", "-O2"],
            extra_link_args=["-Wl,-rpath,$ORIGIN/lib"],
        )
    ],
    cmdclass={"build_ext": BuildWithWeft},
)
