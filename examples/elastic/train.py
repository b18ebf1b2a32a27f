"""Four workers fit a line with DistributedDataParallel. One is killed on the way. The others go on
without it, and later take in a replacement and hand it the model.

It needs the package weft-torch. Run it as `python train.py`.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import tempfile
from multiprocessing.connection import wait

import torch
import torch.distributed as dist
import weft_torch
from torch.nn.parallel import DistributedDataParallel

WORKERS = 4
SAMPLES = 120
STEPS = 300
GROW_EVERY = 100  # steps


class Trainer:
    def __init__(self) -> None:
        self.step = 0
        self.model = torch.nn.Linear(1, 1)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.5)
        self.parallel: DistributedDataParallel | None = None

    def move_to_new_group(self) -> DistributedDataParallel:
        """A failed step may have ended well on some ranks, so all take the most advanced state."""
        best = torch.tensor(self.step * WORKERS + dist.get_rank())
        dist.all_reduce(best, dist.ReduceOp.MAX)
        state = [self.model.state_dict(), self.optimizer.state_dict()]
        dist.broadcast_object_list(state, int(best) % WORKERS)
        self.model.load_state_dict(state[0])
        self.optimizer.load_state_dict(state[1])
        self.step = int(best) // WORKERS
        if dist.get_rank() == 0:
            print(f"step {self.step}: going on with {dist.get_world_size()} workers", flush=True)
        return DistributedDataParallel(self.model)

    def take_step(self) -> None:
        if self.parallel is None:
            self.parallel = self.move_to_new_group()
        x = torch.arange(dist.get_rank(), SAMPLES, dist.get_world_size()).unsqueeze(1) / SAMPLES
        self.optimizer.zero_grad()
        (self.parallel(x) - (3 * x + 2)).square().mean().backward()
        self.optimizer.step()
        self.step += 1

    def wait_for_replacement(self, store: dist.Store) -> None:
        """A real job would ask once, and train on if nobody has come."""
        while dist.get_world_size() < WORKERS:
            if weft_torch.grow(store):
                self.parallel = None


def work(store_file: str, first_rank: int | None) -> None:
    torch.set_num_threads(1)
    store = dist.FileStore(store_file, -1)
    if first_rank is None:
        weft_torch.join(store)
    else:
        dist.init_process_group("weft", store=store, rank=first_rank, world_size=WORKERS)

    trainer = Trainer()
    while trainer.step < STEPS:
        if first_rank == 2 and trainer.step == 50:
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            trainer.take_step()
            if trainer.step % GROW_EVERY == 0:
                trainer.wait_for_replacement(store)
        except RuntimeError:
            size = dist.get_world_size()
            trainer.parallel = None  # it belongs to the old group
            weft_torch.shrink()
            if dist.get_world_size() == size:
                raise  # nobody has died
    if first_rank is None:
        slope, offset = trainer.model.weight.item(), trainer.model.bias.item()
        print(f"step {trainer.step}: the replacement has y = {slope:.3f} x + {offset:.3f}")
    dist.destroy_process_group()


def main() -> None:
    """Stands in for a scheduler, which replaces a worker that dies."""
    with tempfile.TemporaryDirectory() as directory:
        workers = [multiprocessing.Process(target=work, args=(f"{directory}/store", rank)) for rank in range(WORKERS)]
        for worker in workers:
            worker.start()
        wait([worker.sentinel for worker in workers])
        workers.append(multiprocessing.Process(target=work, args=(f"{directory}/store", None)))
        workers[-1].start()
        for worker in workers:
            worker.join()
    sys.exit(any(worker.exitcode not in (0, -signal.SIGKILL) for worker in workers))


if __name__ == "__main__":
    main()
