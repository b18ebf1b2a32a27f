"""Any tensor, and any form of a call, that Gloo takes."""

import mmap
import warnings

import torch
import torch.distributed as dist
from harness import fails, job, same

LIKE_GLOO = ("weft", "stock")


def nine_bytes_apart(count, length):
    memory = bytearray(count * (4 * length + 1))
    return [torch.frombuffer(memory, dtype=torch.float32, count=length, offset=i * (4 * length + 1)) for i in range(count)]


@job(backends=LIKE_GLOO, needs=(2, 8))
def a_list_may_lie_at_any_addresses(self):
    self.init()
    inputs, outputs = nine_bytes_apart(3, 2), nine_bytes_apart(3, 2)
    for peer, each in enumerate(inputs):
        each.fill_(10 * peer + self.rank)
    dist.reduce_scatter(outputs[1], inputs)
    same(outputs[1], torch.full([2], 30.0 * self.rank + 3))
    dist.all_gather(outputs, inputs[1])
    same(outputs, [torch.full([2], 10.0 + peer) for peer in range(3)])


def mix_forms(self):
    self.init()
    for length in 2, 100_000:
        own, whole = torch.full([length], float(self.rank)), torch.empty(3 * length)
        wanted = torch.arange(3.0).repeat_interleave(length)
        splits = [length] * 3 if self.rank == 1 else None
        dist.all_to_all_single(whole, own.repeat(3), splits, splits)
        same(whole, wanted)

        parts = [torch.empty(length) for _ in range(3)]
        if self.rank == 0:
            dist.all_gather(parts, own)
        else:
            dist.all_gather_into_tensor(whole.zero_(), own)
        same(torch.cat(parts) if self.rank == 0 else whole, wanted)

        dist.all_reduce_coalesced(list(whole.copy_(wanted).chunk(self.rank + 1)))
        same(whole, 3 * wanted)

    # Rank 0's blocks are even, and it cannot know that the others' are not.
    splits = None if self.rank == 0 else [1, 2, 2]
    got = torch.empty(5 if splits else 3)
    dist.all_to_all_single(got, torch.full_like(got, self.rank), splits, splits)
    same(got, torch.arange(3.0).repeat_interleave(torch.tensor(splits or [1, 1, 1])))


@job(backends=LIKE_GLOO)
def ranks_may_use_different_forms_of_a_call(self):
    mix_forms(self)


@job()
def ranks_of_several_hosts_may_too(self):
    self.spread_over_hosts()
    mix_forms(self)
    own, whole = torch.empty(4), torch.arange(12.0)
    if self.rank == 0:
        dist.reduce_scatter(own, [each.clone() for each in whole.chunk(3)])
    else:
        dist.reduce_scatter_tensor(own, whole)
    same(own, 3 * whole.chunk(3)[self.rank])


@job(backends=LIKE_GLOO)
def of_outputs_that_overlap_the_last_wins(self):
    self.init()
    for length in 1, 100_000:
        shared = torch.empty(length)
        dist.all_gather([shared] * 3, torch.full([length], float(self.rank)))
        same(shared, torch.full([length], 2.0))
        wide = torch.zeros(2 * length)
        dist.all_gather([wide[::2], wide[:length], torch.empty(length)], torch.full([length], self.rank + 1.0))
        same(wide[:length], torch.full([length], 2.0))


@job(size=2)
def what_is_only_read_is_not_written(self):
    self.init()
    (self.scratch / f"data{self.rank}").write_bytes(bytes([1]) * 64)
    with open(self.scratch / f"data{self.rank}", "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        read_only = torch.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), dtype=torch.uint8)[::2]
    own = read_only if self.rank == 0 else torch.zeros(32, dtype=torch.uint8)
    dist.broadcast(own, 0)
    dist.reduce(own, 1)
    same(own, torch.full([32], 1 + self.rank, dtype=torch.uint8))


@job(size=2, backends=LIKE_GLOO)
def a_staged_parameter_keeps_its_version(self):
    self.init()
    weight = torch.nn.Parameter(torch.full([2, 3], self.rank + 1.0).t())
    loss = (weight * weight).sum()
    dist.broadcast(weight, 0)
    loss.backward()
    same(weight.grad, torch.full([3, 2], 2.0))


@job(size=2, backends=LIKE_GLOO)
def a_receive_may_be_longer_than_its_message(self):
    self.init()
    for length, source in (3, 0), (100_000, None):
        if self.rank == 0:
            dist.send(torch.ones(length), 1)
            continue
        box = torch.full([length + 5], 7.0)
        assert dist.recv(box, source) == 0
        same(box, torch.cat([torch.ones(length), torch.full([5], 7.0)]))


def sparse(rank, entries, shape=(1000, 1000, 2)):
    random = torch.Generator().manual_seed(rank)
    indices = torch.randint(min(shape[:2]), (2, entries), generator=random)
    return torch.sparse_coo_tensor(indices, torch.randint(9, (entries, 2), generator=random).float(), shape)


@job(backends=LIKE_GLOO)
def sparse_tensors_are_summed_beside_other_calls(self):
    self.init()
    counts = [(0, 0, 0), (0, 1, 7), (50_000, 3, 20_000)]
    tensors = [sparse(self.rank, each[self.rank]) for each in counts]
    # Rank 1 comes only once rank 0's calls have returned, and rank 2 waits for none of them at first.
    if self.rank == 1:
        self.await_mark("started")
    works = [dist.all_reduce(each, async_op=True) for each in tensors]
    if self.rank == 0:
        self.mark("started")
    if self.rank == 2:
        self.await_mark("ended")
    for work, got, each in zip(works, tensors, counts):
        work.wait()
        wanted = (sparse(0, each[0]) + sparse(1, each[1]) + sparse(2, each[2])).coalesce()
        same((got._indices(), got._values()), (wanted.indices(), wanted.values()))
    self.mark("ended")

    misfit = dist.all_reduce(sparse(0, 1, (5, 5 + self.rank, 2)), async_op=True)
    with fails("dimensions"):
        misfit.wait()
    with fails("unsupported reduction operation"):
        dist.all_reduce(tensors[0], dist.ReduceOp.MAX)
    dist.barrier()


@job(size=2, backends=("weft", "gloo", "stock"))
def a_model_with_sparse_gradients_trains(self):
    self.init()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(5, 1, sparse=True))
    model(torch.tensor([self.rank, 4])).sum().backward()
    same(model.module.weight.grad.to_dense().flatten(), torch.tensor([0.5, 0.5, 0, 0, 1]))


@job(size=2, backends=("weft", "gloo", "stock"))
def bad_arguments_raise_a_runtime_error_and_the_group_goes_on(self):
    self.init()
    group, one = dist.group.WORLD, torch.ones(2)
    for call in (
        lambda: group._get_backend(torch.device("cpu")).allreduce_coalesced([]),
        lambda: group.allreduce([one, one.double()]),
        lambda: group.allreduce([one, one.to_sparse()]),
        lambda: group.allgather([[one]], [one]),
        lambda: group.broadcast(one, 2),
        lambda: dist.broadcast(one.to_sparse(), 0),
    ):
        with fails():
            call()
    dist.barrier()


@job(size=2)
def a_negative_split_is_refused(self):
    self.init()
    with fails("negative"):
        dist.all_to_all_single(torch.ones(2), torch.ones(2), [3, -1], [3, -1])
