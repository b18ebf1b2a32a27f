"""What PyTorch offers of a group beside its calls."""

import json
import os
import pickle
import subprocess
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import check_sum, fails, job

EVERYWHERE = ("weft", "gloo", "stock")


@job(size=2, backends=("weft", "gloo"))
def pg_options_are_one_groups_settings(self):
    import weft_torch

    timeline = self.scratch / f"timeline{self.rank}.json"
    self.init()
    traced = dist.new_group(pg_options=weft_torch.Options({"log": {"timeline": str(timeline)}}))
    dist.barrier()
    check_sum(traced)
    dist.destroy_process_group(traced)
    del traced
    assert "all_reduce" in timeline.read_text() and "barrier" not in timeline.read_text()

    with fails("determinstic"):
        dist.new_group([self.rank], pg_options={"determinstic": True}, use_local_synchronization=True)
    with fails("pg_options is a str", TypeError):
        dist.new_group(pg_options="deterministic")


@job(size=2, backends=EVERYWHERE, needs=(2, 6))
def calls_have_sequence_numbers(self):
    self.init()
    group = dist.new_group()
    assert group._get_sequence_number_for_group() == 0
    check_sum(group)
    (dist.send if self.rank else dist.recv)(torch.ones(1), 1 - self.rank, group)
    assert group._get_sequence_number_for_group() == 2
    assert dist.group.WORLD._get_sequence_number_for_group() == 0


@job(size=4, backends=("weft", "gloo"), needs=(2, 9))
def a_group_splits_and_its_parts_merge(self):
    self.init()
    part = dist.group.WORLD.split_group([self.rank % 2, self.rank % 2 + 2], timeout=timedelta(seconds=30))
    total = torch.tensor([self.rank])
    part.allreduce([total]).wait()
    assert (part.rank(), part.size(), total) == (self.rank // 2, 2, 2 + 2 * (self.rank % 2))

    whole = part.merge_remote_group(self.store("merge"), 4, timedelta(seconds=30), "merged")
    whole.allreduce([total]).wait()
    assert (whole.size(), total) == (4, 12)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1), process_group=part)
    model(torch.ones(2)).backward()


@job(size=2, backends=EVERYWHERE, needs=(2, 9))
def the_flight_recorder_has_the_calls(self):
    self.init()
    if self.rank == 1:
        self.await_mark("calling")
        time.sleep(0.3)
    self.mark("calling")
    dist.all_reduce(torch.ones(2, 3))
    dist.all_gather([torch.empty(4), torch.empty(4)], torch.ones(4))
    if self.rank == 1:
        self.await_mark("dumped")
    work = dist.barrier(async_op=True)

    c10d = torch._C._distributed_c10d
    if self.rank == 0:
        for dump in pickle.loads(c10d._dump_fr_trace()), json.loads(c10d._dump_fr_trace_json()):
            entries = dump["entries"]
            assert [each["profiling_name"] for each in entries] == ["gloo:all_reduce", "gloo:all_gather", "gloo:barrier"]
            assert [each["collective_seq_id"] for each in entries] == [1, 2, 3]
            assert [each["output_sizes"] for each in entries] == [[[2, 3]], [[2, 4]], []]
            assert entries[0]["retired"] and not entries[2]["retired"]
            assert tuple(entries[0]["process_group"]) == ("0", "default_pg")
        for slow_or_open in pickle.loads(c10d._dump_fr_trace())["entries"][::2]:
            assert "the_flight_recorder_has_the_calls" in [each["name"] for each in slow_or_open["frames"]]
        self.mark("dumped")
    work.wait()


@job(size=2, needs=(2, 9))
def it_has_gloos_calls_beside_them_and_only_the_latest(self):
    os.environ["TORCH_FR_BUFFER_SIZE"] = "4"
    self.init()
    gloo = dist.new_group(backend="gloo")
    for _ in range(9):
        check_sum()
    dist.barrier(gloo)
    check_sum()
    entries = pickle.loads(torch._C._distributed_c10d._dump_fr_trace())["entries"]
    assert [(each["pg_id"], each["collective_seq_id"]) for each in entries] == [(1, 7), (1, 8), (1, 9), (0, 1), (1, 10)]
    assert all(each["frames"] for each in entries)


@job(size=2, backends=("weft", "gloo"))
def calls_show_in_profiles_and_in_weft_status(self):
    self.init()
    with torch.profiler.profile() as profile:
        check_sum()
    assert f"{self.backend}:all_reduce" in [each.name for each in profile.events()]
    assert "torch group 0" in subprocess.check_output(["weft", "status", str(os.getpid())], text=True)
    dist.barrier()


@job(size=2, backends=("weft", "gloo"))
def pytorchs_own_checks_of_calls_work(self):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    self.init()
    check_sum()
    dist.monitored_barrier()
    with fails("mismatch between collectives"):
        dist.all_reduce(torch.ones(1 + self.rank))
