"""Cells for `gm.torch`, forward and backward, and for `gm.hf` on a model small enough to show our share."""

from collections import deque
from collections.abc import Iterator
from functools import partial

import torch
import transformers
from gradients import both_ways, from_uniforms, repeated_softmax
from torch.distributions import RelaxedOneHotCategorical
from torch.distributions.relaxed_categorical import ExpRelaxedCategorical
from torch.nn.functional import gumbel_softmax
from torch.utils.data import WeightedRandomSampler

import gumbelmax as gm
from sweep.cells import Cell, Contenders, cell, powers


def softmax(size: int, items: int, hard: bool) -> Contenders:
    logits, functions = torch.randn(size // items, items), (gm.torch.gumbel_softmax, gumbel_softmax, from_uniforms)
    ours, theirs, by_hand = (both_ways(partial(function, tau=0.5, hard=hard), logits) for function in functions)
    return ours, {"torch": theirs, "torch, by hand": by_hand}


def top_k(size: int) -> Contenders:
    logits = torch.randn(size // 100, 100)
    ours = both_ways(partial(gm.torch.relaxed_topk, k=10, tau=0.5), logits)
    return ours, {"k softmaxes": both_ways(repeated_softmax, logits)}


def density(size: int, ours: type, theirs: type) -> Contenders:
    def sampled(kind: type, logits: torch.Tensor) -> torch.Tensor:
        law = kind(torch.tensor(0.5), logits=logits)
        return law.log_prob(law.rsample())

    logits = torch.randn(size // 100, 100)
    return both_ways(partial(sampled, ours), logits), {"torch": both_ways(partial(sampled, theirs), logits)}


def rankings(size: int) -> Contenders:
    def ours(logits: torch.Tensor) -> torch.Tensor:
        law = gm.torch.PlackettLuce(logits=logits, k=10)
        return law.log_prob(law.sample())

    def by_hand(logits: torch.Tensor) -> torch.Tensor:
        ranks = (logits.detach() - torch.rand_like(logits).log_().neg_().log_()).topk(10).indices
        own, rest = logits.gather(-1, ranks), logits.scatter(-1, ranks, -torch.inf).logsumexp(-1, keepdim=True)
        return (own - torch.logaddexp(rest, own.flip(-1).logcumsumexp(-1).flip(-1))).sum(-1)

    logits = torch.randn(size // 100, 100)
    return both_ways(ours, logits), {"torch, by hand": both_ways(by_hand, logits)}


def score_function(size: int, replace: bool) -> Contenders:
    log_probs, losses = torch.randn(size // 4, 9).log_softmax(-1)[:, :4], torch.randn(size // 4, 4)

    def by_hand(log_probs: torch.Tensor) -> torch.Tensor:
        return ((losses - losses.mean(-1, keepdim=True)) * log_probs).sum(-1) / 3

    ours = both_ways(lambda given: gm.torch.score_function_loss(losses, given, replace=replace), log_probs)
    return ours, {"torch, by hand": both_ways(by_hand, log_probs)} if replace else {}


def epoch(size: int, replace: bool) -> Contenders:
    weights = torch.rand(size, dtype=torch.float64)
    ours, theirs = gm.torch.WeightedSampler(weights, replace=replace), WeightedRandomSampler(weights, size, replace)
    return partial(deque, ours, 0), {"torch": partial(deque, theirs, 0)}


def generated(size: int, distinct: bool) -> Contenders:
    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=1, pad_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval()
    inputs, options = {"input_ids": torch.ones(1, 4, dtype=torch.int64)}, {"max_new_tokens": 8, "top_k": 50}
    plain = partial(model.generate, **inputs, **options, do_sample=True, num_return_sequences=size)
    if distinct:
        return partial(gm.hf.sample_distinct, model, inputs, size, **options), {
            "beam sampling": partial(plain, num_beams=size)
        }
    return partial(gm.hf.generate, model, inputs, seed=1, num_return_sequences=size, **options), {"generate": plain}


def cells() -> Iterator[Cell]:
    for items in (2, 50, 10_000):
        for hard in (False, True):
            case, sizes = f"rows of {items:,}, hard={hard}", (items, *powers(5, 7))
            yield from (cell("torch.gumbel_softmax", case, size, softmax, items, hard) for size in sizes)
    for size in (100, 10**4, *powers(5, 6)):
        yield cell("torch.relaxed_topk", "rows of 100, k=10", size, top_k)
        yield cell("torch.Concrete", "rows of 100", size, density, gm.torch.Concrete, RelaxedOneHotCategorical)
        yield cell("torch.LogConcrete", "rows of 100", size, density, gm.torch.LogConcrete, ExpRelaxedCategorical)
        yield cell("torch.PlackettLuce", "rows of 100, k=10", size, rankings)
        for replace in (True, False):
            yield cell("torch.score_function_loss", f"k=4, replace={replace}", size, score_function, replace)
    for replace in (True, False):
        sizes = 10, 1000, *powers(5, 6)
        yield from (cell("torch.WeightedSampler", f"replace={replace}", size, epoch, replace) for size in sizes)
    for function, distinct in (("hf.generate", False), ("hf.sample_distinct", True)):
        yield from (cell(function, "sequences", size, generated, distinct) for size in powers(0, 2))
