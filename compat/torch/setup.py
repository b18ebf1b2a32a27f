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
    # Only an Exchange on a GPU needs kernels, and they take most of the time.
    kernels = [] if torch.version.cuda or torch.version.hip else ["GPU_CC=none"]
    if subprocess.run(["make", "-s", jobs, f"BUILD={BUILD}", *kernels], cwd=ROOT).returncode:
        raise SystemExit("cannot build Weft; `./bootstrap build` installs what that needs")


def compilation_units() -> list[str]:
    """PyTorch's headers take most of the time, so the sources are compiled as two units, side by side."""
    joined = Path("build/all_but_module.cpp")
    sources = sorted(path.name for path in Path("src").glob("*.cpp") if path.name != "module.cpp")
    text = "".join(f'#include "../src/{name}"\n' for name in sources)
    if not joined.exists() or joined.read_text() != text:
        joined.parent.mkdir(exist_ok=True)
        joined.write_text(text)
    return [str(joined), "src/module.cpp"]


class BuildWithWeft(BuildExtension):  # type: ignore[misc]
    def run(self) -> None:
        build_weft()
        package = Path(self.get_ext_fullpath("weft_torch._backend")).parent
        for directory in "lib/weft", "lib/weft-gloo":
            shutil.copytree(ROOT / BUILD / directory, package / directory, dirs_exist_ok=True)
        for file in "lib/libweft.so.0", "bin/weft":
            (package / file).parent.mkdir(exist_ok=True)
            shutil.copy(ROOT / BUILD / file, package / file)
        (package / "torch_version.txt").write_text(torch.__version__)
        super().run()


setup(
    version=version(),
    ext_modules=[
        CppExtension(
            "weft_torch._backend",
            compilation_units(),
            depends=[str(path) for path in Path("src").iterdir()],
            include_dirs=[str(ROOT / "include")],
            library_dirs=[str(ROOT / BUILD / "lib")],
            libraries=["weft"],
            extra_compile_args=["-g0", "-O2", "-fvisibility=hidden"],
            extra_link_args=["-Wl,-rpath,$ORIGIN/lib"],
        )
    ],
    cmdclass={"build_ext": BuildWithWeft},
    # Or an extension that was built here for another PyTorch would pass as up to date.
    options={"build": {"build_base": f"build/torch-{torch.__version__}"}},
)
