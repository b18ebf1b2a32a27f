"""Run by torchrun on three ranks. It never imports Weft, and checks results against arithmetic and Gloo."""

import itertools
import threading
import time
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

FOLDS = [
    (ReduceOp.SUM, torch.add),
    (ReduceOp.PRODUCT, torch.mul),
    (ReduceOp.MIN, torch.minimum),
    (ReduceOp.MAX, torch.maximum),
    (ReduceOp.BAND, torch.bitwise_and),
    (ReduceOp.BOR, torch.bitwise_or),
    (ReduceOp.BXOR, torch.bitwise_xor),
]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.bool, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]


def data(rank, length, dtype=torch.float32, strided=False):
    values = ((torch.arange(length) * 3 + rank) % 5).to(dtype)
    return torch.stack([values, values], 1)[:, 0] if strided else values


def same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def fails(words, call):
    try:
        call()
    except RuntimeError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error with {words}")


def reductions(rank, size):
    for dtype, (op, fold), strided in itertools.product(FLOATS + INTEGERS, FOLDS, [False, True]):
        if dtype.is_floating_point and fold.__name__.startswith("bitwise"):
            fails("takes integers", lambda: dist.all_reduce(data(rank, 9, dtype), op))
            continue
        wanted = fold(fold(data(0, 9, dtype), data(1, 9, dtype)), data(2, 9, dtype))
        own, part = data(rank, 9, dtype, strided), data(0, 3, dtype, strided)
        dist.reduce_scatter_tensor(part, own, op)
        same(part, wanted.chunk(size)[rank])
        part = data(0, 2 * rank + 1, dtype, strided)
        dist.reduce_scatter(part, [each.clone() for each in own.split([1, 3, 5])], op)
        same(part, wanted.split([1, 3, 5])[rank])
        dist.reduce(own, 1, op)
        same(own, wanted if rank == 1 else data(rank, 9, dtype))
        own = data(rank, 9, dtype, strided)
        dist.all_reduce(own, op)
        same(own, wanted)
    twice, several = torch.ones(2), [torch.ones(2), torch.ones(2)]
    dist.all_reduce_coalesced([twice, twice])
    dist.group.WORLD.allreduce(several).wait()
    same([twice, *several], [torch.full([2], value) for value in (3.0, 6.0, 6.0)])
    own = torch.full([5], complex(3 * rank, 3))
    dist.all_reduce(own, ReduceOp.AVG)
    torch.testing.assert_close(own, torch.full([5], complex(3, 3)))


def movements(rank, size):
    for dtype, length, strided in itertools.product(
        [torch.bool, torch.int16, torch.complex128], [0, 3, 60000], [False, True]
    ):
        def each(shift=0, scale=0):
            return [data(peer + shift, length + scale * peer, dtype, strided) for peer in range(size)]

        own = data(rank, length, dtype, strided)
        dist.broadcast(own, 2)
        same(own, each()[2])
        outputs = each(9, 1)
        dist.all_gather(outputs, each(0, 1)[rank])
        same(outputs, each(0, 1))
        outputs = each(9)
        dist.gather(each()[rank], outputs if rank == 1 else None, 1)
        same(outputs, each(0 if rank == 1 else 9))
        dist.scatter(own, each(1) if rank == 0 else None, 0)
        same(own, each(1)[rank])
        dist.all_to_all(outputs, each(2 * rank))
        same(outputs, [data(2 * peer + rank, length, dtype) for peer in range(size)])

        whole = torch.cat(each(9))
        whole.view(size, length)[rank] = each()[rank]
        dist.all_gather_into_tensor(whole, whole.view(size, length)[rank])
        same(whole, torch.cat(each()))
        dist.all_to_all_single(whole, whole)
        same(whole, each()[rank].repeat(size))
        uneven = data(9, size * (length + rank), dtype, strided)
        splits = [length + peer for peer in range(size)]
        dist.all_to_all_single(uneven, torch.cat(each(rank, 1)), [length + rank] * size, splits)
        same(uneven, torch.cat([data(peer + rank, length + rank, dtype) for peer in range(size)]))
    inputs = [data(2 * rank + i, 7) for i in range(2)]
    lists = [[torch.empty(7) for _ in range(2 * size)] for _ in inputs]
    promised = dist.group.WORLD.allgather(lists, inputs).get_future().wait()
    same([lists, promised], [[[data(i, 7) for i in range(2 * size)]] * 2] * 2)
    lists = [[torch.empty(7) for _ in inputs] for _ in range(size)]
    promised = dist.group.WORLD.allgather_coalesced(lists, inputs).get_future().wait()
    same([lists, promised], [[[data(2 * peer + i, 7) for i in range(2)] for peer in range(size)]] * 2)
    objects = [None] * size
    dist.all_gather_object(objects, {"rank": "x" * rank})
    assert objects == [{"rank": "x" * peer} for peer in range(size)]


def sends(rank, size):
    ahead, behind = (rank + 1) % size, (rank - 1) % size
    boxes = [torch.empty(300000) for _ in range(3)]
    works = [dist.irecv(boxes[tag], behind, tag=tag) for tag in (2, 0, 1)]
    dist.barrier()
    works += [dist.isend(data(rank + tag, 300000), ahead, tag=tag) for tag in range(3)]
    for work in works:
        work.wait()
    same(boxes, [data(behind + tag, 300000) for tag in range(3)])
    if rank:
        dist.send(data(rank, 4), 0)
    else:
        box = torch.empty(4)
        assert sorted((dist.recv(box), box[0].item()) for _ in range(2)) == [(1, 1), (2, 2)]


def futures(rank, size):
    def reduce_again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    time.sleep(0.05 * rank)
    future = dist.all_reduce(torch.ones(7), async_op=True).get_future().then(reduce_again)
    same(future.wait(), torch.full([7], 9.0))

    dropped = data(rank, 5, strided=True)
    dist.all_reduce(dropped, async_op=True)
    dist.all_reduce(torch.ones(1 << 20), async_op=True)
    dist.barrier()
    same(dropped, sum(data(peer, 5) for peer in range(size)))

    # Rank 1 comes to the barrier only after rank 0's other thread has run, which needs the GIL.
    helper = threading.Timer(0.1, lambda: dist.send(torch.ones(1), 1))
    if rank == 0:
        helper.start()
    elif rank == 1:
        dist.recv(torch.empty(1), 0)
    dist.barrier()


def errors(rank, size):
    fails("take only SUM", lambda: dist.all_reduce(torch.ones(2).to_sparse(), ReduceOp.MAX))
    fails("where 6 are needed", lambda: dist.all_gather_into_tensor(torch.ones(5), torch.ones(2)))
    pair = dist.new_group([0, 2])
    if rank != 1:
        own = torch.ones(1)
        dist.all_reduce(own, group=pair)
        assert own == 2
        fails("ranks differ in the count", lambda: dist.all_reduce(torch.ones(1 + rank), group=pair))
    hasty = dist.new_group(timeout=timedelta(seconds=3))
    if rank == 0:
        work = dist.barrier(hasty, async_op=True)
        fails("timed out after 10 ms", lambda: work.wait(timedelta(milliseconds=10)))
        fails("for rank 1, which is behind", work.get_future().wait)
    patient = dist.new_group()
    if rank == 0 and hasattr(patient, "set_timeout"):
        patient.set_timeout(timedelta(seconds=1))
        fails("raise wait.timeout", lambda: dist.barrier(patient))
    dist.barrier()


def losses(group, sharded):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 31), torch.nn.Tanh(), torch.nn.Linear(31, 1))
    if sharded:
        from torch.distributed.device_mesh import DeviceMesh
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=DeviceMesh.from_group(group, "cpu"))
    else:
        model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(dist.get_rank())
    for _ in range(5):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 8)).square().mean()
        loss.backward()
        optimizer.step()
        yield loss.item()


def training(rank, size):
    gloo = dist.new_group(backend="cpu:gloo")
    assert gloo.name() == "gloo"
    for sharded in [False, True] if torch.__version__ >= "2.6" else [False]:
        torch.testing.assert_close(list(losses(dist.group.WORLD, sharded)), list(losses(gloo, sharded)), rtol=1e-5, atol=1e-6)
    spelt_out = dist.new_group(backend="cpu:weft")
    assert spelt_out.name() == dist.group.WORLD.name()
    assert len(list(losses(spelt_out, False))) == 5


warnings.simplefilter("ignore", FutureWarning)  # for names that older releases lack
dist.init_process_group("weft")
for test in reductions, movements, sends, futures, errors, training:
    test(dist.get_rank(), dist.get_world_size())
    if dist.get_rank() == 0:
        print("ok", test.__name__, flush=True)
dist.destroy_process_group()
