"""usage: run.py BACKEND [WORD...]

Runs the tests for BACKEND whose names have one of the words. "gloo" is for `weft run --gloo`.
"stock" runs on Gloo itself those that hold for it too, which checks the tests.
"""

import gc
import importlib
import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import harness

importlib.import_module("torch._dynamo")  # DistributedDataParallel would import it in each rank
for module in "timeouts lifetime elastic stores tensors gpu groups stand_in moe package random_programs".split():
    importlib.import_module(module)

warnings.simplefilter("ignore", FutureWarning)  # for names that older releases lack
backend, words = sys.argv[1], sys.argv[2:] or [""]
chosen = [each for each in harness.TESTS if backend in each.backends and any(word in each.name for word in words)]
tests = [each for each in chosen if not each.lack()]
for each in chosen:
    if each not in tests:
        print(f"skip {each.name}: it needs {each.lack()}", flush=True)

gc.freeze()  # which halves the time that a rank takes to exit
scratch = Path(tempfile.mkdtemp())
failed = harness.run(tests, backend.replace("stock", "gloo"), scratch, int(os.environ.get("TEST_JOBS", 1)) + 2)
shutil.rmtree(scratch)
print(f"{len(tests) - failed} passed, {failed} failed, {len(chosen) - len(tests)} skipped")
sys.exit(failed != 0)
