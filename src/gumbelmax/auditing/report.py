"""`Audit`, and how it shows in a terminal and a notebook."""

from dataclasses import dataclass
from html import escape
from importlib.util import find_spec
from typing import Any

import numpy as np

from gumbelmax.draws import Floats

FAILING, DOUBTFUL = 0.001, 0.01

_CHECKS = {
    "first pick": "counts by weight, by index and by item",
    "tail": "light items drawn too seldom or too often",
    "later ranks": "each pick, given those before it",
    "dependence": "neighbouring picks, jointly",
}


def _shown(p_value: float) -> str:
    return f"{p_value:.2g}" if p_value > 1e-12 else "< 1e-12"


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The result of `audit`. Print it for the verdict and the figures.

    Attributes
    ----------
    p_value
        How often a right sampler would look at least this wrong, allowing for all the checks.
    checks
        The p-values of "first pick", "tail" and, for ordered samples, "later ranks" and "dependence". They leave out
        the impossible samples.
    samples, k, impossible
        How many samples there were, their length, and how many held a masked or repeated item.
    notes
        The first impossible samples, and signs that the input was not what the audit needs.
    chance_total_variation, chance_inclusion_error
        The means of `total_variation` and, roughly, of `inclusion_error` for a right sampler.
    probabilities, frequencies
        Each item's chance of being picked first, and the share of samples in which it was.
    inclusion_probabilities, inclusion_frequencies
        The same for being anywhere in a sample.
    """

    p_value: float
    checks: dict[str, float]
    samples: int
    k: int
    impossible: int
    notes: tuple[str, ...]
    chance_total_variation: float
    chance_inclusion_error: float
    probabilities: Floats
    frequencies: Floats
    inclusion_probabilities: Floats
    inclusion_frequencies: Floats

    @property
    def total_variation(self) -> float:
        """The share of first picks that would have to move for their frequencies to equal the law."""
        return float(np.abs(self.frequencies - self.probabilities).sum() / 2)

    @property
    def inclusion_error(self) -> float:
        """The largest gap between an item's share of the samples and its exact inclusion probability."""
        return float(np.abs(self.inclusion_frequencies - self.inclusion_probabilities).max())

    @property
    def verdict(self) -> str:
        """The p-value in words: a failure below 0.001, and a doubt below 0.01."""
        if self.impossible:
            return "Does not follow the law: some samples are impossible"
        p_value = f"p {'= ' * (self.p_value > 1e-12)}{_shown(self.p_value)}"
        if self.p_value >= DOUBTFUL:
            return f"Consistent with the law ({p_value})"
        finding = "Does not follow the law" if self.p_value < FAILING else "Doubtful: audit a fresh, larger sample"
        failed = [name for name, p in self.checks.items() if p <= max(self.p_value, FAILING)]
        return f"{finding} ({p_value}); see {', '.join(failed)}"

    def table(self) -> list[tuple[str, str, str]]:
        """The printed rows: each figure's name, value and explanation."""
        return [
            ("samples", f"{self.samples:,}", f"k = {self.k:,} of {len(self.probabilities):,} items"),
            ("total variation", f"{self.total_variation:.3g}", f"chance alone gives {self.chance_total_variation:.3g}"),
            ("inclusion error", f"{self.inclusion_error:.3g}", f"chance alone gives {self.chance_inclusion_error:.2g}"),
            ("impossible samples", f"{self.impossible:,}", "with a masked or repeated item"),
            *((f"p, {name}", _shown(p), _CHECKS[name]) for name, p in self.checks.items()),
        ]

    def __repr__(self) -> str:
        rows = (f"  {name:<18} {value:>10}   {remark}" for name, value, remark in self.table())
        return "\n".join([self.verdict, *rows, *self.notes])

    def _repr_html_(self) -> str:
        row = '<tr><th style="text-align:left">{}</th><td>{}</td><td style="text-align:left">{}</td></tr>'
        rows = "".join(row.format(*map(escape, cells)) for cells in self.table())
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<p><strong>{escape(self.verdict)}</strong></p><table>{rows}</table>{notes}"

    def plot(self) -> Any:
        """Return a Matplotlib figure of the frequencies against the law, with their errors. Needs the extra 'plot'."""
        if not find_spec("matplotlib"):
            raise ImportError("Audit.plot needs Matplotlib; install gumbelmax with its extra 'plot'")
        from gumbelmax.auditing.plotting import plot

        views = {"first pick": (self.probabilities, self.frequencies)}
        if self.k > 1:
            views[f"among the first {self.k:,}"] = self.inclusion_probabilities, self.inclusion_frequencies
        return plot(self.verdict, views, self.samples)
