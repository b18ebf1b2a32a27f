"""Trains a small mixture of experts whose experts are spread over the ranks, and then serves it.

    torchrun --nproc-per-node 2 train_and_serve.py [--device cuda]
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import Tensor, nn
from weft_torch.moe import Exchange

HIDDEN, TOKENS, EXPERTS, TOP_K = 16, 128, 8, 2


class Layer(nn.Module):
    def __init__(self, exchange: Exchange) -> None:
        super().__init__()
        self.exchange = exchange
        self.router = nn.Linear(HIDDEN, EXPERTS)  # the same on every rank
        self.experts = nn.Parameter(torch.zeros(exchange.local_experts, HIDDEN, HIDDEN))

    def forward(self, tokens: Tensor) -> Tensor:
        scores, ids = self.router(tokens).topk(TOP_K)
        got = self.exchange.dispatch(tokens, ids, scores.softmax(-1), layout="by_expert_padded")
        return self.exchange.combine(torch.bmm(got.rows, self.experts), got.handle, got.weights)


def target_of(tokens: Tensor) -> Tensor:
    """Two linear maps, of which a token's first value picks one."""
    return torch.where(tokens[:, :1] > 0, tokens.flip(1), -tokens)


def train(layer: Layer, device: torch.device) -> None:
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.03)
    for step in range(151):
        tokens = torch.randn(TOKENS, HIDDEN, device=device)
        loss = nn.functional.mse_loss(layer(tokens), target_of(tokens))
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        for parameter in layer.router.parameters():
            dist.all_reduce(parameter.grad)
        optimizer.step()
        if step % 50 == 0 and dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.3f}")


@torch.no_grad()
def serve(layer: Layer, device: torch.device) -> None:
    """On a GPU the layer is captured once, and each replay routes its own tokens."""
    tokens = torch.randn(TOKENS, HIDDEN, device=device)
    answers = layer(tokens)
    graph = torch.cuda.CUDAGraph() if device.type == "cuda" else None
    if graph:
        with torch.cuda.graph(graph):
            answers = layer(tokens)
    for _ in range(10):
        tokens.normal_()
        if graph:
            graph.replay()
        else:
            answers = layer(tokens)
    error = nn.functional.mse_loss(answers, target_of(tokens)).item()
    layer.exchange.check()
    if dist.get_rank() == 0:
        print(f"serving: error {error:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = torch.device(parser.parse_args().device)
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo")  # any backend will do

    exchange = Exchange(
        hidden=HIDDEN, max_tokens=TOKENS, experts=EXPERTS, top_k=TOP_K, dtype=torch.float32, device=device
    )
    torch.manual_seed(0)
    layer = Layer(exchange).to(device)
    torch.manual_seed(1 + dist.get_rank())
    train(layer, device)
    serve(layer, device)
    exchange.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
