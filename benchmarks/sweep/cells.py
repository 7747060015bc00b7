"""One cell of the map, and how it is measured."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from timing import Call, compare, peak_bytes

RNG = np.random.default_rng(0)

Contenders = tuple[Call, dict[str, Call]]


class Cell(NamedTuple):
    """Cells of one function and case form a series over `size`, which the job's work is in proportion to."""

    function: str
    case: str
    size: int
    prepare: Callable[[], Contenders]


def cell(function: str, case: str, size: int, prepare: Callable[..., Contenders], *arguments: Any) -> Cell:
    """A cell whose contenders are `prepare(size, *arguments)`."""
    return Cell(function, case, size, partial(prepare, size, *arguments))


def powers(low: int, high: int, by: int = 1) -> list[int]:
    return [max(2, 10**power) for power in range(low, high + 1, by)]


def measure(cell: Cell) -> dict[str, Any]:
    ours, rivals = cell.prepare()
    seconds = {name: median(rounds) for name, rounds in compare({"ours": ours}, rivals, quick=True).items()}
    rival = min(rivals, key=seconds.get, default=None)
    found = {"seconds": seconds["ours"], "rival": rival, "ratio": rival and seconds[rival] / seconds["ours"]}
    return {"function": cell.function, "case": cell.case, "size": cell.size, **found, "bytes": peak_bytes(ours)}
