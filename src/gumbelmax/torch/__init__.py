"""Gradients through discrete choices, and a weighted sampler for `DataLoader`."""

from importlib.util import find_spec

if not find_spec("torch"):
    raise ImportError("gumbelmax.torch needs torch; install gumbelmax with its extra 'torch'")

from gumbelmax.torch.concrete import Concrete, LogConcrete
from gumbelmax.torch.loading import WeightedSampler
from gumbelmax.torch.rankings import PlackettLuce
from gumbelmax.torch.relaxations import gumbel_softmax, relaxed_topk
from gumbelmax.torch.score_function import score_function_loss

__all__ = [
    "Concrete",
    "LogConcrete",
    "PlackettLuce",
    "WeightedSampler",
    "gumbel_softmax",
    "relaxed_topk",
    "score_function_loss",
]
