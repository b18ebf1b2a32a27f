"""usage: torchrun --nproc-per-node 8 versus_packing.py [TOKENS...]

Times a layer's exchange on CPUs: dispatch and combine by expert, beside packing by hand over Weft's all-to-all.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor
from weft_torch.moe import Exchange

HIDDEN, EXPERTS, TOP_K = 7168, 128, 8
TRIALS = 9


def all_to_all(rows: Tensor, to_each: list[int], from_each: list[int]) -> Tensor:
    received = rows.new_empty(sum(from_each), HIDDEN)
    dist.all_to_all_single(received, rows, from_each, to_each)
    return received


def by_hand(tokens: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """Sort by expert, exchange the counts and the rows, group those by expert, and undo it all."""
    ranks = dist.get_world_size()
    order = ids.flatten().argsort(stable=True)
    sent = torch.bincount(ids.flatten(), minlength=EXPERTS)
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)
    to_each, from_each = sent.view(ranks, -1).sum(1).tolist(), received.view(ranks, -1).sum(1).tolist()

    rows = all_to_all(tokens.index_select(0, order // TOP_K), to_each, from_each)
    grouping = torch.arange(EXPERTS // ranks).repeat(ranks).repeat_interleave(received).argsort(stable=True)
    by_expert = rows.index_select(0, grouping)
    results = all_to_all(by_expert.index_select(0, grouping.argsort()), from_each, to_each)
    by_token = results.index_select(0, order.argsort()).view(-1, TOP_K, HIDDEN)
    return torch.bmm(weights.to(tokens.dtype).unsqueeze(1), by_token).squeeze(1)


def microseconds(exchange_once: Callable[[], Tensor], repeats: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        exchange_once()
    return (time.perf_counter() - start) / repeats * 1e6


def measure(count: int) -> None:
    exchange = Exchange(hidden=HIDDEN, max_tokens=count, experts=EXPERTS, top_k=TOP_K)
    tokens = torch.randn(count, HIDDEN).bfloat16()
    scores, ids = torch.rand(count, EXPERTS).topk(TOP_K)
    weights = scores.softmax(-1)

    def with_weft() -> Tensor:
        got = exchange.dispatch(tokens, ids, weights)
        return exchange.combine(got.rows, got.handle, got.weights)

    ways: list[Callable[[], Tensor]] = [with_weft, lambda: by_hand(tokens, ids, weights)]
    for way in ways:
        torch.testing.assert_close(way(), tokens, rtol=0.03, atol=1e-3)
    trials = [[microseconds(way, max(1, min(50, 256 // count))) for way in ways] for _ in range(TRIALS)]
    ours, theirs = (statistics.median(times) for times in zip(*trials))
    if dist.get_rank() == 0:
        print(f"{count:5} tokens: {ours:9.0f} us, by hand {theirs:9.0f} us, {theirs / ours:4.1f} times as fast")
    exchange.close()


if __name__ == "__main__":
    dist.init_process_group("weft")
    torch.set_num_threads(1)
    torch.manual_seed(dist.get_rank())
    with torch.no_grad():
        for argument in sys.argv[1:] or ["1", "16", "128"]:
            measure(int(argument))
    dist.destroy_process_group()
