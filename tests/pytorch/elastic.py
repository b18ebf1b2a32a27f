"""Jobs that lose ranks and take in new ones."""

import contextlib
import importlib
import multiprocessing
import os
import signal
import socket
import sys
import threading
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from harness import check_sum, eventually, fails, job

KILLED = -signal.SIGKILL


def lose(self, dead, group=None):
    dist.barrier()
    self.meet("ready")
    if self.rank == dead:
        os.kill(os.getpid(), signal.SIGKILL)
    with fails():
        check_sum(group)


def train(group=None):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False), process_group=group)
    model(torch.tensor([2.0 * dist.get_rank(group)])).backward()
    assert abs(model.module.weight.grad - (dist.get_world_size(group) - 1)) < 1e-6


@job(size=4, exit_codes={1: KILLED}, backends=("weft", "gloo"), needs=(2, 10))
def shrink_group_drops_the_ranks_that_failed(self):
    import weft_torch

    self.init()
    lose(self, 1)
    eventually(lambda: weft_torch.failed_ranks() == [1])
    assert dist.shrink_group([1], shrink_flags=dist.distributed_c10d.SHRINK_ABORT) is dist.group.WORLD
    assert (dist.get_rank(), dist.get_world_size()) == ([0, 2, 3].index(self.rank), 3)
    train()
    pair = dist.new_group([1, 2])
    if self.rank:
        check_sum(pair)


@job(size=4, needs=(2, 10))
def it_drops_a_living_rank_from_a_subgroup(self):
    self.init()
    group = dist.new_group([1, 2, 3])
    if self.rank in (1, 3):
        rest = dist.shrink_group([1], group)
        assert dist.get_process_group_ranks(rest) == [1, 3]
        train(rest)
    check_sum()


@job(size=4, exit_codes={0: KILLED}, needs=(2, 6))
def survivors_need_no_list_nor_the_stores_host(self):
    import weft_torch

    if self.rank == 0:
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        store = dist.TCPStore("127.0.0.1", port, None, True, wait_for_workers=False, master_listen_fd=listener.detach())
        self.store("port").set("port", str(port))
    else:
        store = dist.TCPStore("127.0.0.1", int(self.store("port").get("port")))
    self.init(store=store)
    stuck = dist.new_group([2, 3])
    if self.rank == 2:
        dist.all_reduce(torch.ones(1), group=stuck, async_op=True)
    del stuck
    lose(self, 0)
    world, old_ranks = weft_torch.shrink()
    assert world is dist.group.WORLD and old_ranks == [1, 2, 3] and dist.get_rank() == self.rank - 1
    train()


@job(size=5, exit_codes={3: KILLED}, backends=("weft", "gloo"), needs=(2, 6))
def a_job_takes_in_those_that_still_wait(self):
    import weft_torch

    store = self.store("lobby")
    if self.rank == 3:
        threading.Thread(target=weft_torch.join, args=[store]).start()
        eventually(lambda: store.check(["weft/tickets"]), 60)
        os.kill(os.getpid(), signal.SIGKILL)
    if self.rank >= 2:
        self.await_mark("nobody")
        weft_torch.join(store)
    else:
        self.size = 2
        self.init(77)
        assert weft_torch.grow(self.store("empty")) == 0
        eventually(lambda: store.check(["weft/tickets"]), 60)
        self.mark("nobody")
    while dist.get_world_size() < 4:
        assert weft_torch.grow(store, most=1) <= 1
    assert dist.get_backend() == self.backend and (self.rank >= 2 or dist.get_rank() == self.rank)
    assert dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout.seconds == 77
    train(dist.new_group())


@job(size=1, needs=(2, 6))
def the_example_trains_through_a_kill(self):
    with contextlib.redirect_stdout(open(self.scratch / "output", "a", buffering=1)):
        with fails("False", SystemExit):
            sys.path.insert(0, str(Path(__file__).parents[2] / "examples/elastic"))
            multiprocessing.set_start_method("fork")
            importlib.import_module("train").main()
    lines = (self.scratch / "output").read_text().splitlines()
    assert [line.split(": ")[1] for line in lines] == [
        "going on with 4 workers",
        "going on with 3 workers",
        "going on with 4 workers",
        "the replacement has y = 3.000 x + 2.000",
    ], lines


@job(size=1, needs=(2, 6))
def joining_no_job_times_out(self):
    import weft_torch

    with fails("must call weft_torch.grow"):
        weft_torch.join(self.store(), timedelta(seconds=0.2))
