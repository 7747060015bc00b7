"""Figures as plain dictionaries, because Plotly's own classes are slow to check."""

from collections.abc import Sequence
from html import escape
from typing import Any
from unicodedata import east_asian_width

import numpy as np

from gumbelmax.draws import Draws, Floats
from gumbelmax.lab.experiments import SIMPLEX_LAW, Maxima
from gumbelmax.lab.settings import MAX_ITEMS, Settings

Figure = dict[str, Any]

_INK, _MUTED, _FAINT, _GRID, _ACCENT, _WARM = "#1d2236", "#636b83", "#c9cede", "#eceef5", "#4f5bd5", "#f0924a"
_PALETTE = [_ACCENT, "#ee6352", "#17a398", "#f2a93b", "#a55eea", "#3fa7e6"]
_PALETTE += [f"hsl({(95 + 138 * turn) % 360}, 48%, {58 - turn}%)" for turn in range(MAX_ITEMS - len(_PALETTE))]
_MARKER = {"symbol": "diamond", "size": 9, "color": _INK, "line": {"color": "white", "width": 1.5}}
_MARGIN = {"l": 44, "r": 8, "t": 8, "b": 28}
_WIDEST_TICK = 84  # pixels; wider ones would crowd out the chart
_NARROWEST = 280  # pixels across a chart on a phone
_ENOUGH_WINS = 200  # fewer make a histogram that is all noise
_MOST_HISTOGRAMS = 8
_CORNERS = np.array([[0.5, 0.75**0.5], [0, 0], [1, 0]])


def _text(labels: Sequence[str]) -> list[str]:
    """Plotly reads tags and entities in any text, and fields in templates."""
    return [escape(label, quote=False).replace("%", "&#37;").replace("$", "&#36;") for label in labels]


def _width(label: str) -> int:
    """Roughly, in pixels. Plotly can fit margins to labels, but that doubles its time."""
    return sum(12 if east_asian_width(letter) in "WF" or letter in "MWmw" else 7 for letter in label)


def _shortened(label: str) -> str:
    """For an axis. Hovering shows the whole label."""
    return label if _width(label) <= _WIDEST_TICK else _shortened(label.removesuffix("…")[:-1] + "…")


def _figure(traces: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any], **layout: Any) -> Figure:
    axis = {"fixedrange": True, "zeroline": False, "gridcolor": _GRID, "linecolor": _FAINT}
    axis["ticklabeloverflow"] = "allow"  # otherwise Plotly measures every label
    base = {
        "font": {"family": "Inter, system-ui, sans-serif", "size": 12, "color": _MUTED},
        "margin": _MARGIN,
        "showlegend": False,  # the page's own legends wrap better, and cost no second layout
        "hoverlabel": {"bgcolor": "white", "bordercolor": _FAINT, "font": {"color": _INK}, "namelength": -1},
        "xaxis": axis | x,
        "yaxis": axis | y,
    }
    return {"data": traces, "layout": base | layout}


def _item_axis(labels: Sequence[str]) -> dict[str, Any]:
    """Items go by position, since two may share a label."""
    return {
        "tickvals": [*range(len(labels))],
        "ticktext": _text(labels),
        "showgrid": False,
        "tickfont": {"color": _INK},
    }


def _shares(labels: Sequence[str], bars: dict[str, tuple[Floats, Any]], marks: dict[str, Floats]) -> Figure:
    """Bars for each item, and diamonds over the first of them."""
    shared = {"hovertext": _text(labels), "hovertemplate": "%{hovertext}: %{y:.3%}"}
    width, places = 0.72 / len(bars), np.arange(len(labels))
    first = places - 0.36 + width / 2
    traces = [
        {"type": "bar", "name": name, "x": (first + at * width).tolist(), "y": shares.tolist(), "width": width}
        | {"marker": {"color": colour, "cornerradius": 3}, "textposition": "none"}
        for at, (name, (shares, colour)) in enumerate(bars.items())
    ]
    traces += [
        {"name": name, "x": first.tolist(), "y": shares.tolist(), "mode": "markers", "marker": _MARKER}
        | {"cliponaxis": False}
        for name, shares in marks.items()
    ]
    ticks = [*map(_shortened, labels)]
    longest = max(map(_width, ticks))
    upright = longest * len(labels) > _NARROWEST
    x = _item_axis(ticks) | {"range": [-0.55, len(labels) - 0.45], "tickangle": -90 * upright}
    margin = _MARGIN | {"b": longest + 12} if upright else _MARGIN
    top = max(shares.max() for shares in (*marks.values(), *(shares for shares, _ in bars.values())))
    y = {"tickformat": "~%", "range": [0, 1.06 * top], "nticks": 7}
    return _figure([trace | shared for trace in traces], x, y, barmode="overlay", margin=margin)


def law(labels: Sequence[str], exact: Floats, frequencies: Floats) -> Figure:
    return _shares(labels, {"exact": (exact, _PALETTE[: len(labels)])}, {"simulated": frequencies})


def inclusion(labels: Sequence[str], exact: Floats, simulated: Floats, with_replacement: Floats) -> Figure:
    bars = {"exact": (exact, _ACCENT), "with replacement": (with_replacement, _FAINT)}
    return _shares(labels, bars, {"simulated": simulated})


def truncation(labels: Sequence[str], gumbel: Floats, truncated: Floats) -> Figure:
    return _shares(labels, {"Gumbel-top-k": (gumbel, _ACCENT), "truncated": (truncated, _WARM)}, {})


def maximum(labels: Sequence[str], maxima: Maxima) -> Figure:
    leading = np.sort(maxima.wins)[-_MOST_HISTOGRAMS:]
    enough = np.clip(_ENOUGH_WINS, leading[0], leading[-1])
    traces: list[dict[str, Any]] = [
        {"name": label, "x": maxima.centres.tolist(), "y": density.tolist(), "mode": "lines"}
        | {"line": {"shape": "hvh", "color": colour, "width": 1.5}, "hovertemplate": f"%{{y:.3f}} in {wins:,} wins"}
        for label, density, wins, colour in zip(_text(labels), maxima.densities, maxima.wins, _PALETTE, strict=False)
        if wins >= enough
    ]
    curve = {"x": maxima.grid.tolist(), "y": maxima.exact_density.tolist(), "line": {"color": _INK, "width": 2}}
    traces.append(curve | {"name": "Gumbel(log S)", "mode": "lines", "hovertemplate": "%{y:.3f}"})
    return _figure(traces, {"showgrid": False, "showline": True}, {"rangemode": "tozero", "nticks": 6})


def _lanes(settings: Settings, race: Draws, starts: Floats, ends: Floats, x: dict[str, Any], rings: bool) -> Figure:
    """A lane for each item, the winner on top: a line from its start to its end, faded if it is not drawn."""
    labels, ranks = [settings.labels[item] for item in race.items], np.arange(len(ends))
    colours, opacity = [_PALETTE[item] for item in race.items], np.where(ranks < settings.k, 1, 0.4).tolist()
    shared = {"y": ranks.tolist(), "hovertext": _text(labels), "cliponaxis": False}
    lines = {
        "type": "bar",
        "orientation": "h",
        "base": starts.tolist(),
        "x": (ends - starts).tolist(),
        "width": 0.012 * min(len(ends), 8),
    }
    dots = {
        "mode": "markers+text",
        "x": ends.tolist(),
        "text": [format(end, ".2f" if rings else ".3g") for end in ends],
    }
    dots["textposition"] = ["middle right" if ahead else "middle left" for ahead in ends >= starts]
    traces = [
        lines | {"marker": {"color": colours, "opacity": opacity}, "hoverinfo": "skip", "textposition": "none"},
        dots | {"marker": {"color": colours, "opacity": opacity, "size": 13, "line": {"width": 0}}},
    ]
    if rings:
        ring = {"color": "white", "size": 8, "opacity": 1, "line": {"color": colours, "width": 2}}
        traces.insert(1, {"mode": "markers", "x": starts.tolist(), "marker": ring})
    band = {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": -0.5, "y1": settings.k - 0.5, "layer": "below"}
    names = [f"{rank + 1}. " * (rank < settings.k) + _shortened(label) for rank, label in enumerate(labels)]
    return _figure(
        [{"hovertemplate": "%{hovertext}: %{x:.4g}<extra></extra>"} | trace | shared for trace in traces],
        x | {"nticks": 6, "tickangle": 0},
        _item_axis(names) | {"range": [len(ends) - 0.5, -0.5], "ticklabelstandoff": 9},
        margin=_MARGIN | {"l": 20 + max(map(_width, names))},
        shapes=[band | {"fillcolor": "rgba(79,91,213,0.08)", "line": {"width": 0}}],
    )


def keys(settings: Settings, race: Draws) -> Figure:
    logits = np.take(settings.logits, race.items)
    low, high = min(logits.min(), race.keys[-1]), max(logits.max(), race.keys[0])
    span = [low - (high - low) / 5, high + (high - low) / 5]
    return _lanes(settings, race, logits, race.keys, {"range": span}, rings=True)


def clocks(settings: Settings, race: Draws) -> Figure:
    times = race.clocks
    if race.keys[0] - race.keys[-1] < np.log(1e4):
        return _lanes(settings, race, 0 * times, times, {"range": [0, 1.25 * times[-1]]}, rings=False)
    low, high = np.log10(times[[0, -1]])
    axis = {"type": "log", "range": [low - 1, min(high + (high - low) / 3, 300)], "exponentformat": "power"}
    return _lanes(settings, race, np.full_like(times, times[0] / 10), times, axis, rings=False)


def simplex(draws: Floats) -> Figure:
    outline, points = _CORNERS[[0, 1, 2, 0]].T.tolist(), (draws @ _CORNERS).T.tolist()
    colours = [_PALETTE[winner] for winner in draws.argmax(1)]
    names = [f"p = {chance}" for chance in SIMPLEX_LAW]
    traces: list[dict[str, Any]] = [
        {"x": outline[0], "y": outline[1], "mode": "lines", "line": {"color": _FAINT}, "hoverinfo": "skip"},
        {"x": points[0], "y": points[1], "mode": "markers", "marker": {"color": colours, "size": 6, "opacity": 0.6}}
        | {"hovertext": [", ".join(f"{share:.2f}" for share in draw) for draw in draws], "hoverinfo": "text"},
        {"x": [0.5, 0.04, 0.96], "y": [0.92, -0.06, -0.06], "mode": "text", "text": names, "hoverinfo": "skip"}
        | {"textfont": {"color": _PALETTE[:3], "size": 13, "weight": 600}},
    ]
    x, y = {"visible": False, "range": [-0.07, 1.07]}, {"visible": False, "range": [-0.11, 0.97], "scaleanchor": "x"}
    return _figure(traces, x, y, margin=dict.fromkeys("lrtb", 0))
