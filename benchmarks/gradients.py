"""Time the relaxations, the gradients of the probabilities and the sampler, each beside torch or a published method."""

from collections import deque
from functools import partial
from statistics import median

import numpy as np
import torch
from timing import Call, compare, duration, machine, store
from torch.distributions import RelaxedOneHotCategorical
from torch.nn.functional import gumbel_softmax
from torch.utils.data import WeightedRandomSampler

import gumbelmax as gm

torch.manual_seed(0)
ROWS = []


def row(name: str, target: str, call: Call, rivals: dict[str, Call], per: int = 1) -> None:
    seconds = {who: median(times) / per for who, times in compare({"ours": call}, rivals).items()}
    ours, rival = seconds.pop("ours"), min(seconds, key=seconds.__getitem__)
    ROWS.append({"work": name, "seconds": ours, "ratios": {who: time / ours for who, time in seconds.items()}})
    against_torch = f"{seconds['torch'] / ours:.1f}x" if "torch" in seconds else ""
    shown = f"{duration(ours)} | {duration(seconds[rival])}, {rival} | {seconds[rival] / ours:.1f}x | {against_torch}"
    print(f"| {name} | {shown} | {target} |", flush=True)


def both_ways(function, logits: torch.Tensor) -> Call:
    """A forward and a backward pass."""
    logits = logits.detach().requires_grad_()
    cotangent = torch.randn_like(function(logits))
    return lambda: torch.autograd.grad(function(logits), logits, cotangent)


def from_uniforms(logits, tau, hard=False, dim=-1):
    """The usual hand-written version, since torch draws uniforms faster than exponentials."""
    soft = ((logits - torch.rand_like(logits).clamp_min_(1e-20).log_().neg_().log_()) / tau).softmax(dim)
    return torch.zeros_like(soft).scatter_(dim, soft.argmax(dim, True), 1.0) - soft.detach() + soft if hard else soft


def softmaxes() -> None:
    learned = torch.tensor(0.5, requires_grad=True)
    for shape, target, note, options in [
        ((2048, 1500), "2x", "", {}),
        ((2048, 1500), "2x", ", hard", {"hard": True}),
        ((2048, 1500), "", ", bfloat16", {"dtype": torch.bfloat16}),
        ((2048, 1500), "", ", float64", {"dtype": torch.float64}),
        ((2048, 1500), "", ", learned tau", {"tau": learned}),
        ((2048, 1500), "", ", a tau for each row", {"tau": torch.rand(2048, 1) + 0.5}),
        ((16, 128_256), "", "", {}),
        ((100_000, 10), "", ", hard", {"hard": True}),
        ((500_000, 2), "", "", {}),
        ((16, 512, 16, 16), "", ", dim=1", {"dim": 1}),
        ((128, 20, 10), "1x", "", {}),
        ((32, 10), "1x", "", {}),
        ((32, 10), "1x", ", hard", {"hard": True}),
        ((1, 4), "1x", "", {}),
    ]:
        logits, options = torch.randn(shape, dtype=options.pop("dtype", None)), {"tau": 0.5} | options
        ours, theirs, by_hand = (
            both_ways(partial(function, **options), logits)
            for function in (gm.torch.gumbel_softmax, gumbel_softmax, from_uniforms)
        )
        name = f"`gumbel_softmax`, {' x '.join(f'{size:,}' for size in shape)}{note}"
        row(name, target, ours, {"torch": theirs, "by hand": by_hand})


def repeated_softmax(logits, k=10, tau=0.5):
    """The relaxed top k of Xie and Ermon (2019)."""
    keys, total = logits - torch.rand_like(logits).clamp_min_(1e-20).log_().neg_().log_(), 0
    for _ in range(k):
        soft = (keys / tau).softmax(-1)
        total, keys = total + soft, keys + (1 - soft).clamp_min(1e-30).log()
    return total


def other_relaxations() -> None:
    def density(kind):
        def call(logits):
            law = kind(torch.tensor(0.5), logits=logits)
            return law.log_prob(law.rsample())

        return call

    for shape in (2048, 1500), (32, 50):
        logits, size = torch.randn(shape), f"{shape[0]:,} x {shape[1]:,}"
        ours = both_ways(lambda x: gm.torch.relaxed_topk(x, 10, tau=0.5), logits)
        row(f"`relaxed_topk`, {size}, k=10", "", ours, {"k softmaxes": both_ways(repeated_softmax, logits)})
        ours, theirs = (both_ways(density(kind), logits) for kind in (gm.torch.Concrete, RelaxedOneHotCategorical))
        row(f"`Concrete`, a sample and its density, {size}", "", ours, {"torch": theirs})


def compiled_softmax() -> None:
    logits, functions = torch.randn(2048, 1500), (gm.torch.gumbel_softmax, gumbel_softmax, from_uniforms)
    ours, theirs, by_hand = (both_ways(torch.compile(partial(f, tau=0.5), fullgraph=True), logits) for f in functions)
    row("`gumbel_softmax`, 2,048 x 1,500, all compiled", "", ours, {"torch": theirs, "by hand": by_hand})


def sampled_exposure(logits, rank_weights, relevance, draws=100):
    """The score-function estimate of the same gradient, from sampled rankings."""
    logits = logits.detach().requires_grad_()
    every = logits.expand(draws, *logits.shape)
    ranks = (every.detach() - torch.rand_like(every).log_().neg_().log_()).topk(len(rank_weights)).indices
    own = every.gather(-1, ranks)
    rest = every.scatter(-1, ranks, -torch.inf).logsumexp(-1, keepdim=True)
    log_probs = (own - torch.logaddexp(rest, own.flip(-1).logcumsumexp(-1).flip(-1))).sum(-1)
    rewards = relevance.expand_as(every).gather(-1, ranks) @ rank_weights
    return torch.autograd.grad(((rewards - rewards.mean(0)) * log_probs).sum() / (draws - 1), logits)


def exposures() -> None:
    for queries, size, k, target in (256, 100, 10, "1 ms"), (1, 100, 10, ""), (16, 10_000, 20, ""):
        logits, rank_weights = torch.randn(queries, size), 1 / torch.arange(2.0, k + 2).log2()
        ours = both_ways(lambda x, by_rank=rank_weights: gm.exposure(logits=x, rank_weights=by_rank), logits)
        rival = partial(sampled_exposure, logits, rank_weights, torch.rand(queries, size))
        name = f"`exposure`, n={size:,}, k={k}" + f", each of {queries} queries" * (queries > 1)
        row(name, target, ours, {"100 sampled rankings": rival}, queries)


def samplers() -> None:
    for size, target in (10**7, "3x"), (1000, ""):
        weights = torch.from_numpy(np.random.default_rng(0).lognormal(size=size))
        for replace in True, False:
            ours, theirs = (
                gm.torch.WeightedSampler(weights, replace=replace),
                WeightedRandomSampler(weights, size, replace),
            )
            name = f"`WeightedSampler`, an epoch of {size:,}, with{'' if replace else 'out'} replacement"
            row(name, target, partial(deque, ours, 0), {"torch": partial(deque, theirs, 0)})


def main() -> None:
    print("| work | gumbelmax | fastest rival | ratio | against torch's own | target |\n|---|---|---|---|---|---|")
    for section in softmaxes, compiled_softmax, other_relaxations, exposures, samplers:
        section()
    host = machine(["gumbelmax", "numba", "numpy", "torch"])
    print(host, "stored in", store("gradients", {"machine": host, "workloads": ROWS}))


if __name__ == "__main__":
    main()
