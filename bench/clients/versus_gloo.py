"""Times Weft beside Gloo, in turn within one torchrun job: collectives, or a small transformer's steps."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

ROUNDS = 5
Step = Callable[[], object]


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def slowest(seconds: float) -> float:
    value = torch.tensor([seconds], dtype=torch.float64)
    dist.all_reduce(value, dist.ReduceOp.MAX)
    return float(value)


def time_calls(prepare: Step, call: Step, calls: int) -> float:
    """The slowest rank's mean. Inputs are rewritten, or it would measure the readers' caches."""
    total = 0.0
    dist.barrier()
    for _ in range(calls):
        prepare()
        start = time.perf_counter()
        call()
        total += time.perf_counter() - start
    return slowest(total / calls)


def race(prepare: Step, rivals: list[Step], seconds: float) -> list[float]:
    """The median of some rounds each, which together last about so long."""
    for call in rivals:
        time_calls(prepare, call, 1)
    estimates = [time_calls(prepare, call, 1) for call in rivals]
    calls = [max(1, min(200, int(seconds / ROUNDS / 2 / each))) for each in estimates]
    rounds = [
        [time_calls(prepare, call, count) for call, count in zip(rivals, calls)]
        for _ in range(ROUNDS if max(estimates) < seconds / ROUNDS else 3)
    ]
    return [statistics.median(times) for times in zip(*rounds)]


def collective(name: str, whole: torch.Tensor, other: torch.Tensor, group: Any) -> Step:
    part = other[: len(whole) // dist.get_world_size()]
    # These two were renamed, and warn under their old names.
    gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
    scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
    calls: dict[str, Step] = {
        "all_reduce": lambda: dist.all_reduce(whole, group=group),
        "all_gather": lambda: gather(whole, part, group=group),
        "reduce_scatter": lambda: scatter(part, whole, group=group),
        "all_to_all": lambda: dist.all_to_all_single(other, whole, group=group),
    }
    return calls[name]


def collectives(groups: list[Any], seconds: float) -> None:
    say(f"{'collective':16}{'bytes':>10}{'weft us':>12}{'gloo us':>12}{'ratio':>8}")
    for name in "all_reduce", "all_gather", "reduce_scatter", "all_to_all":
        ratios = []
        for size in (1024 * 4**power for power in range(9)):
            whole, other = torch.zeros(size // 4), torch.zeros(size // 4)
            source = other[: len(other) // dist.get_world_size()] if name == "all_gather" else whole
            rivals = [collective(name, whole, other, group) for group in groups]
            ours, theirs = race(source.zero_, rivals, seconds)
            ratios.append(theirs / ours)
            say(f"{name:16}{size:10}{ours * 1e6:12.1f}{theirs * 1e6:12.1f}{ratios[-1]:8.2f}")
        mean = statistics.geometric_mean(ratios)
        say(f"# {name}: geometric mean {mean:.2f}, worst {min(ratios):.2f}")


def trainer(group: Any, sharded: bool, losses: list[float]) -> Step:
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    layers = [torch.nn.TransformerEncoderLayer(256, 4, 1024, dropout=0) for _ in range(4)]
    model: torch.nn.Module = torch.nn.Sequential(*layers, torch.nn.Linear(256, 16))
    if sharded:
        mesh = DeviceMesh.from_group(group, "cpu")
        for module in *layers, model:
            fully_shard(module, mesh=mesh)
    else:
        model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    samples = torch.Generator().manual_seed(dist.get_rank())

    def step() -> None:
        optimizer.zero_grad()
        loss = model(torch.randn(32, 2, 256, generator=samples)).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    return step


def training(groups: list[Any]) -> None:
    for name in "DDP", "FSDP2":
        losses: list[list[float]] = [[] for _ in groups]
        steps = [trainer(group, name == "FSDP2", own) for group, own in zip(groups, losses)]
        rounds = [[time_calls(lambda: None, step, 2) for step in steps] for _ in range(1 + ROUNDS)]
        ours, theirs = (statistics.median(times) * 1e3 for times in zip(*rounds[1:]))
        say(
            f"# {name} step: weft {ours:.1f} ms, gloo {theirs:.1f} ms; "
            f"loss after {len(losses[0])} steps {losses[0][-1]:.6f} and {losses[1][-1]:.6f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["collectives", "training"])
    parser.add_argument("--seconds", type=float, default=0.3, help="to spend on each size")
    parser.add_argument("--store", help="a file to meet in, for ranks that torchrun did not start")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    dist.init_process_group(
        "weft",
        f"file://{arguments.store}" if arguments.store else "env://",
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
    say(f"# {dist.get_world_size()} ranks, PyTorch {torch.__version__}")
    if "collectives" in arguments.parts:
        collectives(groups, arguments.seconds)
    if "training" in arguments.parts:
        training(groups)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
