"""An audit's figure."""

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gumbelmax.draws import Floats

_MOST_POINTS = 60
_EXACT, _OBSERVED = "#23283b", "#e4572e"


def plot(title: str, views: dict[str, tuple[Floats, Floats]], samples: int) -> Figure:
    """A column for each pair of exact and observed shares. Many items are pooled, in runs that grow geometrically."""
    figure, axes = pyplot.subplots(
        2, len(views), figsize=(3 + 3.5 * len(views), 5.5), sharex=True, squeeze=False, layout="constrained"
    )
    figure.suptitle(title, fontsize=11)
    for (upper, lower), (name, (exact, observed)) in zip(axes.T, views.items(), strict=True):
        order, pooled = np.argsort(-exact, kind="stable"), len(exact) > _MOST_POINTS
        edges = np.arange(len(exact) + 1)
        if pooled:
            edges = np.unique(np.geomspace(1, len(exact) + 1, _MOST_POINTS).round().astype(int)) - 1
        sizes, middles = np.diff(edges), (edges[:-1] + edges[1:] + 1) / 2
        variance, exact, observed = (
            np.add.reduceat(shares[order], edges[:-1]) for shares in (exact * (1 - exact) / samples, exact, observed)
        )
        errors = (observed - exact) / np.sqrt(np.maximum(variance, 1 / samples**2))  # at least one draw
        upper.plot(middles, exact / sizes, color=_EXACT, label="exact")
        upper.plot(middles, observed / sizes, "o", color=_OBSERVED, markersize=4, label="observed")
        upper.set(title=name, ylabel="an item's share", yscale="log" if pooled else "linear")
        upper.legend(frameon=False)
        lower.axhspan(-3, 3, color=_EXACT, alpha=0.08, linewidth=0)
        lower.plot(middles, errors, "o", color=_OBSERVED, markersize=4)
        lower.set(xlabel="items, likeliest first", ylabel="standard errors off")
        if pooled:
            lower.set_xscale("log")
        else:
            lower.xaxis.set_major_locator(MaxNLocator(integer=True))
            if len(order) <= 20:
                lower.set_xticks(middles, map(str, order))
    return figure
