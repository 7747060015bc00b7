"""A summary of the weights read, which shows up a stray total row or a wrong column."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.draws import Total
from gumbelmax.sampling.race import total_weight


@dataclass(frozen=True)
class Tally:
    rows: int = 0
    skipped: int = 0
    total: Total = Total.of_nothing(1)  # noqa: RUF009
    heaviest_logit: float = -math.inf
    heaviest_place: str = ""

    @classmethod
    def of(cls, values: NDArray[Any], is_logits: bool, skipped: int, locate: Callable[[int], str]) -> "Tally":
        if not len(values):
            return cls()
        heaviest = int(values.argmax())
        top = float(values[heaviest])
        logit = top if is_logits else math.log(top) if top else -math.inf
        total = total_weight(Distribution.of(values, is_logits))
        return cls(len(values), skipped, total, logit, locate(heaviest))

    def __add__(self, other: "Tally") -> "Tally":
        heavier = max(self, other, key=lambda tally: tally.heaviest_logit)
        total = Total.combined((self.total, other.total), 1.0)
        return Tally(
            self.rows + other.rows, self.skipped + other.skipped, total, heavier.heaviest_logit, heavier.heaviest_place
        )

    @property
    def log_total(self) -> float:
        return float(self.total.top[0] + math.log(self.total.relative[0])) if self.total.relative[0] else -math.inf

    @property
    def heaviest_share(self) -> float:
        return math.exp(self.heaviest_logit - self.total.top[0]) / float(self.total.relative[0])
