"""Runs each test as a job of its own. Its ranks are forks of this process, so PyTorch is imported once.

A rank ends as a script does, through Python's own exit.
"""

import contextlib
import dataclasses
import os
import signal
import sys
import time
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

SECONDS_PER_TEST = int(os.environ.get("SECONDS_PER_TEST", 120))
TESTS = []


@dataclasses.dataclass
class Test:
    name: str
    body: object
    size: int
    exit_codes: dict
    backends: tuple
    needs: object
    needs_gpu: bool

    def lack(self):
        """What this machine lacks for it. The GPUs are counted without starting CUDA, which forks cannot use."""
        if torch.__version__ < self.needs:
            return f"PyTorch {self.needs[0]}.{self.needs[1]}"
        return "a GPU" if self.needs_gpu and not torch.cuda.device_count() else None


def job(size=3, exit_codes=None, backends=("weft",), needs=(2, 5), needs_gpu=False, name=None):
    """`exit_codes` has the ranks that end with other than 0. `needs` is a release of PyTorch."""

    def add(body):
        full_name = f"{body.__module__}.{name or body.__name__}"
        TESTS.append(Test(full_name, body, size, exit_codes or {}, backends, needs, needs_gpu))
        return body

    return add


@dataclasses.dataclass
class Rank:
    rank: int
    size: int
    backend: str
    scratch: Path

    def store(self, name="store"):
        return dist.FileStore(str(self.scratch / name), -1)

    def init(self, seconds=60, store=None, **options):
        dist.init_process_group(
            options.pop("backend", self.backend),
            store=store or self.store(),
            rank=self.rank,
            world_size=self.size,
            timeout=timedelta(seconds=seconds),
            **options,
        )

    def spread_over_hosts(self):
        os.environ["NCCL_HOSTID"] = f"host{self.rank % 2}"

    def mark(self, event):
        (self.scratch / event).touch()

    def await_mark(self, event):
        eventually((self.scratch / event).exists, 60)

    def meet(self, event):
        """A barrier that does not use the group."""
        self.mark(f"{event}.{self.rank}")
        for rank in range(self.size):
            self.await_mark(f"{event}.{rank}")


def eventually(condition, seconds=10, explain=lambda: "it has not come to pass"):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.005)


def same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


@contextlib.contextmanager
def fails(words="", kind=RuntimeError):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error with {words!r}")


def check_sum(group=None):
    total = torch.tensor([dist.get_rank(group) + 1])
    dist.all_reduce(total, group=group)
    assert total == sum(range(dist.get_world_size(group) + 1)), total


class Job:
    def __init__(self, test, backend, scratch):
        self.test, self.scratch = test, scratch
        self.deadline = time.monotonic() + SECONDS_PER_TEST
        self.codes = {}
        self.running = {self.fork(Rank(rank, test.size, backend, scratch)): rank for rank in range(test.size)}

    def fork(self, rank):
        if pid := os.fork():
            return pid
        log = os.open(self.scratch / f"log.{rank.rank}", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        try:
            self.test.body(rank)
        except AssertionError:
            traceback.print_exc()
            os._exit(99)
        sys.exit(0)

    def wrong_ranks(self):
        return {rank: code for rank, code in self.codes.items() if code != self.test.exit_codes.get(rank, 0)}

    def has_ended(self):
        must_stop = self.wrong_ranks() or time.monotonic() > self.deadline
        for pid in list(self.running):
            if must_stop:
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self.codes[self.running.pop(pid)] = "stopped" if must_stop else os.waitstatus_to_exitcode(status)
        return not self.running

    def report(self):
        wrong = self.wrong_ranks()
        print("FAIL" if wrong else "ok  ", self.test.name, wrong or "", flush=True)
        for log in sorted(self.scratch.glob("log.*")) if wrong else []:
            print(*(f"    {log.name}: {line}\n" for line in log.read_text().splitlines()[-12:]), sep="", end="", flush=True)
        return not wrong


def run(tests, backend, scratch, at_once):
    """Returns how many failed."""
    waiting, running, failed = list(enumerate(tests)), [], 0
    while waiting or running:
        while waiting and len(running) < at_once:
            number, test = waiting.pop(0)
            (scratch / str(number)).mkdir()
            running.append(Job(test, backend, scratch / str(number)))
        time.sleep(0.01)
        for each in [each for each in running if each.has_ended()]:
            running.remove(each)
            failed += not each.report()
    return failed
