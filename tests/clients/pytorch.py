"""Checks a PyTorch job on whichever NCCL it is given: torchrun --nproc-per-node 2 pytorch.py."""

import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn.parallel import DistributedDataParallel

STEPS = 20
BATCH = 32


def train(device, wrap, rank, ranks):
    """Returns the loss over the whole batch at each step."""
    torch.manual_seed(1)
    layers = [torch.nn.Linear(256, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 16)]
    model = wrap(torch.nn.Sequential(*layers).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    inputs, targets = torch.randn(BATCH, 256).to(device), torch.randn(BATCH, 16).to(device)
    losses = []
    for _ in range(STEPS):
        loss = torch.nn.functional.mse_loss(model(inputs[rank::ranks]), targets[rank::ranks])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    losses = torch.stack(losses)
    if ranks > 1:
        dist.all_reduce(losses, dist.ReduceOp.AVG)
    return losses


def check_training(device, rank, ranks):
    alone = train(device, lambda model: model, 0, 1)
    assert alone[-1] < alone[0]
    for wrapper in DistributedDataParallel, FullyShardedDataParallel:
        losses = train(device, wrapper, rank, ranks)
        torch.testing.assert_close(losses, alone, rtol=1e-4, atol=1e-6)
        print(f"{wrapper.__name__}: loss {losses[-1]:.6f}, alone {alone[-1]:.6f}")


def check_exchanges(device, rank, ranks):
    def block(source, reader, count):
        return torch.arange(count, device=device) + 1000 * source + 100 * reader

    for count in 3, 1 << 20:
        total = block(rank, 0, count)
        dist.all_reduce(total)
        assert torch.equal(total, sum(block(peer, 0, count) for peer in range(ranks)))

        sent = torch.cat([block(rank, peer, count) for peer in range(ranks)])
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        assert torch.equal(received, torch.cat([block(peer, rank, count) for peer in range(ranks)]))

        after, before = (rank + 1) % ranks, (rank - 1) % ranks
        received = torch.empty_like(total)
        send = dist.P2POp(dist.isend, block(rank, after, count), after)
        for request in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, received, before)]):
            request.wait()
        assert torch.equal(received, block(before, rank, count))
    print("all_reduce, all_to_all_single and batch_isend_irecv are right")


def check_uneven_exchange(device, rank, ranks):
    """As tokens go to experts: each pair has a count of its own, and some have none."""

    def block(source, reader, scale):
        count = (3 * source + 5 * reader) % 4 * scale
        return torch.arange(count, device=device) + 1000 * source + 100 * reader

    for scale in 1, 300001:
        sent = [block(rank, peer, scale) for peer in range(ranks)]
        wanted = [block(peer, rank, scale) for peer in range(ranks)]
        received = torch.empty_like(torch.cat(wanted))
        dist.all_to_all_single(
            received, torch.cat(sent), list(map(len, wanted)), list(map(len, sent))
        )
        assert torch.equal(received, torch.cat(wanted))
    print("an uneven all_to_all_single is right")


def check_pipeline(device, rank, ranks):
    """Each rank has one stage of a model, and must get the gradients that the whole model gives."""
    torch.manual_seed(2)
    stages = [
        torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh()).to(device)
        for _ in range(ranks)
    ]
    inputs, targets = torch.randn(2, BATCH * ranks, 256).to(device)
    torch.nn.functional.mse_loss(torch.nn.Sequential(*stages)(inputs), targets).backward()
    wanted = stages[rank][0].weight.grad.clone()

    stage = PipelineStage(stages[rank], rank, ranks, device)
    schedule = Schedule1F1B(stage, 4 * ranks, loss_fn=torch.nn.functional.mse_loss)
    for _ in range(3):
        stages[rank].zero_grad()
        schedule.step(*([inputs] if rank == 0 else []), target=targets)
        torch.testing.assert_close(stages[rank][0].weight.grad, wanted, rtol=1e-4, atol=1e-7)
    print("a 1F1B pipeline gives the whole model's gradients")


def main():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    for check in check_exchanges, check_uneven_exchange, check_training, check_pipeline:
        check(device, dist.get_rank(), dist.get_world_size())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
