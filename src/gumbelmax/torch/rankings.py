"""The law of the race's order."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from gumbelmax.arguments.options import as_count, as_temperature
from gumbelmax.arguments.seeds import Seed, Step
from gumbelmax.probabilities.outcomes import ranking_log_prob
from gumbelmax.sampling.indices import sample
from gumbelmax.torch.distribution import OverItems
from gumbelmax.torch.tensors import as_logits, drawn, is_readable, replayable_step

_NOTHING = -1e300  # stands for -inf, whose gradient in a log-sum-exp is NaN


class _Rankings(constraints.Constraint):
    """Distinct items of `size`, padded at the end with -1. Unlike `as_draws` it reads no values, so it compiles."""

    is_discrete, event_dim = True, 1

    def __init__(self, size: int) -> None:
        self.size = size

    def check(self, value: Tensor) -> Tensor:
        ordered = value.sort().values
        repeats = (ordered[..., 1:] == ordered[..., :-1]) & (ordered[..., 1:] >= 0)
        gaps = (value[..., :-1] < 0) & (value[..., 1:] >= 0)
        return ((value >= -1) & (value < self.size) & (value % 1 == 0)).all(-1) & ~(repeats | gaps).any(-1)


class PlackettLuce(OverItems):
    """Rankings as `sample` draws them without replacement: int64 items, best first.

    Parameters
    ----------
    weights, logits
        Items lie along the last axis. A row with fewer than `k` unmasked items gives rankings that end in -1.
    k
        How many ranks to fill; by default all.
    temperature
        One positive number, which divides the logits. It may be a tensor that needs a gradient.

    Examples
    --------
    >>> law = PlackettLuce([8.0, 1.0, 1.0], k=2)
    >>> law.sample((4,)).shape
    torch.Size([4, 2])
    >>> law.log_prob(torch.tensor([0, 2])).exp()
    tensor(0.4000)
    """

    def __init__(
        self,
        weights: Any = None,
        k: int | None = None,
        *,
        logits: Any = None,
        temperature: float | Tensor = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        logits, self.temperature = as_logits(weights, logits), temperature
        size = logits.shape[-1]
        self.k = size if k is None else as_count(k, "k")
        if self.k > size:
            raise ValueError(f"k is {k}, but there are only {size} items; lower k")
        if not self._temperature:
            raise ValueError("temperature is 0.0; it must be positive (the ranking at 0 is the mode)")
        super().__init__(logits, self.k, validate_args)

    @property
    def _temperature(self) -> float:
        """Read at each draw, since an optimiser changes a tensor in place."""
        return as_temperature(self.temperature)

    @property
    def support(self) -> constraints.Constraint:
        return _Rankings(self._logits.shape[-1])

    @property
    def mode(self) -> Tensor:
        return sample(logits=self._logits.detach(), k=self.k, temperature=0.0, seed=0, fill=-1)

    def sample(self, sample_shape: Sequence[int] = (), *, seed: Seed = None, step: Step = None) -> Tensor:
        """Equal to `sample` on logits expanded to `sample_shape`. An integer seed requires a step."""
        return drawn(self._draw, self._expanded(sample_shape), seed, replayable_step(seed, step))

    def _draw(self, logits: Tensor, **address: Any) -> Tensor:
        return sample(logits=logits, k=self.k, temperature=self._temperature, fill=-1, **address)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-probability that the first draws are `value`, which may be of any length and padded with -1."""
        if is_readable(self._logits):
            result = ranking_log_prob(logits=self._logits, ranking=value, temperature=self.temperature)  # type: ignore[arg-type]
        else:
            if self._validate_args and not self.support.check(value).all():
                raise ValueError("value must hold distinct items, best first, padded at the end with -1")
            result = _log_prob(self._logits.double(), self.temperature, value)
        return result.to(self._logits.dtype)


def _log_prob(logits: Tensor, temperature: float | Tensor, rankings: Tensor) -> Tensor:
    """`ranking_log_prob` in plain torch operations, which stay on a device and compile, but are slower on the CPU."""
    shape, size = torch.broadcast_shapes(logits.shape[:-1], rankings.shape[:-1]), logits.shape[-1]
    masked, centred = logits == -math.inf, logits - logits.detach().amax(-1, keepdim=True)
    logits = (centred.masked_fill(masked, 0) / temperature).masked_fill(masked, _NOTHING)
    logits = torch.nn.functional.pad(logits, (0, 1), value=_NOTHING).expand(*shape, -1)  # padding picks the last column
    items = rankings.long().masked_fill(rankings < 0, size).expand(*shape, -1)
    own, rest = logits.gather(-1, items), logits.scatter(-1, items, _NOTHING).logsumexp(-1, keepdim=True)
    left = torch.cat((rest, own.flip(-1)), -1).logcumsumexp(-1)[..., 1:].flip(-1)
    impossible = ((own == _NOTHING) & (items < size)).any(-1)
    return (own - left).masked_fill(items == size, 0).sum(-1).masked_fill(impossible, -math.inf)
