"""Denoise a binary image by perturb-and-MAP, and draw each pixel's uncertainty. Takes the picture's path."""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import gumbelmax as gm

y, x = np.ogrid[-1:1:96j, -1:1:96j]
truth = (abs(np.hypot(x, y) - 0.7) < 0.14) | ((abs(x) < 0.3) & (abs(y) < 0.3)) | (abs(x - y) < 0.04)
noisy = truth ^ (np.random.default_rng(0).random(truth.shape) < 0.15)
unaries = np.log(np.where(noisy[..., None] == [False, True], 0.85, 0.15))
states = gm.perturb_and_map(unaries, gm.CutSolver.grid(truth.shape, 1.2), 200, seed=0).states
share = states.mean(0)
print(f"wrong pixels: {np.mean(noisy != truth):.1%} before, {np.mean((share > 0.5) != truth):.1%} after")

figure = Figure(figsize=(11, 2.4), layout="constrained")
panels = {"True image": truth, "Noisy": noisy, "One state": states[0], "Mean of 200": share}
panels["Uncertainty, bits"] = stats.entropy([share, 1 - share], base=2)
for axes, (title, image) in zip(figure.subplots(1, 5), panels.items(), strict=True):
    shown = axes.imshow(image, "magma" if title.endswith("bits") else "gray_r", vmin=0, vmax=1, interpolation="nearest")
    axes.set(title=title, xticks=[], yticks=[])
figure.colorbar(shown, shrink=0.85)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "denoising.png", dpi=85)
