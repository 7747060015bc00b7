"""The total weight of a row, for log-probabilities."""

import torch
import triton.language as tl

from gumbelmax.cuda.keys import INFINITY, load_values, logits_of
from gumbelmax.cuda.launching import bits_of, from_bits, kernel, launch, parts, power_of_two
from gumbelmax.kernels.values import Law

_TILE = 1024


@kernel
def _sum_weights(
    values: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    temperature: tl.tensor,
    is_logits: tl.constexpr,
    rows: tl.tensor,
    count: tl.tensor,
    tops: tl.tensor,
    out: tl.tensor,
    width: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    slot = tl.minimum(tl.program_id(0).to(tl.int64) * lanes + tl.arange(0, lanes), rows.to(tl.int64) * count - 1)
    row, positions = (slot // count)[:, None], (slot % count)[:, None] * width + tl.arange(0, width)
    heat = from_bits(temperature)
    logits = logits_of(load_values(values + row * stride + positions, positions < size, is_logits), heat, is_logits)
    weights = tl.exp((logits - tl.load(tops + row)) * (1.0 / heat))
    tl.store(out + slot, tl.sum(tl.where(logits > -INFINITY, weights, 0.0), 1))


def total_weights(values: torch.Tensor, law: Law) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's largest logit, and its sum of `exp((logit - largest) / temperature)`."""
    (rows, size), tops = values.shape, values.amax(1).double()
    tops = tops if law.is_logits else tops.log()
    width = min(max(8, power_of_two(size)), _TILE)
    count, lanes = parts(size, width), _TILE // width
    sums, arguments = tops.new_empty((rows, count)), (values.stride(0), size, bits_of(law.temperature), law.is_logits)
    launch(_sum_weights, parts(rows * count, lanes), values, *arguments, rows, count, tops, sums, width, lanes)
    return tops, sums.sum(1)
