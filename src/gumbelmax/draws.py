"""`Draws`, the record of a race, and the arithmetic that turns exact keys into it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.containers import is_tensor, library_of, to_numpy
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.values import Law

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Draws:
    """A sample without replacement, in draw order. Fields are float64 tensors if the input was a tensor.

    Neither `log_probs` nor `estimation_weights` is a propensity. For an item's chance of being among the first k, use
    `inclusion_probabilities`.

    Attributes
    ----------
    items
        What was drawn.
    keys
        `logit / temperature + noise`, not normalised, in falling order. At temperature 0, the logits.
    log_probs
        Each item's log-probability of being drawn first.
    threshold
        The best key left out, for each row; -inf if nothing was.

    Examples
    --------
    >>> import gumbelmax as gm
    >>> amounts = np.arange(1.0, 1001.0)
    >>> draws = gm.race(amounts, k=200, seed=0)
    >>> total = (draws.estimation_weights * amounts[draws.items]).sum()
    >>> bool(abs(total / amounts.sum() - 1) < 0.2)
    True
    """

    items: Any
    keys: Any
    log_probs: Any
    threshold: Any
    _log_inclusion: Any = field(repr=False)  # log P(key > threshold); NaN where there is no such chance
    _axis: int = field(default=0, repr=False)
    _may_be_frozen: bool = field(default=True, repr=False)  # whether the temperature may have been 0

    @property
    def clocks(self) -> Any:
        """When each item rang: `exp(-keys)`, an Exp(1) variable over its weight."""
        return _exp(-self.keys)

    @property
    def estimation_weights(self) -> Any:
        """`1 / P(key > threshold)`: `sum(estimation_weights * x)` is unbiased for the total of x over unmasked items.

        Raises ValueError if items were left out and k is below 2, where the variance is infinite, or the
        temperature is 0.
        """
        self._require_estimable()
        return _exp(-self._log_inclusion)

    def estimate(self, values: Any, normalize: bool = False) -> Any:
        """Estimate the mean of a quantity under the distribution, from its value for each drawn item.

        `values` has the shape of `keys`, and may have further axes after it. The estimate is unbiased;
        `normalize=True` divides by the estimate for the constant 1, which is biased but steadier.
        Raises as `estimation_weights` does.
        """
        self._require_estimable()
        shares = _exp(self.log_probs - self._log_inclusion)
        if is_tensor(values):  # stay in torch, so that gradients flow
            shares = sys.modules["torch"].as_tensor(shares, device=values.device)
        else:
            values = to_numpy(values)
            if values.dtype.kind not in "biufc":
                raise TypeError(f"values has dtype {values.dtype}; it must hold numbers")
            if is_tensor(shares):
                values = library_of(self.keys).tensor(values.copy(), device=shares.device)
        if tuple(values.shape[: shares.ndim]) != tuple(shares.shape):
            raise ValueError(
                f"values has shape {tuple(values.shape)}; give one value for each drawn item: {tuple(shares.shape)}"
            )
        shares = shares.reshape(*shares.shape, *[1] * (values.ndim - shares.ndim))
        total = (shares * values).sum(self._axis)
        return total / shares.sum(self._axis) if normalize else total

    def _require_estimable(self) -> None:
        if self.keys.shape[self._axis] >= 2 and not self._may_be_frozen:
            return  # without a look at the values, which would wait for a card
        left_out = bool((self.threshold > -np.inf).any())
        require_estimable(
            self.keys.shape[self._axis], left_out, bool(library_of(self.keys).isnan(self._log_inclusion).any())
        )


def _exp(exponents: Any) -> Any:
    if is_tensor(exponents):
        return exponents.exp()
    with np.errstate(over="ignore", under="ignore"):
        return np.exp(exponents)


def require_estimable(k: int, left_out: bool, frozen: bool) -> None:
    """Refuse estimates from a sample that left items out, if k is too small or the temperature was 0."""
    if left_out and k < 2:
        raise ValueError(f"k is {k}, and estimates from fewer than 2 draws have infinite variance; raise k")
    if left_out and frozen:
        raise ValueError("at temperature 0 the items left out had no chance, so nothing can be estimated")


class Total(NamedTuple):
    """A total tempered weight, `exp(top / temperature) * relative`, in parts that cannot overflow."""

    top: Floats
    relative: Floats

    @classmethod
    def of_nothing(cls, rows: int) -> Self:
        return cls(np.full(rows, LOWEST_KEY), np.zeros(rows))

    @classmethod
    @np.errstate(over="ignore", under="ignore")
    def combined(cls, totals: Sequence[Self], temperature: float) -> Self:
        if len(totals) == 1 or not temperature:
            return totals[0]
        parts = np.array(totals)
        top = np.maximum.reduce(tops := parts[:, 0])
        return cls(top, np.add.reduce(parts[:, 1] * np.exp((tops - top) / temperature)))


class Summary(NamedTuple):
    keys: Floats
    log_probs: Floats
    threshold: Floats
    log_inclusion: Floats


@np.errstate(all="ignore")
def log_inclusion(logits: Floats, threshold: Floats, temperature: float) -> Floats:
    """log P(key > threshold), for a threshold given as its rounded key and the error. Takes tensors too."""
    rounded, error, library = threshold[0], threshold[1], library_of(logits)
    if not temperature:
        return library.where(rounded > -np.inf, np.nan, library.zeros_like(logits))
    # Subtracting in this order keeps the noise beside a huge logit.
    margin = library.where(rounded > -np.inf, (logits - rounded - error) / temperature, np.inf)
    return library.log(-library.expm1(-library.exp(margin)))


@np.errstate(all="ignore")
def summarise(keys: Floats, total: Total, law: Law) -> Summary:
    """Describe each row's first k from the `exact_keys` `[3, rows, k + 1]` of its first k + 1 (-inf if absent)."""
    shown, logits, temperature, library = keys[0], keys[2, :, :-1], law.temperature, library_of(keys)
    if temperature:
        if temperature != 1:
            shown = library.where(shown > -np.inf, (shown / temperature).clip(LOWEST_KEY, -LOWEST_KEY), -np.inf)
        log_probs = ((logits - total.top[:, None]) / temperature - library.log(total.relative)[:, None]).clip(max=0)
    else:
        if not law.is_logits:  # kernels rank weights themselves here, not their logarithms
            shown = library.log(shown.clip(min=0))
        log_probs = library.full_like(logits, -np.inf)
        log_probs[:, :1] = 0
    own_keys, threshold = library.asarray(shown[:, :-1], copy=True), library.asarray(shown[:, -1], copy=True)
    return Summary(own_keys, log_probs, threshold, log_inclusion(logits, keys[:, :, -1:], temperature))
