#!/usr/bin/env python3
"""Runs gpu-wide for Weft and NCCL under each setting, and reports Weft's speed-ups."""

import argparse
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

# All ranks' blocks must fit on the GPU at once, and their streams on queues of their own.
COMMON = {
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_MAX_CTAS": "16",
    "NCCL_SOCKET_IFNAME": "lo",
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
    "CUDA_CACHE_DISABLE": "1",
}
UNMIXED = {"NCCL_GRAPH_MIXING_SUPPORT": "0"}
ALL_BLOCKS = {**UNMIXED, "NCCL_MIN_CTAS": "16", "NCCL_SYM_CTAS": "16"}
# Ranks of one process then use each other's buffers only as separate processes can.
APART = {**UNMIXED, "WEFT_COLL_DDA_ALWAYS_STAGE": "true", "WEFT_GPU_ALWAYS_STAGE": "true"}


class Comparison(NamedTuple):
    title: str
    options: list[str]
    weft: dict[str, str]
    nccl: list[dict[str, str]]  # each case takes the better time
    least: float  # cases below it are listed


COMPARISONS = {
    "shipped": Comparison("As shipped", ["-s", "grid,product"], {}, [{}], 1),
    "windows": Comparison(
        "Both at their best", ["-w", "-s", "grid"], APART, [UNMIXED, ALL_BLOCKS], 0.97
    ),
    "staged": Comparison(
        "Staged", ["-s", "grid,types,offsets,groups,drawn"], APART, [UNMIXED, ALL_BLOCKS], 0.95
    ),
}


def run(arguments: argparse.Namespace, name: str) -> bool:
    comparison = COMPARISONS[name]
    drop_in = arguments.build / "lib/weft-compat/libnccl.so.2"
    runs: list[tuple[str, Path, dict[str, str], list[str]]] = [
        ("weft", drop_in, comparison.weft, [])
    ]
    if arguments.nccl:
        runs += [
            (f"nccl{i}", arguments.nccl, variables, ["-u"])
            for i, variables in enumerate(comparison.nccl)
        ]
    has_passed = True
    for contender, library, variables, options in runs:
        command = [arguments.build / "bin/gpu-wide", "-n", arguments.ranks, "-r", arguments.seed]
        command += [*comparison.options, *options, arguments.gpu, library]
        with open(arguments.out / f"{name}.{contender}", "w") as output:
            status = subprocess.call(command, stdout=output, env=COMMON | variables | os.environ)
        if status:
            print(f"{name}.{contender} ended with status {status}", file=sys.stderr)
            has_passed = False
    return has_passed


def read_times(paths: list[Path]) -> dict[str, float]:
    times: dict[str, float] = {}
    for path in paths:
        for line in path.read_text().splitlines():
            case, us = line.rsplit(" ", 1)
            times[case] = min(float(us), times.get(case, float("inf")))
    return times


def report(out: Path, name: str) -> None:
    weft = read_times([out / f"{name}.weft"])
    nccl = read_times(list(out.glob(f"{name}.nccl*")))
    cells: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    notes = []
    for case in (case for case in weft if case in nccl):
        kind, ranks, pattern = case.split()[:3]
        ratio = nccl[case] / weft[case]
        if kind in ("creation", "product") or ratio < COMPARISONS[name].least:
            notes.append(f"{case}: Weft {weft[case]} us, NCCL {nccl[case]} us, {ratio:.2f}")
        if kind not in ("creation", "product"):
            cells[pattern if kind == "grid" else kind][ranks].append(ratio)
    columns = sorted({ranks for row in cells.values() for ranks in row})
    print(f"\n| {COMPARISONS[name].title} | " + " | ".join(f"{n} ranks" for n in columns) + " |")
    print("|---" * (len(columns) + 1) + "|")
    for title, row in cells.items():
        texts = (
            f"{statistics.geometric_mean(row[n]):.2f} ({min(row[n]):.2f})" if row[n] else "-"
            for n in columns
        )
        print(f"| {title} | " + " | ".join(texts) + " |")
    print("", *notes, sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--out", type=Path, default=Path("build/bench/wide"))
    parser.add_argument("--gpu", choices=["cuda", "hip"], default="cuda")
    parser.add_argument("--nccl", help="the library; without it, its earlier times are used")
    parser.add_argument("--ranks", default="2,3,4,6,8")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--only", choices=list(COMPARISONS), action="append")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    has_passed = True
    for name in arguments.only or COMPARISONS:
        has_passed &= run(arguments, name)
        report(arguments.out, name)
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
