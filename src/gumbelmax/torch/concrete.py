"""The law of `gumbel_softmax`, and of its logarithm (Maddison, Mnih and Teh, 2017).

torch's own `RelaxedOneHotCategorical` has other noise, no masked items, and the wrong shape for a temperature a row.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from gumbelmax.arguments.seeds import Seed, Step
from gumbelmax.kernels.tempering import KEY_LIMIT
from gumbelmax.probabilities.batches import is_recorded
from gumbelmax.torch.distribution import OverItems
from gumbelmax.torch.keys import NothingToDraw, tempered_keys
from gumbelmax.torch.tensors import (
    as_logits,
    as_tau,
    is_readable,
    replayable_step,
    require,
    require_floats,
    widened,
)

_KEYS = "_gumbelmax_keys"  # the attribute under which a Concrete sample keeps its version and its keys
_SLACK = 1e-3  # in a point's sum. torch's 1e-6 refuses its own samples of many items


class _Relaxed(OverItems):
    arg_constraints = {"logits": constraints.real_vector, "temperature": constraints.positive}  # noqa: RUF012
    has_rsample = True

    def __init__(
        self,
        temperature: float | Tensor,
        weights: Any = None,
        *,
        logits: Any = None,
        probs: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if weights is not None and probs is not None:
            raise TypeError("probs= is another name for weights; give only one")
        logits, tau = as_logits(probs if weights is None else weights, logits), as_tau(temperature, "temperature")
        self.temperature = tau if isinstance(tau, Tensor) else logits.new_full((), tau)
        require(self.temperature > 0, "temperature", self.temperature, "it must be positive (gumbel_softmax takes 0)")
        try:
            logits = torch.broadcast_tensors(logits, tau)[0] if self.temperature.ndim else logits
        except RuntimeError:
            raise ValueError(
                f"temperature has shape {tuple(tau.shape)}, which does not fit items of {tuple(logits.shape)}"
            ) from None
        super().__init__(logits, logits.shape[-1], validate_args)

    def rsample(self, sample_shape: Sequence[int] = (), *, seed: Seed = None, step: Step = None) -> Tensor:
        """Draw with gradients, from the noise that `gumbel_softmax` gives logits of the result's shape."""
        logits = self._expanded(sample_shape)
        if not logits.numel():
            return logits.clone()
        try:
            keys, _ = tempered_keys(logits, self._tau(), seed, replayable_step(seed, step))
        except NothingToDraw:
            raise ValueError("logits was changed in place, and a row now has NaN, +inf or nothing to draw") from None
        unmasked = _is_above(self._logits, -KEY_LIMIT)
        return self._from_keys(keys if unmasked else keys.masked_fill(self._masked(), -math.inf))

    def sample(self, sample_shape: Sequence[int] = (), *, seed: Seed = None, step: Step = None) -> Tensor:
        with torch.no_grad():
            return self.rsample(sample_shape, seed=seed, step=step)

    def _tau(self) -> Any:
        """The temperature: as a number, which takes fewer operations, if that loses nothing."""
        tau = self.temperature
        return float(tau) if is_readable(tau) and tau.numel() == 1 and not is_recorded(tau) else tau

    def _masked(self) -> Tensor:
        """Not only -inf: the logarithms behind a mask such as `finfo.min` would overflow."""
        return (self._logits < -KEY_LIMIT) & (self._logits < self._logits.amax(-1, keepdim=True))

    def _from_keys(self, keys: Tensor) -> Tensor:
        return keys.log_softmax(-1).to(self._logits.dtype)

    def _as_value(self, value: Tensor) -> Tensor:
        require_floats(value, "value")
        if value.shape[-1:] != self.event_shape:
            raise ValueError(f"value has shape {tuple(value.shape)}; it needs {self.event_shape[0]} items at the end")
        return widened(value)

    def _log_density(self, logs: Tensor, *, of_logs: bool, finite: bool = False) -> Tensor:
        """On the face of the simplex where masked items are 0. `finite` says that the logs are known to be."""
        logits, tau = self._logits - self._logits.detach().amax(-1, keepdim=True), self._tau()
        if _is_above(self._logits, -KEY_LIMIT) and (finite or _is_above(logs, -math.inf)):
            count = logits.shape[-1]
            if type(tau) is float:
                terms, log_tau = logits.sub(logs, alpha=tau).log_softmax(-1), math.log(tau)
            else:
                terms, log_tau = (logits - tau * logs).log_softmax(-1), tau.to(logits.dtype).log().squeeze(-1)
            return (terms if of_logs else terms - logs).sum(-1) + (math.lgamma(count) + (count - 1) * log_tau)
        masked, absent, tau = self._masked(), logs == -math.inf, self.temperature.to(logits.dtype)
        counts, logs = (~masked).sum(-1, keepdim=True).to(logits.dtype), logs.masked_fill(absent, 0)
        terms = (logits.masked_fill(masked, -math.inf) - tau * logs).log_softmax(-1).masked_fill(masked, 0)
        scale = (counts.lgamma() + (counts - 1) * tau.log()).squeeze(-1)
        density = (terms if of_logs else terms - logs).sum(-1) + scale
        return density.masked_fill((masked != absent).any(-1), -math.inf)


class LogConcrete(_Relaxed):
    """The logarithm of a `Concrete` variable, whose samples and density stay finite at any temperature.

    Its arguments are those of `Concrete`. Divergences are the same for both, so use this one to compute them.

    Examples
    --------
    >>> law = LogConcrete(0.01, logits=torch.zeros(1000))
    >>> law.log_prob(law.rsample((2,))).isfinite()
    tensor([True, True])
    """

    support = constraints.real_vector

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._as_value(value)
        if self._validate_args:
            self._validate_sample(value)
        return self._log_density(value, of_logs=True)


class Concrete(_Relaxed):
    """The law of `gumbel_softmax(logits, tau=temperature)`: points on the simplex, with an explicit density.

    Parameters
    ----------
    temperature
        Positive. A tensor may need a gradient, and broadcasts against the logits with size 1 along the items.
    weights, logits
        Items lie along the last axis. A masked one is 0 in every sample, and the density is that of the others.
        Samples have their dtype, or float32 if that is wider.
    probs
        torch's name for the weights.

    Examples
    --------
    >>> Concrete(1.0, [1.0, 1.0, 1.0]).log_prob(torch.ones(3) / 3)  # log 2
    tensor(0.6931)
    """

    support = constraints.simplex

    def _from_keys(self, keys: Tensor) -> Tensor:
        point = keys.softmax(-1).to(self._logits.dtype)
        setattr(point, _KEYS, (_version(point), keys))
        return point

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-density. A sample keeps its logarithms, so entries that underflowed count at their true size.

        A copied or changed one has lost them, and is refused if an unmasked item is 0; `LogConcrete` has no such limit.
        """
        point, (version, keys) = self._as_value(value), getattr(value, _KEYS, (None, None))
        keys = keys if version == _version(value) else None
        if self._validate_args and keys is None:
            total, remedy = point.sum(-1), "the support is the points with no negative entry that sum to 1"
            require(point >= 0, "value", point, remedy)
            require((total - 1).abs() <= _SLACK + torch.finfo(value.dtype).eps, "the sum of value", total, remedy)
        # Below this the gradient of log may overflow, so the kept keys take over.
        least = 0.0 if keys is None else math.sqrt(torch.finfo(point.dtype).tiny)
        if _is_above(point, least):
            return self._log_density(point.log(), of_logs=False, finite=True)
        small = point <= least
        if keys is None:
            good, entries = torch.broadcast_tensors(~small | self._masked(), point)
            require(good, "value", entries, "there is no density there (if it underflowed, use LogConcrete)")
        kept = -math.inf if keys is None else keys.log_softmax(-1).to(point.dtype)
        return self._log_density(torch.where(small, kept, point.masked_fill(small, 1).log()), of_logs=False)


def _is_above(values: Tensor, bound: float) -> bool:
    """Whether all are known to be, which spares the passes that masks take."""
    return is_readable(values) and values.numel() > 0 and values.detach().min().item() > bound


def _version(tensor: Tensor) -> int | None:
    """How often it was changed in place, where torch counts that."""
    return None if torch.compiler.is_compiling() or tensor.is_inference() else tensor._version
