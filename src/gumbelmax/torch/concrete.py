"""The law of `gumbel_softmax`, and of its logarithm (Maddison, Mnih and Teh, 2017).

torch's own `RelaxedOneHotCategorical` has other noise, no masked items, and the wrong shape for a temperature a row.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from gumbelmax.arguments.seeds import Seed, Step, require_step
from gumbelmax.torch.keys import tempered_keys
from gumbelmax.torch.tensors import as_logits, as_tau, is_readable, masks, require, require_floats, validates, widened

_LOGS = "_gumbelmax_logs"  # the attribute under which a Concrete sample keeps its logarithms


class _Relaxed(Distribution):
    arg_constraints = {"logits": constraints.real_vector, "temperature": constraints.positive}  # noqa: RUF012
    has_rsample = True

    def __init__(
        self, temperature: float | Tensor, weights: Any = None, *, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        logits, temperature = as_logits(weights, logits), as_tau(temperature, "temperature")
        if not isinstance(temperature, Tensor):
            temperature = logits.new_full((), temperature)
        require(temperature > 0, "temperature", temperature, "it must be positive (gumbel_softmax takes tau=0)")
        try:
            shape = torch.broadcast_shapes(logits.shape, temperature.shape)
        except RuntimeError:
            raise ValueError(
                f"temperature has shape {tuple(temperature.shape)}, which does not fit items of {tuple(logits.shape)}"
            ) from None
        self.logits, self.temperature = logits.expand(shape), temperature
        # The parameters are checked above, and without waiting for a device.
        super().__init__(shape[:-1], shape[-1:], validate_args=False)
        self._validate_args = validates(validate_args, self.logits)

    @property
    def probs(self) -> Tensor:
        """Each item's chance of being a sample's largest entry."""
        return self.logits.softmax(-1)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        logits = self.logits.expand(*batch_shape, -1)
        return type(self)(self.temperature, logits=logits, validate_args=self._validate_args)

    def rsample(self, sample_shape: Sequence[int] = (), *, seed: Seed = None, step: Step = None) -> Tensor:
        """Draw with gradients, from the noise that `gumbel_softmax` gives logits of the result's shape."""
        logits = self.logits.expand(*sample_shape, *self.logits.shape)
        if not logits.numel():
            return logits.clone()
        keys, _ = tempered_keys(logits, self.temperature, seed, require_step(seed, step))
        masked = masks(self.logits)
        return self._from_keys(keys if masked is None else keys.masked_fill(masked, -math.inf))

    def sample(self, sample_shape: Sequence[int] = (), *, seed: Seed = None, step: Step = None) -> Tensor:
        with torch.no_grad():
            return self.rsample(sample_shape, seed=seed, step=step)

    def _from_keys(self, keys: Tensor) -> Tensor:
        return keys.log_softmax(-1).to(self.logits.dtype)

    def _log_density(self, logs: Tensor, *, of_logs: bool) -> Tensor:
        """On the face of the simplex where masked items are 0."""
        logits, temperature = self.logits - self.logits.detach().amax(-1, keepdim=True), self.temperature
        if masks(logits) is None and masks(logs) is None:
            count, strays = logits.new_full((), logits.shape[-1]), None
            terms = (logits - temperature * logs).log_softmax(-1)
        else:
            masked, absent = logits == -math.inf, logs == -math.inf
            count, strays, logs = (~masked).sum(-1).to(logits.dtype), masked != absent, logs.masked_fill(absent, 0)
            terms = (logits - temperature * logs).log_softmax(-1).masked_fill(masked, 0)
        scale = count.lgamma() + (count - 1) * temperature.to(count.dtype).log().squeeze(-1)
        density = scale + (terms if of_logs else terms - logs).sum(-1)
        return density if strays is None else density.masked_fill(strays.any(-1), -math.inf)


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
        require_floats(value, "value")
        if self._validate_args:
            self._validate_sample(value)
        return self._log_density(widened(value), of_logs=True)


class Concrete(_Relaxed):
    """The law of `gumbel_softmax(logits, tau=temperature)`: points on the simplex, with an explicit density.

    Parameters
    ----------
    temperature
        Positive. A tensor may need a gradient, and broadcasts against the logits with size 1 along the items.
    weights, logits
        Items lie along the last axis. A masked one is 0 in every sample, and the density is that of the others.
        Samples have their dtype, or float32 if that is wider.

    Examples
    --------
    >>> Concrete(1.0, [1.0, 1.0, 1.0]).log_prob(torch.ones(3) / 3)  # log 2
    tensor(0.6931)
    """

    support = constraints.simplex

    def _from_keys(self, keys: Tensor) -> Tensor:
        point = keys.softmax(-1).to(self.logits.dtype)
        setattr(point, _LOGS, super()._from_keys(keys))
        return point

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-density. A sample keeps its logarithms, so entries that underflowed count at their true size.

        A copy of it has lost them, and is refused if an unmasked item is 0; `LogConcrete` has no such limit.
        """
        require_floats(value, "value")
        kept, point = getattr(value, _LOGS, None), widened(value)
        if self._validate_args and (kept is None or value.shape[-1:] != self.event_shape):
            self._validate_sample(value)  # not for samples: a long one's rounded sum can miss torch's tolerance
        # Below this the gradient of log may overflow, so the kept logarithms take over.
        least = 0.0 if kept is None else math.sqrt(torch.finfo(point.dtype).tiny)
        if is_readable(point) and point.numel() and point.detach().min() > least:
            return self._log_density(point.log(), of_logs=False)
        small = point <= least
        if kept is None:
            good, entries = torch.broadcast_tensors(~small | (self.logits == -math.inf), point)
            require(good, "value", entries, "there is no density there (if it underflowed, use LogConcrete)")
        logs = torch.where(small, -math.inf if kept is None else kept, point.masked_fill(small, 1).log())
        return self._log_density(logs, of_logs=False)
