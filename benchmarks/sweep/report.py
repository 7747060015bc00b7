"""The map as a chart and as tables, from stored results."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm
from timing import duration

Row = dict[str, Any]

SMALL = 100e-6  # seconds; below this a call is mostly its fixed cost
_GROWTH_FROM = 1e-3  # seconds; shorter calls say little about growth


def by_function(rows: list[Row]) -> dict[str, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["function"]].append(row)
    return grouped


def growth(rows: list[Row], field: str, least: float) -> float | None:
    """The most that a tenfold size multiplies this field by, at the top of any series."""
    series = defaultdict(list)
    for row in rows:
        series[row["case"]].append(row)
    tops = [list(pairwise(cells))[-1] for cells in series.values() if len(cells) > 1]
    steps = [(a, b) for a, b in tops if b["size"] == 10 * a["size"] and b[field] > least]
    return max((b[field] / a[field] for a, b in steps), default=None)


def table(rows: list[Row]) -> Iterator[str]:
    yield "| function | cells | median | lost | worst above 0.1 ms | shortest call | time; memory at 10x |"
    yield "|---" * 7 + "|"
    for function, own in by_function(rows).items():
        raced = [row for row in own if row["rival"]]
        worst = min((row for row in raced if row["seconds"] > SMALL), key=lambda row: row["ratio"], default=None)
        factors = growth(own, "seconds", _GROWTH_FROM), growth(own, "bytes", 2**20)
        cells = (
            function,
            len(own),
            f"{median(row['ratio'] for row in raced):.1f}x" if raced else "no rival",
            sum(row["ratio"] < 1 for row in raced),
            f"{worst['ratio']:.2f}x {worst['rival']}: {worst['case']}, {worst['size']:,}" if worst else "",
            duration(min(row["seconds"] for row in own)),
            "; ".join(f"{factor:.0f}x" if factor else "-" for factor in factors),
        )
        yield f"| {' | '.join(map(str, cells))} |"


def chart(rows: list[Row], path: Path) -> None:
    grouped = by_function([row for row in rows if row["rival"]])
    figure, axes = plt.subplots(figsize=(9, 1.2 + 0.27 * len(grouped)), layout="constrained")
    jitter, colours = np.random.default_rng(0), {"cmap": "viridis_r", "norm": LogNorm(1e-6, 1)}
    for height, own in enumerate(grouped.values()):
        heights = height + jitter.uniform(-0.25, 0.25, len(own))
        dots = axes.scatter([row["ratio"] for row in own], heights, 14, [row["seconds"] for row in own], **colours)
    low, high = 0.01, 1000
    axes.axvspan(low, 1, color="#fbe9e7", zorder=0)
    axes.set(xscale="log", xlim=(low, high), ylim=(len(grouped) - 0.4, -0.6))
    axes.set_xlabel("the fastest rival's time over ours (left of 1x is a loss)")
    axes.set_xticks(ticks := [0.1, 1, 2, 10, 100, 1000], [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(grouped)), grouped)
    axes.grid(color="#dddddd")
    axes.set_axisbelow(True)
    figure.colorbar(dots, label="our time, in seconds", shrink=0.5)
    figure.savefig(path, dpi=100)
