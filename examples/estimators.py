"""Plot each gradient estimator's bias and variance against the temperature.

The loss is a small random network of one choice among ten, so the exact gradient is a sum of ten terms. Every estimate
evaluates the loss four times.
"""

import argparse

import torch
from matplotlib.figure import Figure

import gumbelmax as gm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", default="estimators.png")
parser.add_argument("--repeats", type=int, default=200_000)
arguments = parser.parse_args()

CLASSES, DRAWS, TAUS = 10, 4, torch.logspace(-1.5, 1, 11).tolist()
torch.manual_seed(0)
LOGITS, LAYER, TARGET = torch.randn(CLASSES), torch.randn(CLASSES, 5), torch.randn(5)


def loss(choices: torch.Tensor) -> torch.Tensor:
    return ((choices @ LAYER).tanh() - TARGET).square().sum(-1)


def relaxed(logits: torch.Tensor, tau: float, hard: bool) -> torch.Tensor:
    return loss(gm.torch.gumbel_softmax(logits.expand(DRAWS, -1, -1), tau, hard)).mean(0).sum()


def scored(logits: torch.Tensor, replace: bool) -> torch.Tensor:
    drawn = gm.sample(logits=logits.detach(), k=DRAWS, replace=replace)
    losses, log_probs = loss(torch.eye(CLASSES))[drawn], logits.log_softmax(-1).gather(-1, drawn)
    return gm.torch.score_function_loss(losses, log_probs, replace=replace, reduction="sum")


def errors(estimator, *options) -> tuple[float, float]:
    """The length of the bias and the total variance, in units of the exact gradient's length."""
    logits = LOGITS.repeat(arguments.repeats, 1).requires_grad_()
    (estimates,) = torch.autograd.grad(estimator(logits, *options), logits)
    exact = torch.func.grad(lambda logits: logits.softmax(0) @ loss(torch.eye(CLASSES)))(LOGITS)
    return float((estimates.mean(0) - exact).norm() / exact.norm()), float(estimates.var(0).sum() / exact.norm() ** 2)


curves = {
    "soft": [errors(relaxed, tau, False) for tau in TAUS],
    "straight-through": [errors(relaxed, tau, True) for tau in TAUS],
    "score function, leave-one-out": [errors(scored, True)] * len(TAUS),
    "score function, unordered set": [errors(scored, False)] * len(TAUS),
}
figure = Figure(figsize=(9, 3.6), layout="constrained")
bias, variance = figure.subplots(1, 2)
for (name, points), style in zip(curves.items(), ("o-", "s-", "--", ":"), strict=True):
    for axes, values in zip((bias, variance), zip(*points, strict=True), strict=True):
        axes.plot(TAUS, values, style, label=name, markersize=4, linewidth=2)
bias.set(xscale="log", xlabel="tau", title="Bias, relative to the exact gradient")
variance.set(xscale="log", yscale="log", xlabel="tau", title="Variance, relative to its square")
figure.legend(*bias.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
figure.savefig(arguments.picture, dpi=90)
