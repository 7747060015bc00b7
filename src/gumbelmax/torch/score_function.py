"""Unbiased gradients of an expected loss, from the losses and log-probabilities of a few draws."""

import math
from typing import Literal

import torch
from torch import Tensor

from gumbelmax.torch.tensors import as_dim, is_readable, require, require_floats, widened

_CACHED, _AT_ONCE = 2**17, 2**24  # float64 terms of the integral, on the CPU and elsewhere


def score_function_loss(
    losses: Tensor,
    log_probs: Tensor,
    *,
    replace: bool,
    dim: int = -1,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Tensor:
    """Return an unbiased estimate of the expected loss, whose gradient is unbiased too.

    The loss need not be differentiable. Where it is, its own gradient is included.

    Parameters
    ----------
    losses
        The loss of each draw. The draws from one distribution lie along `dim`; with two or more, each is judged
        against the others, which cuts the variance.
    log_probs
        Of the same shape: the normalised log-probability of each draw, with its gradient. Without replacement it is
        that of being drawn first, and -inf marks padding.
    replace
        How they were drawn; a wrong answer biases the result. True for independent draws, which gives REINFORCE with
        a leave-one-out baseline. False for draws without replacement, which gives the unordered-set estimator of
        Kool, van Hoof and Welling (2020): it is exact once every outcome has been drawn.
    reduction
        What to do with the other axes.

    Examples
    --------
    >>> logits = torch.zeros(2, requires_grad=True)
    >>> loss = score_function_loss(torch.tensor([1.0, 5.0]), logits.log_softmax(0), replace=False)
    >>> loss.item(), torch.autograd.grad(loss, logits)
    (3.0, (tensor([-1.,  1.]),))
    """
    require_floats(log_probs, "log_probs")
    if not isinstance(losses, Tensor) or losses.is_complex():
        raise TypeError(f"losses is a {type(losses).__name__}; it must be a tensor of real numbers")
    if losses.shape != log_probs.shape:
        raise ValueError(
            f"losses has shape {tuple(losses.shape)} and log_probs {tuple(log_probs.shape)}; they must agree"
        )
    if not isinstance(replace, bool):
        raise TypeError(f"replace is {replace!r}; say True or False, as the draws were made")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is {reduction!r}; it must be 'mean', 'sum' or 'none'")
    dim = as_dim(dim, losses, "losses")
    if not losses.shape[dim]:
        raise ValueError(f"losses has shape {tuple(losses.shape)}; it needs at least one draw along dim")
    drawn, count = log_probs.detach(), losses.shape[dim]
    losses, log_probs = widened(losses), widened(log_probs)
    if not replace:
        _check_distinct(drawn, dim)
        losses, log_probs = (part.masked_fill(drawn == -math.inf, 0) for part in (losses, log_probs))

    # The advantages are held `others` times too large, which spares a pass.
    fixed, others = losses.detach(), max(1, count - 1) if replace else 1
    shares: Tensor | float = 1 / count
    if replace or count == 1:
        values = losses.mean(dim, keepdim=True)
        advantages = fixed - values.detach() if count > 1 else fixed
    else:
        found = _unordered_set(fixed.movedim(dim, -1), drawn.movedim(dim, -1))
        shares, advantages = (part.movedim(-1, dim) for part in found)
        values = (shares * losses).sum(dim, keepdim=True)
    if losses.requires_grad:
        advantages = advantages + others * shares * (losses - fixed)
    # The first factor is 0, and its derivatives of every order are those of the probability, over the probability.
    scores = (log_probs - log_probs.detach()).expm1_() * advantages
    if reduction == "none":
        result = values.squeeze(dim).add(scores.sum(dim), alpha=1 / others)
    elif reduction == "sum":
        result = values.sum().add(scores.sum(), alpha=1 / others)
    else:
        result = values.mean().add(scores.sum(), alpha=1 / (others * max(1, values.numel())))
    # Independent draws may have densities, so any finite logarithm will do. Any other has made the result NaN.
    if replace and is_readable(result) and math.isnan((result.sum() if result.ndim else result).item()):
        require(drawn.isfinite(), "log_probs", drawn, "that of a draw must be finite")
    return result


def _check_distinct(log_probs: Tensor, dim: int) -> None:
    require(log_probs < math.inf, "log_probs", log_probs, "it must be finite, or -inf for padding")
    total = widened(log_probs).exp().sum(dim)
    remedy = "it must lie in (0, 1]: normalise them, and if draws can repeat pass replace=True"
    fits = total <= 1.001 + 8 * torch.finfo(log_probs.dtype).eps
    require(fits & (log_probs > -math.inf).any(dim), "the total probability of log_probs", total, remedy)


def _unordered_set(losses: Tensor, log_probs: Tensor) -> tuple[Tensor, Tensor]:
    """Given the set drawn: each draw's chance of having come first, and the factor of its score.

    That factor is `(1 - p[first]) * (loss[first] - loss[second])`, which is unbiased, averaged over the set's orders.
    """
    count = losses.shape[-1]
    # A trapezoid rule in log time that integrates Gamma densities of shape up to count + 1 to 1e-10.
    step, latest = 0.8 / math.sqrt(count + 6), math.log(count + 26 + 8 * math.sqrt(count + 1))
    nodes = int((latest + 13) / step) + 2
    grid = torch.arange(nodes, dtype=torch.float64, device=losses.device) * step - 13
    # Before e^-10 little mass is left, so the steps grow until time e^-33. Each node's span goes into its weight.
    hurry = (-10 - grid).exp()
    times = (grid - hurry).exp()
    log_masses = grid - hurry - times + hurry.log1p()
    rows = [part.double().reshape(-1, count) for part in (losses, log_probs)]
    if torch.compiler.is_compiling():
        parts = [_integrate(*rows, times, log_masses)]  # type: ignore[call-arg]
    else:
        at_once = max(1, (_CACHED if losses.is_cpu else _AT_ONCE) // (count * nodes))
        chunks = zip(*(part.split(at_once) for part in rows), strict=True)
        parts = [_integrate(a, b, times, log_masses) for a, b in chunks]
    shares, advantages = (
        torch.cat(pieces).reshape(losses.shape).to(losses.dtype) for pieces in zip(*parts, strict=True)
    )
    return shares, advantages


def _integrate(losses: Tensor, log_probs: Tensor, times: Tensor, log_masses: Tensor) -> tuple[Tensor, Tensor]:
    """Integrate over the time when the first outsider rings, in units of its mean.

    The set's chance has a factor for each member: that it has rung by then. Given that a member came first, its factor
    is replaced by its probability.
    """
    log_rest = (-log_probs.logsumexp(-1, keepdim=True).expm1()).clamp_min(1e-30).log()
    # Far below 1, a weight's size cancels between the two, so its floor changes nothing.
    padding, levels = log_probs == -math.inf, (log_probs - log_rest).clamp_min(-100)
    rung = (-levels.exp().masked_fill(padding, math.inf)[..., None] * times).expm1_().neg_()
    density = (log_masses + rung.log().sum(-2, keepdim=True)).softmax(-1)
    chances, inverse = (levels + log_rest).exp().masked_fill(padding, 0), rung.reciprocal_()
    # Only differences count, and those from the likeliest draw cancel least.
    losses = losses - losses.gather(-1, log_probs.argmax(-1, keepdim=True))
    seconds = torch.stack((chances, chances * losses), -2) @ inverse  # summed over the member that came second
    integrals = torch.cat((density, density * seconds), -2) @ inverse.mT
    shares, pairs, paired_losses = (chances[..., None, :] * integrals).unbind(-2)
    return shares / shares.sum(-1, keepdim=True), losses * pairs - paired_losses
