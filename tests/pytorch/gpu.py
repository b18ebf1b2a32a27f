"""Tensors on a GPU, which Gloo takes too. All ranks share the first one."""

import torch
import torch.distributed as dist
from harness import job, same

EVERYWHERE = ("weft", "gloo", "stock")
DEVICE = "cuda"


def full(length, value):
    return torch.full([length], float(value), device=DEVICE)


@job(size=2, backends=EVERYWHERE, needs_gpu=True)
def calls_take_them_in_the_order_of_their_stream(self):
    self.init()
    for length in 3, 1 << 20:
        with torch.cuda.stream(torch.cuda.Stream()):
            total = full(length, 0)
            torch.cuda._sleep(50_000_000)  # so that the next kernel has not run when the call starts
            total += self.rank + 1
            dist.all_reduce(total, async_op=True).get_future().wait()
            same(total, full(length, 3))

        own, parts = full(length, self.rank), [full(length, 9), full(length, 9)]
        dist.all_gather(parts, own)
        same(parts, [full(length, 0), full(length, 1)])
        dist.broadcast(own, 1)
        same(own, full(length, 1))
        whole = full(2 * length, 9)
        dist.all_to_all_single(whole, full(2 * length, self.rank))
        same(whole, torch.cat(parts))

    names = [None, None]
    dist.all_gather_object(names, f"rank {self.rank}")
    assert names == ["rank 0", "rank 1"]
    dist.barrier()


@job(size=2, backends=EVERYWHERE, needs_gpu=True)
def a_model_on_one_trains(self):
    self.init()
    for is_sparse in False, True:
        layer = torch.nn.Embedding(5, 1, sparse=is_sparse, device=DEVICE)
        model = torch.nn.parallel.DistributedDataParallel(layer, find_unused_parameters=not is_sparse)
        model(torch.tensor([self.rank, 4], device=DEVICE)).sum().backward()
        same(layer.weight.grad.to_dense().flatten().cpu(), torch.tensor([0.5, 0.5, 0, 0, 1]))
