"""The package beside a site's own installation, and `weft run --gloo` without the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import check_sum, job

BUILD = Path(os.environ["TEST_BUILD"])


def make_site(self, config):
    """It is last on the PATH, and has a vendor's algorithm."""
    site = self.scratch / f"site{self.rank}"
    for directory in "bin", "lib/weft", "etc/weft":
        (site / directory).mkdir(parents=True)
    (site / "bin/weft").write_text('#!/bin/sh\necho "the site\'s"\n')
    (site / "bin/weft").chmod(0o755)
    (site / "etc/weft/config.json").write_text(config)
    source = Path(__file__).parents[2]
    compile_star = ["cc", "-shared", "-fPIC", f"-I{source}/include", source / "examples/coll_star/coll_star.c"]
    subprocess.check_call([*compile_star, "-o", site / "lib/weft/coll_star.so"])
    os.environ["PATH"] += f":{site}/bin"
    return site


def output_of(*command):
    return subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout


@job(size=2)
def a_group_has_the_sites_configuration_and_components(self):
    timeline = self.scratch / f"timeline{self.rank}.json"
    make_site(self, f'{{"coll": {{"select": ["star", "plan"]}}, "log": {{"timeline": "{timeline}"}}}}')
    self.init()
    check_sum()
    assert timeline.exists()
    assert "coll_star.so" in Path("/proc/self/maps").read_text()


@job(size=1)
def so_has_the_command_unless_the_sites_is_whole(self):
    site = make_site(self, '{"wait": {"timeout": 123}}')
    info = output_of("weft", "info")
    assert f"{site}/etc/weft/config.json" in info and "star" in info, info

    shutil.copy(BUILD / "lib/libweft.so.0", site / "lib")
    assert output_of("weft", "info") == "the site's\n"
    assert output_of("weft", "run", "--gloo", "--", "printenv", "WEFT_AS_GLOO") == "1\n"


@job(size=1)
def gloo_is_never_used_in_silence(self):
    run = [BUILD / "bin/weft", "run", "--gloo", "--"]
    del os.environ["PYTHONPATH"]
    assert "needs the package weft-torch" in output_of(*run, sys.executable, "-c", "import torch")
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    assert "keeps PyTorch from loading Weft" in output_of(*run, "true")
