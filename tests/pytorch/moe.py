"""Dispatch and combine, against a layer that each rank computes alone in plain PyTorch."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import torch
from harness import fails, job, same
from weft_torch.moe import Exchange

HIDDEN, TOKENS, EXPERTS, TOP_K = 136, 11, 7, 3
LAYOUTS = "by_rank", "by_rank_padded", "by_expert", "by_expert_padded"


def make_exchange(self, device, **more):
    self.init(backend="gloo")
    shape = {"hidden": HIDDEN, "max_tokens": TOKENS, "experts": EXPERTS, "top_k": TOP_K, "dtype": torch.float32}
    return Exchange(device=device, **{**shape, **more})


def batch(rank, seed, device, count=None):
    """One rank in three has no tokens."""
    random = torch.Generator().manual_seed(100 * seed + rank)
    count = (TOKENS, 0, 4)[(rank + seed) % 3] if count is None else count
    tokens = torch.randn(count, HIDDEN, generator=random)
    ids = (torch.rand(count, EXPERTS, generator=random) + seed % 2 * torch.arange(EXPERTS) / 4).topk(TOP_K).indices
    ids[torch.rand(count, TOP_K, generator=random) < 0.2] = -1
    return tokens.to(device), ids.to(device), torch.rand(count, TOP_K, generator=random).to(device)


def make_gains(device):
    return torch.randn(EXPERTS, HIDDEN, generator=torch.Generator().manual_seed(0)).to(device)


def weighted_experts(tokens, ids, weights, gains):
    outputs = torch.tanh(tokens.unsqueeze(-2) * gains[ids.clamp(min=0)])
    return (outputs * (weights * (ids >= 0)).unsqueeze(-1)).sum(-2)


def layer(exchange, tokens, ids, weights, gains, **options):
    got = exchange.dispatch(tokens, ids, weights, **options)
    local = gains[exchange.first_expert :]
    if got.ids is not None:
        return exchange.combine(weighted_experts(got.rows, got.ids, got.weights, local), got.handle)
    numbers = torch.arange(got.weights.numel(), device=tokens.device, dtype=torch.int32)
    experts = torch.bucketize(numbers, got.offsets[1:-1], right=True).view(got.weights.shape)
    return exchange.combine(torch.tanh(got.rows * local[experts]), got.handle, got.weights)


def check_gradients(self, device):
    exchange = make_exchange(self, device)
    for seed, layout in itertools.product(range(3), LAYOUTS):
        gains, wanted_gains = make_gains(device).requires_grad_(), make_gains(device).requires_grad_()
        for rank in range(self.size):
            tokens, ids, weights = batch(rank, seed, device)
            hidden = weighted_experts(tokens.requires_grad_(), ids, weights.requires_grad_(), wanted_gains)
            sums = weighted_experts(hidden, ids.flip(0), weights, wanted_gains)
            sums.square().sum().backward()
            if rank == self.rank:
                wanted = sums, tokens.grad, weights.grad

        tokens, ids, weights = batch(self.rank, seed, device)
        options = {"layout": layout, "alignment": 1 if "padded" in layout else 1 + seed}
        hidden = layer(exchange, tokens.requires_grad_(), ids, weights.requires_grad_(), gains, **options)
        sums = layer(exchange, hidden, ids.flip(0).int(), weights, gains, **options)
        sums.square().sum().backward()
        own = slice(exchange.first_expert, exchange.first_expert + exchange.local_experts)
        torch.testing.assert_close(
            (sums, tokens.grad, weights.grad, gains.grad[own]), (*wanted, wanted_gains.grad[own]), rtol=1e-4, atol=1e-3
        )
    exchange.check()


@job()
def results_and_gradients_match_plain_pytorch(self):
    check_gradients(self, "cpu")


@job()
def they_match_across_hosts(self):
    self.spread_over_hosts()
    check_gradients(self, "cpu")


@job(size=2, needs_gpu=True)
def they_match_on_a_gpu(self):
    check_gradients(self, "cuda")


def check_serving(self, device):
    exchange = make_exchange(self, device, dtype=torch.bfloat16, buffers=2)
    tokens, ids, _ = batch(self.rank, 0, device, TOKENS)
    tokens = tokens.bfloat16()
    ranks = (ids // -(-EXPERTS // self.size)).unsqueeze(-1) == torch.arange(self.size, device=device)
    wanted = tokens.float() * ranks.any(1).sum(1, keepdim=True)

    plain = exchange.dispatch(tokens, ids, in_place=True, send_only=True)
    narrow = exchange.dispatch(tokens, ids, in_place=True, to_fp8=True, buffer=1, send_only=True)
    for buffer in 0, 1:
        exchange.receive(buffer)
    same(exchange.combine(plain.rows, plain.handle), wanted.bfloat16())
    widened = narrow.rows.float() * narrow.scales.repeat_interleave(128, -1)[..., :HIDDEN]
    sums = exchange.combine(widened.bfloat16(), narrow.handle, buffer=1)
    torch.testing.assert_close(sums.float(), wanted, rtol=0.08, atol=1e-3)

    scales = torch.full((TOKENS, 2), float(self.rank), device=device)
    got = exchange.dispatch(tokens.to(exchange.fp8), ids, scales=scales, layout="by_rank_padded")
    for rank, count in enumerate(got.counts.tolist()):
        assert got.rows.dtype == exchange.fp8 and (got.scales[rank, :count] == rank).all()
    exchange.close()
    plain.rows.zero_()  # which keeps its memory
    with fails("has been closed", ValueError):
        exchange.dispatch(tokens, ids)


@job()
def fp8_in_place_and_in_halves(self):
    check_serving(self, "cpu")


@job(size=2, needs_gpu=True)
def those_on_a_gpu(self):
    check_serving(self, "cuda")


@job(size=2, needs_gpu=True)
def a_gpu_graph_replays_with_new_routing(self):
    exchange, gains = make_exchange(self, "cuda"), make_gains("cuda")
    inputs = batch(self.rank, 0, "cuda", TOKENS)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        layer(exchange, *inputs, gains)
        with torch.cuda.graph(graph):
            sums = layer(exchange, *inputs, gains)
    for seed in range(1, 4):
        for tensor, new in zip(inputs, batch(self.rank, seed, "cuda", TOKENS)):
            tensor.copy_(new)
        graph.replay()
        torch.testing.assert_close(sums, weighted_experts(*inputs, gains))
    del graph


@job(size=2)
def bad_input_is_an_error(self):
    exchange = make_exchange(self, "cpu")
    tokens, ids, weights = batch(self.rank, 0, "cpu", TOKENS)
    with fails("tokens is [11, 5] of torch.float32 on cpu, and must be [11, 136]", ValueError):
        exchange.dispatch(tokens[:, :5], ids)
    with fails("ids is [11, 3] of torch.float32", ValueError):
        exchange.dispatch(tokens, weights)
    with fails("no gradients", ValueError):
        exchange.dispatch(tokens.clone().requires_grad_(), ids, to_fp8=True)
    with fails(f"rank {self.rank} has 22 tokens"):
        exchange.dispatch(tokens.repeat(2, 1), ids.repeat(2, 1))
    got = exchange.dispatch(tokens, ids)
    with fails("rows is", ValueError):
        exchange.combine(got.rows[1:], got.handle)
    ids[6, 1] = EXPERTS if self.rank else ids[6, 1]
    with fails("token 6 of rank 1 names expert 7"):
        exchange.dispatch(tokens, ids)


def run_example(*options):
    script = Path(__file__).parents[2] / "examples/moe/train_and_serve.py"
    launcher = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = [sys.executable, *launcher.split(), "--local-addr", "127.0.0.1", script, *options]
    output = subprocess.run(command, env=os.environ, stdout=subprocess.PIPE, text=True, check=True).stdout
    errors = [float(line.split()[-1]) for line in output.splitlines()]
    assert errors[-1] < errors[0] / 2, output


@job(size=1)
def the_example_learns(self):
    run_example()


@job(size=1, needs_gpu=True)
def the_example_learns_on_a_gpu(self):
    run_example("--device", "cuda")
