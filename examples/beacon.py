"""Locate a beacon by A* sampling and by a random-walk chain, and draw both. Takes the picture's path."""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy import special, stats

import gumbelmax as gm

REPORTS = np.array([[-1.2, 0.9], [0.1, 1.3], [1.3, 0.6], [1.0, -0.9], [-0.2, -1.2], [-1.3, -0.5]])
SAMPLES, STEPS = 2000, 100_000


def log_likelihood(offsets):
    return -3 * np.log1p((offsets**2).sum(-1) / 0.02**2).sum(-1)


def log_ratio(x):
    return log_likelihood(x[..., None, :] - REPORTS)


def bound(low, high):
    return log_likelihood(np.clip(REPORTS, low[:, None], high[:, None]) - REPORTS)


def log_posterior(x):
    return log_ratio(x) - (x**2).sum(-1) / 2 - np.log(2 * np.pi)


def random_walk(rng):
    point, height, chain = REPORTS[0], log_posterior(REPORTS[0]), []
    for move, allowance in zip(rng.normal(0, 0.025, (STEPS, 2)), rng.standard_exponential(STEPS), strict=True):
        if (new_height := log_posterior(point + move)) > height - allowance:
            point, height = point + move, new_height
        chain.append(point)
    return np.array(chain)


def shares(points, weights=None):
    nearest = np.linalg.norm(points[:, None] - REPORTS, axis=-1).argmin(1)
    totals = np.bincount(nearest, weights, len(REPORTS))
    return totals / totals.sum()


result = gm.astar_sample(log_ratio, bound, [stats.norm()] * 2, SAMPLES, seed=0)
ticks, spacing = np.linspace(-2, 2, 601, retstep=True)
grid = np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 2)
heights = log_posterior(grid)
true_shares, evidence = shares(grid, special.softmax(heights)), gm.log_partition(result.keys)
print(f"log Z: {evidence.value:.2f} +- {evidence.standard_error:.2f} from the keys")
print(f"log Z: {special.logsumexp(heights) + 2 * np.log(spacing):.2f} on a grid")

figure = Figure(figsize=(9, 4.7), layout="constrained")
runs = {
    f"A*, {SAMPLES:,} samples": result.samples,
    f"Random walk, {STEPS:,} steps": random_walk(np.random.default_rng(0)),
}
for axes, (title, points) in zip(figure.subplots(1, 2), runs.items(), strict=True):
    axes.contour(ticks, ticks, heights.reshape(601, 601), 14, colors="0.8", linewidths=0.6, linestyles="solid")
    axes.plot(*points.T, ".", color="tab:red", markersize=1.5)
    for (x, y), share, truth in zip(REPORTS, shares(points), true_shares, strict=True):
        axes.text(x, y + 0.17, f"{share:.0%} (true {truth:.0%})", ha="center")
    axes.set(title=title, aspect="equal", xticks=[-2, 0, 2], yticks=[-2, 0, 2])
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "beacon.png", dpi=85)
