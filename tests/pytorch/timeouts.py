"""Which timeout applies to a call, and from when."""

import time
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import check_sum, fails, job

LIKE_GLOO = ("weft", "stock")


@job(size=2, backends=LIKE_GLOO)
def a_message_that_nobody_waits_for_outlasts_the_timeout(self):
    self.init()
    group, box = dist.new_group(timeout=timedelta(seconds=1.5)), torch.zeros(1 << 20)
    work = dist.irecv(box, 1, group, tag=1) if self.rank == 0 else dist.isend(box + 2, 0, group, tag=2)
    time.sleep(3)
    self.meet("slept")
    late = dist.irecv(box.clone(), 1, group, tag=2) if self.rank == 0 else dist.isend(box + 1, 0, group, tag=1)
    work.wait()
    late.wait()
    assert box[0] == 1 - self.rank


@job(size=2, backends=LIKE_GLOO, needs=(2, 8))
def a_calls_own_timeout_may_be_longer_than_the_groups(self):
    self.init()
    group = dist.new_group(timeout=timedelta(seconds=1.5))
    options = dist.BarrierOptions()
    options.timeout = timedelta(seconds=60)
    time.sleep(3 * self.rank)
    group.barrier(options).wait()


@job(size=2, backends=LIKE_GLOO)
def so_may_a_wait_for_a_message(self):
    self.init()
    group = dist.new_group(timeout=timedelta(seconds=1.5))
    if self.rank == 0:
        dist.irecv(torch.empty(1), 1, group).wait(timedelta(seconds=60))
    else:
        time.sleep(3)
        dist.send(torch.ones(1), 0, group)


@job(size=2, backends=LIKE_GLOO, needs=(2, 8))
def a_calls_own_timeout_ends_its_future(self):
    self.init(3600)
    if self.rank == 0:
        options = dist.AllreduceOptions()
        options.timeout = timedelta(seconds=0.5)
        with fails():
            dist.group.WORLD.allreduce([torch.ones(1)], options).get_future().wait()
    self.meet("over")


@job(size=2, backends=("weft", "gloo"))
def a_receive_that_is_waited_for_has_the_groups_latest_timeout(self):
    self.init(3600)
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.5))
    if self.rank == 0:
        with fails():
            dist.recv(torch.empty(1), 1)
    self.meet("over")


@job(size=2)
def so_has_one_with_a_future(self):
    self.init()
    group = dist.new_group(timeout=timedelta(seconds=0.5))
    if self.rank == 0:
        with fails("rank 1"):
            dist.irecv(torch.empty(1), 1, group).get_future().wait()
    self.meet("over")


@job(size=4, backends=("weft", "gloo", "stock"))
def a_monitored_barrier_names_the_missing_ranks(self):
    self.init()
    dist.monitored_barrier()
    check_sum()
    for wait_all_ranks, words in (False, "Rank 2 failed to pass"), (True, "Ranks 2, 3 failed to pass"):
        group = dist.new_group(timeout=timedelta(seconds=5))
        self.meet(f"made{wait_all_ranks}")
        if self.rank < 2:
            with fails("Rank 1 successfully reached" if self.rank else words):
                dist.monitored_barrier(group, timedelta(seconds=1), wait_all_ranks)
        self.meet(f"over{wait_all_ranks}")
