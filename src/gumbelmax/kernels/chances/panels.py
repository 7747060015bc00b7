"""Chebyshev series on consecutive panels of the logit axis. Panel `p` covers places from `p` to `p + 1`."""

from gumbelmax.kernels.toolkit.compiling import FloatRows, Floats, kernel
from gumbelmax.kernels.toolkit.tracing import address

POINTS = 16


@kernel
def add_moments(places: Floats, moments: FloatRows) -> None:
    """Add each place's Chebyshev polynomials to its panel's row."""
    for index in range(len(places)):
        panel = int(places[index])
        row, x = address(moments, panel), 2 * (places[index] - panel) - 1
        value, following = 1.0, x
        for degree in range(POINTS):
            row[degree] += value
            value, following = following, 2 * x * following - value


@kernel
def evaluate(places: Floats, series: FloatRows, out: Floats) -> None:
    for index in range(len(places)):
        panel = int(places[index])
        row, x = address(series, panel), 2 * (places[index] - panel) - 1
        total, value, following = 0.0, 1.0, x
        for degree in range(POINTS):
            total += row[degree] * value
            value, following = following, 2 * x * following - value
        out[index] = total
