"""Estimates, their intervals, and reasons to distrust them."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from gumbelmax.draws import Floats
from gumbelmax.policy import sums as columns
from gumbelmax.policy.sums import ByUser, Moments, Spread, Sums, columns_of

ASSUMPTIONS = {
    "slate": "nothing about how users behave",
    "prefix": "a rank's reward does not depend on the items below it (as when clicks cascade)",
    "item_rank": "a rank's reward depends only on the item there (biased when clicks cascade)",
    "exposure": "a reward is the item's own appeal times the rank's weight (biased when clicks cascade)",
}

# Below these, simulated intervals cover clearly less often than they claim.
_ENOUGH_SAMPLES, _ENOUGH_UNITS, _ENOUGH_REWARDS = 100, 30, 20
_SURPRISE = 3.5  # standard errors


@dataclass(frozen=True)
class Estimate:
    """The target policy's mean reward for a request, by one estimator.

    Attributes
    ----------
    value, standard_error, interval
        The estimate, and the interval at the report's confidence.
    lift, lift_standard_error, lift_interval
        The same for `value` less the logged mean reward, paired on the same requests.
    effective_sample_size
        `sum(weights) ** 2 / sum(weights ** 2)`, for the rank where that falls furthest short.
    largest_weight, mean_weight
        Before any cap. The mean is scaled so that its expected value is 1.
    assumes
        What must hold for the estimator to be unbiased.
    warnings
        Reasons not to trust the interval.
    """

    value: float
    standard_error: float
    interval: tuple[float, float]
    lift: float
    lift_standard_error: float
    lift_interval: tuple[float, float]
    effective_sample_size: float
    largest_weight: float
    mean_weight: float
    assumes: str
    warnings: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class PolicyReport:
    """The result of `evaluate_policy`. Print it for the estimators side by side.

    Attributes
    ----------
    estimates
        An `Estimate` under "slate", "prefix", "item_rank" and, given rank weights, "exposure".
    logged_value
        The mean reward of a logged request.
    requests, units
        How many requests there were, and how many independent units: users, or else requests.
    unsupported_mass
        The share of the target's slots that go to items which the logger could never show.
    """

    estimates: dict[str, Estimate]
    logged_value: float
    requests: int
    units: int
    unsupported_mass: float
    confidence: float
    normalize: bool
    cap: float | None

    @property
    def warnings(self) -> list[str]:
        """Every estimator's warnings, each once, after the names of those it concerns."""
        concerned: dict[str, list[str]] = {}
        for name, estimate in self.estimates.items():
            for warning in estimate.warnings:
                concerned.setdefault(warning, []).append(name)
        return [f"{', '.join(names)}: {warning}" for warning, names in concerned.items()]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON. An unbounded error or interval end is None."""

        def plain(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: plain(member) for name, member in value.items()}
            if isinstance(value, tuple):
                return [*map(plain, value)]
            return None if isinstance(value, float) and not math.isfinite(value) else value

        return plain(asdict(self)) | {"warnings": self.warnings}

    def __repr__(self) -> str:
        level = f"{100 * self.confidence:g}% interval"
        rows = {
            "value": "{0.value:.4g}",
            "standard error": "{0.standard_error:.2g}",
            level: "{0.interval[0]:.4g} to {0.interval[1]:.4g}",
            "lift over the log": "{0.lift:+.3g}",
            f"its {level}": "{0.lift_interval[0]:+.3g} to {0.lift_interval[1]:+.3g}",
            "effective sample size": "{0.effective_sample_size:,.0f}",
            "largest weight": "{0.largest_weight:.3g}",
            "mean weight (expect 1)": "{0.mean_weight:.3f}",
        }
        table = [
            ["", *self.estimates],
            *([name, *map(form.format, self.estimates.values())] for name, form in rows.items()),
        ]
        table.append(
            ["interval trusted", *("NO" if e.warnings else "if it assumes right" for e in self.estimates.values())]
        )
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        heading = f"{self.requests:,} requests" + f" from {self.units:,} users" * (self.units != self.requests)
        heading += f", logged reward {self.logged_value:.4g} a request" + ", self-normalised" * self.normalize
        heading += f", weights capped at {self.cap:g}" if self.cap else ""
        notes = [f"{name} assumes {estimate.assumes}." for name, estimate in self.estimates.items()]
        notes.append(
            f"{100 * self.unsupported_mass:.3g}% of the target's slots go to items the logger could never show."
        )
        notes += [f"WARNING {warning}." for warning in self.warnings]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
        return "\n".join([heading, "", *lines, "", *(textwrap.fill(n, 110, subsequent_indent="  ") for n in notes)])


def _standard_error(moments: Moments, gradient: Floats) -> float:
    """By the delta method. Estimates do not change with the scale of the sums, so the residuals need no centring."""
    if moments.units < 2:
        return math.inf
    return float(np.linalg.norm(moments.root @ gradient)) * math.sqrt(moments.units / (moments.units - 1))


def _per_request(totals: Floats, total: float, gradient: Floats) -> tuple[float, Floats]:
    requests = totals[columns.REQUESTS]
    gradient[columns.REQUESTS] -= total / requests
    return float(total / requests), gradient / requests


def _value(name: str, totals: Floats, normalize: bool) -> tuple[float, Floats]:
    """The estimate, and its gradient in the totals."""
    reward, weight, expected = (
        columns_of(name, f, len(totals)) for f in (columns.REWARD, columns.WEIGHT, columns.EXPECTED)
    )
    gradient = np.zeros_like(totals)
    if not normalize:
        gradient[reward] = 1
        return _per_request(totals, float(totals[reward].sum()), gradient)
    weights = np.where(totals[weight] > 0, totals[weight], np.inf)
    means, scales = totals[reward] / weights, totals[expected] / weights
    gradient[reward], gradient[weight], gradient[expected] = scales, -means * scales, means
    return _per_request(totals, float(means @ totals[expected]), gradient)


def _mean_weight(name: str, moments: Moments) -> tuple[float, float]:
    totals, gradient = moments.totals, np.zeros_like(moments.totals)
    raw, expected = (columns_of(name, field, len(totals)) for field in (columns.RAW_WEIGHT, columns.EXPECTED))
    if not totals[expected].sum():
        return 1.0, 0.0
    mean = totals[raw].sum() / totals[expected].sum()
    gradient[raw], gradient[expected] = 1, -mean
    return float(mean), _standard_error(moments, gradient / totals[expected].sum())


def _effective_size(spread: Spread, requests: int) -> float:
    weights, squares, _, counted = spread.sums
    sizes = np.divide(weights**2, squares, out=np.zeros_like(weights), where=squares > 0)
    # A rank that few slates reach matters little, so ranks are compared by the share of their requests that count.
    return float((sizes / np.maximum(counted, 1))[counted > 0].min(initial=1) * requests)


def _effective_rewards(spread: Spread) -> float:
    """The number of equally weighted rewards whose total is as skewed: rewards * E[w^2]^3 / E[w^3]^2.

    Under the target, w and w^2 have those means. The heaviest weights are left out as long as missing all of them
    would shift the estimate by only a fifth of its error.
    """
    counts = spread.octaves[0]
    heavier = counts[::-1].cumsum()[::-1]
    count, second, third = spread.octaves[:, heavier >= counts.sum() * 0.2 / math.sqrt(max(1, spread.rewarded))].sum(1)
    return float(spread.rewarded * min(1, second**3 / (count * third**2))) if third else 0.0


def _doubts(
    spread: Spread, size: float, mean: float, mean_error: float, units: float, unsupported: float
) -> Iterator[str]:
    if unsupported > 1e-6:
        yield "the target shows items that the logger never could, and the log says nothing of what they would earn"
    if units < _ENOUGH_UNITS:
        yield f"in effect there are {units:.0f} independent requests or users, too few for an interval"
    elif size < _ENOUGH_SAMPLES:
        yield f"the effective sample size is below {_ENOUGH_SAMPLES}, so the interval cannot be trusted"
    elif _effective_rewards(spread) < _ENOUGH_REWARDS:
        yield "the log has too few rewards where the weights are large, so the interval cannot be trusted"
    if abs(mean - 1) > _SURPRISE * mean_error + 1e-6:
        yield (
            "the mean weight is far from 1: the log has missed slates that the target likes, or the logging logits are"
            " not those that drew the slates"
        )
    if spread.sums[2].any():
        yield "some weights were capped, and the interval does not allow for the bias that this brings"


def make_report(sums: Sums, normalize: bool, cap: float | None, confidence: float) -> PolicyReport:
    moments = sums.units.moments() if isinstance(sums.units, ByUser) else sums.units
    totals, requests = moments.totals, round(moments.totals[columns.REQUESTS])
    logged, logged_gradient = _per_request(totals, float(totals[columns.LOGGED]), np.eye(len(totals))[columns.LOGGED])
    units = requests**2 / float(np.square(moments.root[:, columns.REQUESTS]).sum())  # fewer if some users dominate
    reach, estimates = float(stdtrit(max(1, units - 1), (1 + confidence) / 2)), {}

    def with_errors(value: float, gradient: Floats) -> tuple[float, float, tuple[float, float]]:
        error = _standard_error(moments, gradient)
        return value, error, (value - reach * error, value + reach * error)

    for name, spread in sums.spreads.items():
        (value, gradient), (mean, mean_error) = _value(name, totals, normalize), _mean_weight(name, moments)
        size = _effective_size(spread, requests)
        estimates[name] = Estimate(
            *with_errors(value, gradient),
            *with_errors(
                0.0 if math.isclose(value, logged, rel_tol=1e-12) else value - logged, gradient - logged_gradient
            ),
            size,
            spread.largest,
            mean,
            ASSUMPTIONS[name],
            tuple(_doubts(spread, size, mean, mean_error, units + 1e-6, sums.missed / requests)),
        )
    return PolicyReport(estimates, logged, requests, moments.units, sums.missed / requests, confidence, normalize, cap)
