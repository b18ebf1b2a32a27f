"""Groups that are destroyed, and programs that end, with work still open."""

import collections
import contextlib
import ctypes
import gc
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from harness import check_sum, eventually, fails, job, same

LIKE_GLOO = ("weft", "stock")
KEPT = []  # until Python itself clears it


def resources():
    """The kind of each descriptor, and the name of each thread."""
    gc.collect()
    held = collections.Counter()
    for path in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):  # it has just been closed
            held[os.readlink(path).rstrip("[0123456789]")] += 1
    for path in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            held[f"thread {(path / 'comm').read_text().strip()}"] += 1
    return held


@job(size=2)
def a_destroyed_group_leaves_nothing_whatever_was_open(self):
    self.init(3600)
    dist.barrier()  # where there is a GPU, PyTorch starts its driver for the first one
    time.sleep(0.2)
    before = resources()
    peer = 1 - self.rank
    for leave_open in (
        lambda group: dist.irecv(torch.empty(1), peer, group),
        lambda group: dist.irecv(torch.empty(1), None, group).get_future().then(lambda _: None),
        lambda group: dist.isend(torch.empty(1 << 22), peer, group),
        lambda group: dist.all_reduce(torch.ones(9)[::2], group=group, async_op=True).get_future(),
    ):
        group = dist.new_group()
        leave_open(group)
        dist.destroy_process_group(group)
        del group
        eventually(lambda: not resources() - before, explain=lambda: f"it has left {resources() - before}")
        dist.barrier()


@job(size=2, backends=LIKE_GLOO)
def work_may_be_waited_for_after_its_group_is_destroyed(self):
    self.init()
    box, total = torch.full([1], self.rank), torch.ones(1)
    works = [dist.all_reduce(total, async_op=True)]
    works.append(dist.isend(box, 0) if self.rank else dist.irecv(box, 1))
    dist.destroy_process_group()
    for work in works:
        work.wait()
    assert box == 1 and total == 2


def talk_on_without_rank_2(self, leave):
    self.init()
    check_sum()
    if self.rank == 2:
        leave()
    for source in 0, None:
        if self.rank == 0:
            time.sleep(2.5)
            dist.send(torch.ones(1), 1)
        else:
            assert dist.recv(torch.empty(1), source) == 0


@job(backends=LIKE_GLOO)
def others_talk_on_after_a_rank_has_ended(self):
    def leave():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dist.group.WORLD))  # as extensions do, so it is never freed
        sys.exit()

    talk_on_without_rank_2(self, leave)


@job(backends=LIKE_GLOO)
def even_if_it_ran_no_exit_handler(self):
    talk_on_without_rank_2(self, lambda: os._exit(0))


@job(exit_codes={2: -signal.SIGKILL})
def but_a_call_that_needs_it_fails(self):
    self.init(3600)
    group = dist.new_group()
    if self.rank == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    with fails("rank 2"):
        dist.recv(torch.empty(1), 2)
    with fails("rank 2"):
        dist.barrier(group)


@job(size=2)
def callbacks_in_flight_at_the_end_all_run(self):
    def note(_future):
        time.sleep(0.01)
        with open(self.scratch / f"notes{self.rank}", "a") as notes:
            notes.write("x")

    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
        assert (self.scratch / f"notes{self.rank}").read_text() == "x" * 20
        return
    self.init()
    time.sleep(0.2 * self.rank)
    for _ in range(20):
        dist.all_reduce(torch.ones(1 << 16), async_op=True).get_future().then(note)


@job()
def a_program_may_end_with_receives_open_and_a_daemon_thread_in_one(self):
    self.init(3600)
    KEPT.append(dist.irecv(torch.empty(1), tag=1))
    dist.irecv(torch.empty(1), tag=2).get_future().then(lambda _: None)
    threading.Thread(target=lambda: dist.recv(torch.empty(1), (self.rank + 1) % 3), daemon=True).start()
    time.sleep(0.1)
    dist.barrier()


@job(size=2, exit_codes={0: 1})
def a_crash_does_not_wait_for_its_peers(self):
    self.init(3600)
    pids = [None, None]
    dist.all_gather_object(pids, os.getpid())
    if self.rank == 0:
        dist.all_reduce(torch.ones(1), async_op=True).get_future()
        raise KeyError("a bug in the program")
    eventually(lambda: not os.path.exists(f"/proc/{pids[0]}"), 30)


@job(size=2, backends=LIKE_GLOO)
def a_destructor_may_use_the_group_as_python_exits(self):
    class Farewell:
        def __del__(farewell, ones=torch.ones(1), exit=os._exit):
            exit(int(farewell.group.allreduce([ones]).get_future().wait()[0].item() != 2))

    self.init()
    sys.farewell = Farewell()
    sys.farewell.group = dist.group.WORLD
    sys.exit(3)


@job(size=2)
def a_forked_child_leaves_the_group_alone(self):
    self.init()
    if self.rank == 1:
        self.await_mark("forked")
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    if (pid := os.fork()) == 0:
        sys.exit(0)
    assert os.waitpid(pid, 0)[1] == 0
    self.mark("forked")
    same(future.wait(), [torch.full([1], 2.0)])
    check_sum()


@job(size=2, backends=LIKE_GLOO)
def a_callback_may_wait_for_a_later_future(self):
    self.init()
    if self.rank == 1:
        self.await_mark("attached")
    first, second = (dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in range(2))
    chained = first.then(lambda _: second.wait())
    self.mark("attached")
    same(chained.wait(), [torch.full([1], 2.0)])


@job(size=2)
def collectives_that_callbacks_start_keep_their_order(self):
    def reduce_twice(number):
        def callback(_future):
            total = torch.full([number + 1], 1.0)
            for _ in range(2):
                busy_until = time.monotonic() + 0.4 * (self.rank == number)
                while time.monotonic() < busy_until:
                    pass
                dist.all_reduce(total, async_op=True).get_future().wait()
            return total

        return callback

    # The receives end only once the callbacks are attached, so these run on Weft's threads.
    self.init()
    peer = 1 - self.rank
    futures = [dist.irecv(torch.empty(1), peer).get_future().then(reduce_twice(number)) for number in range(2)]
    self.meet("attached")
    for work in [dist.isend(torch.ones(1), peer) for _ in futures]:
        work.wait()
    same([each.wait() for each in futures], [torch.full([1], 4.0), torch.full([2], 4.0)])


@job(size=2, backends=LIKE_GLOO)
def a_callback_may_start_a_collective_and_leave_it_open(self):
    self.init()
    other, total = dist.new_group(), torch.ones(1)
    if self.rank == 0:
        first = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        chained = first.then(lambda _: [dist.all_reduce(total, group=other, async_op=True).get_future()])
        self.mark("attached")
        (inner,) = chained.wait()
        self.mark("returned")
        inner.wait()
    else:
        self.await_mark("attached")
        dist.all_reduce(torch.ones(1))
        self.await_mark("returned")
        dist.all_reduce(total, group=other)
    assert total == 2
