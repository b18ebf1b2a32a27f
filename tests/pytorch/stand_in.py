"""`weft run --gloo`, for programs that know only Gloo."""

import json
import os
import subprocess

import torch
import torch.distributed as dist
from harness import check_sum, fails, job


def calls_on_weft():
    status = subprocess.check_output(["weft", "status", str(os.getpid()), "--json"], text=True)
    return json.dumps(json.loads(status)).count('"all_reduce"')


@job(size=2, backends=("gloo",))
def every_way_of_asking_for_gloo_gets_weft(self):
    unnamed = [None] if torch._C._get_accelerator().type == "cpu" else []  # on a GPU, that means NCCL
    for number, spelling in enumerate(["gloo", "GLOO", "cpu:gloo", *unnamed]):
        self.init(backend=spelling, store=self.store(f"store{number}"))
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
        model(torch.full([2], 2.0 * self.rank)).backward()
        assert model.module.weight.grad.tolist() == [[1, 1]]
        assert dist.group.WORLD.name() == "gloo" and calls_on_weft()
        assert isinstance(dist.group.WORLD._get_backend(torch.device("cpu")), dist.ProcessGroupGloo)
        del model
        dist.destroy_process_group()


@job(size=2, backends=("gloo",))
def gloos_class_and_options_make_a_group(self):
    options = dist.ProcessGroupGloo._Options()
    options._timeout = 50.0
    options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    group, total = dist.ProcessGroupGloo(self.store(), self.rank, 2, options), torch.ones(1)
    group.allreduce([total]).wait()
    assert total == 2 and group.options._timeout.seconds == 50 and calls_on_weft()
    group.barrier().wait()


@job(size=1, backends=("gloo",))
def gloos_variable_picks_the_interface(self):
    del os.environ["WEFT_SOCKET_IFNAME"]
    os.environ["GLOO_SOCKET_IFNAME"] = "absent0"
    with fails("absent0"):
        self.init()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="absent0")
    self.init()
    check_sum()


@job(size=2, backends=("gloo", "stock"))
def what_gloo_refuses_is_refused(self):
    self.init()
    with fails("contiguous", ValueError):
        dist.all_to_all_single(torch.ones(2, 2), torch.ones(2, 2).t())
    with fails("same type"):
        dist.group.WORLD.allreduce_coalesced([torch.ones(1), torch.ones(1).double()])
    with fails("invalid tensor size"):
        dist.all_gather([torch.ones(1), torch.ones(2)], torch.ones(1 + self.rank))
