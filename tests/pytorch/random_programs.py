"""Seeded random programs, each call of which is made on Weft and on Gloo. All memory must come out alike.

SEED is the first seed, and PROGRAMS how many are run.
"""

import math
import os
import random
import sys

import torch
import torch.distributed as dist
from harness import job
from stores import DirectoryStore
from torch.distributed import ReduceOp

CALLS = 120
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]


class Call:
    """One call on one backend. `shared` draws alike on all ranks, and `own` does not."""

    def __init__(self, seed, group):
        self.group, self.rank, self.size = group, group.rank(), group.size()
        self.shared, self.own = random.Random(seed), random.Random(f"{seed} {self.rank}")
        self.memories = []
        self.dtype = self.shared.choice(FLOATS + INTEGERS)
        self.root = dist.get_global_rank(group, self.shared.randrange(self.size))
        self.is_root = self.root == dist.get_rank()
        self.shape = self.shared.choice([(0,), (1,), (7,), (3, 5), (2, 0, 3), (2, 3, 4), (1025,), (70_001,)])
        self.whole = (self.size * self.shape[0], *self.shape[1:])
        bitwise = [] if self.dtype in FLOATS else [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
        self.op = self.shared.choice([ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX, *bitwise])
        self.options = {"group": group, "async_op": True}

    def tensor(self, shape=None, may_have_gaps=False):
        """At any address. Its values are so small that every order of reducing them is exact."""
        shape = self.shape if shape is None else shape
        step = self.own.choice([1, 2]) if may_have_gaps else 1
        count = math.prod(shape) * step + 2
        offset = self.own.choice([0, 0, 1, 3, 8])
        self.memories.append(bytearray(offset + count * self.dtype.itemsize))
        values = torch.randint(4, [count], generator=torch.Generator().manual_seed(self.own.getrandbits(32)))
        self.memories[-1][offset:] = values.to(self.dtype).view(torch.uint8).numpy().tobytes()
        tensor = torch.frombuffer(self.memories[-1], dtype=self.dtype, count=count, offset=offset)
        return tensor[1:-1:step].view(shape)

    def tensors(self, may_have_gaps=False):
        return [self.tensor(None, may_have_gaps) for _ in range(self.size)]

    def broadcast(self):
        return dist.broadcast(self.tensor(self.shared.choice([self.shape, ()])), self.root, **self.options)

    def all_reduce(self):
        tensor = self.tensor().requires_grad_(self.dtype in FLOATS and self.own.random() < 0.3)
        return dist.all_reduce(tensor, self.op, **self.options)

    def all_reduce_coalesced(self):
        tensors = [self.tensor(None, True) for _ in range(self.shared.randint(2, 4))]
        return dist.all_reduce_coalesced(tensors, self.op, **self.options)

    def reduce(self):
        tensor = self.tensor()
        if not self.is_root:
            self.memories.clear()  # Gloo leaves partial results there
        return dist.reduce(tensor, self.root, self.op, **self.options)

    def all_gather(self):
        if self.own.random() < 0.5 or not math.prod(self.shape):
            return dist.all_gather(self.tensors(True), self.tensor(None, True), **self.options)
        whole = self.tensor(self.whole)
        own = self.own.choice([whole.chunk(self.size)[self.rank], self.tensor(None, True)])
        return dist.all_gather_into_tensor(whole, own, **self.options)

    def gather(self):
        return dist.gather(self.tensor(None, True), self.tensors(True) if self.is_root else None, self.root, **self.options)

    def scatter(self):
        return dist.scatter(self.tensor(), self.tensors() if self.is_root else None, self.root, **self.options)

    def reduce_scatter(self):
        if not math.prod(self.shape):
            return None
        if self.shared.random() < 0.5 and torch.__version__ >= (2, 8):
            return dist.reduce_scatter(self.tensor(), self.tensors(), self.op, **self.options)
        return dist.reduce_scatter_tensor(self.tensor(None, True), self.tensor(self.whole), self.op, **self.options)

    def all_to_all(self):
        choices = self.shared.choice([[self.shape[0]], [0, 1, 1, 1, self.shape[0]]])
        rows = [[self.shared.choice(choices) for _ in range(self.size)] for _ in range(self.size)]
        splits = [[each[self.rank] for each in rows], rows[self.rank]]
        tensors = [self.tensor((sum(each), *self.shape[1:])) for each in splits]
        given = [None if len(set(each)) == 1 and self.own.random() < 0.5 else each for each in splits]
        return dist.all_to_all_single(*tensors, *given, **self.options)

    def send(self):
        sender, receiver = self.shared.sample(dist.get_process_group_ranks(self.group), 2)
        tag = self.shared.randrange(1 << 20, 1 << 30)
        if dist.get_rank() == sender:
            return dist.isend(self.tensor(), receiver, self.group, tag)
        if dist.get_rank() == receiver:
            box = self.tensor((math.prod(self.shape) + self.own.choice([0, 9]),))
            source = self.own.choice([sender, None]) if len(box) else sender  # or Gloo fails
            return dist.irecv(box, source, self.group, tag)
        return None

    def barrier(self):
        return dist.barrier(**self.options)


KINDS = "broadcast all_reduce all_reduce_coalesced reduce all_gather gather scatter reduce_scatter all_to_all send barrier".split()


def run_batch(seeds, group):
    calls = [Call(seed, group) for seed in seeds]
    works = [getattr(call, call.shared.choice(KINDS))() for call in calls]
    for work in works:
        if work is not None:
            work.wait()
    return [call.memories for call in calls]


def end(self, way):
    if way == "destroy":
        dist.destroy_process_group()
    elif way == "futures":
        for _ in range(5):
            dist.all_reduce(torch.ones(9)[::2], async_op=True).get_future().then(lambda done: done.value()[0] + 1)
    elif way == "receive":
        sys.open_receive = dist.irecv(torch.empty(1), tag=1)
    elif way == "abrupt":
        os._exit(0)


def run_program(self, seed):
    shared = random.Random(seed)
    if shared.random() < 0.5:
        self.spread_over_hosts()
    store = shared.choice([self.store(), dist.PrefixStore("a b/c", self.store()), DirectoryStore(self.scratch)])
    self.init(store=store)
    members = [list(range(self.size)), sorted(shared.sample(range(self.size), shared.randint(2, self.size)))]
    pairs = [[dist.new_group(ranks, backend=name) for name in ("weft", "gloo")] for ranks in members]

    for first in range(0, CALLS, 4):
        which = shared.randrange(2)
        seeds = [f"{seed} {first + i}" for i in range(shared.randint(1, 4))]
        with torch.inference_mode(shared.random() < 0.2):
            if self.rank in members[which]:
                ours, theirs = (run_batch(seeds, group) for group in pairs[which])
                assert ours == theirs, f"the calls with the seeds {seeds} differ"
    dist.barrier()
    end(self, shared.choice(["destroy", "futures", "receive", "abrupt", "return"]))


FIRST = int(os.environ.get("SEED", 0))
for each in range(FIRST, FIRST + int(os.environ.get("PROGRAMS", 4))):
    job(size=2 + each % 3, name=f"seed_{each}", needs=(2, 6))(lambda self, seed=each: run_program(self, seed))
