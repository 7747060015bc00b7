"""The race's keys in plain torch operations, which run on any device and under any transform."""

import math
from typing import Any

import torch
from torch import Tensor

from gumbelmax.arguments.seeds import Seed, Step
from gumbelmax.sampling.noise import gumbel_noise

_UNDERFLOW = 800.0  # exp(-800) is 0 in float64


def centred_keys(logits: Tensor, seed: Seed, step: Step, origin: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Float64 keys, less that of the item `origin` in each row; and `origin`, which by default is the winner.

    Logits are centred before the noise is added, so that an offset such as 1e20 does not swallow it.
    """
    fixed = logits.detach()
    base = fixed.amax(-1, keepdim=True) if origin is None else fixed.gather(-1, origin)
    keys = logits - base.double() + gumbel_noise(tuple(logits.shape), seed=seed, step=step, like=fixed)
    origin = keys.detach().argmax(-1, keepdim=True) if origin is None else origin
    return keys - keys.detach().gather(-1, origin), origin


def tempered(keys: Tensor, tau: Any, highest: float | None = None) -> Tensor:
    """`keys / tau`, at most `highest`, for use as an exponent. At tau 0 it is the limit, and below 0 NaN.

    Keys out of range are set aside before the division, or they would put 0 * inf in tau's gradient.
    """
    if not isinstance(tau, Tensor):
        tau = torch.full((), tau, dtype=keys.dtype, device=keys.device)
    tau = tau.to(keys.dtype)
    divisor = torch.where(tau > 0, tau, torch.where(tau == 0, 1.0, math.nan))
    low = keys < -_UNDERFLOW * tau.abs()
    high = None if highest is None else keys > highest * tau.abs()
    scaled = (keys.masked_fill(low if high is None else low | high, 0) / divisor).masked_fill(low, -math.inf)
    return scaled if high is None else scaled.masked_fill(high, highest)  # type: ignore[arg-type]
