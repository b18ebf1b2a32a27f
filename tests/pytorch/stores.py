"""Any store, in any state, that ranks may meet in."""

import os
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import check_sum, eventually, fails, job


class DirectoryStore(dist.Store):
    """A program's own store, with only the methods that Gloo calls."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    def path_of(self, key):
        return self.directory / ("key." + key.replace("/", "_"))

    def set(self, key, value):
        draft = self.directory / f"draft.{os.getpid()}"
        draft.write_bytes(value.encode() if isinstance(value, str) else value)
        draft.rename(self.path_of(key))

    def wait(self, keys, timeout=None):
        eventually(lambda: all(self.path_of(key).exists() for key in keys), 60)

    def get(self, key):
        self.wait([key])
        return self.path_of(key).read_bytes()


@job(backends=("weft", "stock"))
def a_programs_own_store_will_do(self):
    store = DirectoryStore(self.scratch)
    self.init(store=store)
    check_sum()


@job()
def one_that_cannot_delete_serves_again_and_again(self):
    store = DirectoryStore(self.scratch)
    for late in 0, 1, 2, 0:
        time.sleep(0.1 * (self.rank == late))
        self.init(store=store)
        check_sum()
        dist.destroy_process_group()


def restart(self, absent, late):
    """The first attempt is killed while it waits for a rank that has died before joining."""
    if self.rank != absent:
        if (pid := os.fork()) == 0:
            threading.Timer(0.7, os._exit, [0]).start()
            self.init()
        os.waitpid(pid, 0)
    self.meet("killed")
    time.sleep(0.5 * (self.rank == late))
    self.init()
    check_sum()


@job()
def a_restart_passes_over_what_rank_0_left(self):
    restart(self, absent=2, late=0)


@job()
def and_what_another_rank_left(self):
    restart(self, absent=0, late=1)


@job(size=1, backends=("gloo", "stock"))
def ranks_may_be_threads(self):
    store, totals = dist.HashStore(), [torch.ones(1) for _ in range(3)]

    def reduce(rank):
        group = dist.ProcessGroupGloo(store, rank, 3)
        group.allreduce([totals[rank]]).wait()
        group.barrier().wait()

    threads = [threading.Thread(target=reduce, args=[rank]) for rank in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == [3, 3, 3]


@job(size=1)
def a_rank_that_never_comes_is_named(self):
    self.size = 2
    with fails("rank 1 of 2 has not come"):
        self.init(pg_options={"wait": {"init_timeout": 1}})
    self.size = 1
    self.init()
    check_sum()


@job(size=2)
def a_rank_of_the_first_release_is_named(self):
    """That release's rank 0 sets an id for each peer, which takes it. Bytes 4 and 5 are the release."""
    store = self.store()
    if self.rank == 0:
        from weft_torch._extension import extension

        old_id = bytearray(extension.idle_id())
        old_id[4:8] = 2, 0, 0, 0
        store.set("weft/id/1", old_id.hex())
        with fails("runs Weft 0.1.0, but"):
            create_directly(store, 1)
        with fails("has not come"):
            create_directly(dist.PrefixStore("other", store), 0)
    else:
        given = bytes.fromhex(store.get("other/weft/id/1").decode())
        assert given[:4] == b"Weft" and int.from_bytes(given[4:6], "little") >= 200


def create_directly(store, rank):
    from weft_torch import _groups

    _groups.create("weft", store, rank, 2, timedelta(seconds=60), {"wait": {"init_timeout": 1}})


@job(size=2)
def settings_for_nccl_do_not_bind_the_group(self):
    os.environ.update(NCCL_NET="AWS Libfabric", NCCL_ALGO=["Ring", "Tree"][self.rank], NCCL_SHM_DISABLE=str(self.rank))
    self.init()
    check_sum()
