"""Runs the Triton kernels for batches that stay on their device, and acts on the flag that they leave."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from gumbelmax.arguments.devices import IN_COMPILED_CODE
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import as_streams
from gumbelmax.cuda import alias, clocks, launching, selection, tokens, totals
from gumbelmax.kernels.philox import Streams

MAX_VOCABULARY = tokens.MAX_VOCABULARY

_FAILURE = (
    "gumbelmax: a row has NaN, +inf, a negative weight or too few items to draw, or a seed, step or option is out of "
    "range; the same call outside a CUDA graph or torch.compile names the cause"
)


def holds(condition: torch.Tensor) -> bool:
    """Wait for a condition. Where waiting is not allowed, go on: the card will stop with an error if it is false."""
    if IN_COMPILED_CODE.get() or launching.is_capturing():
        torch._assert_async(condition, _FAILURE)
        return True
    return bool(condition)


def require_no_capture(what: str) -> None:
    if launching.is_capturing():
        raise ValueError(f"{what} on the CPU, which a CUDA graph cannot capture")


def _checked(
    run: Callable[[torch.Tensor], torch.Tensor], streams: Streams, batch_shape: tuple[int, ...], device: torch.device
) -> tuple[torch.Tensor, bool]:
    """The result, and whether the kernels found nothing wrong. A bad seed or step raises here."""
    ok = torch.ones((), dtype=torch.bool, device=device)
    result = run(ok)
    if holds(ok):
        return result, True
    seed, step = (words.reshape(batch_shape if len(words) > 1 else ()) for words in (streams.seeds, streams.steps))
    as_streams(seed, step, batch_shape)
    return result, False


def first_k(batch: Distribution, k: int, streams: Streams, needed: int) -> tuple[torch.Tensor, bool]:
    def run(ok: torch.Tensor) -> torch.Tensor:
        return selection.Race(batch.values, batch.law, streams, ok).first_k(k, needed)

    return _checked(run, streams, batch.batch_shape, batch.device)


def keys_of(batch: Distribution, streams: Streams, positions: torch.Tensor) -> torch.Tensor:
    """The `exact_keys` of the winners of a race that passed its checks; -inf for the padding."""
    race = selection.Race(batch.values, batch.law, streams, positions.new_empty((), dtype=torch.bool))
    return race.keys(positions.shape[1], positions.contiguous())[0]


def total_weight(batch: Distribution) -> tuple[torch.Tensor, torch.Tensor]:
    return totals.total_weights(batch.values, batch.law)


def draw_tokens(batch: Distribution, settings: Sequence[Any], streams: Streams) -> tuple[torch.Tensor, bool]:
    return _checked(
        lambda ok: tokens.draw_tokens(batch.values, settings, streams, ok), streams, batch.batch_shape, batch.device
    )


def _noise_only(
    run: Callable[[torch.Tensor], torch.Tensor], streams: Streams, batch_shape: tuple[int, ...], device: torch.device
) -> torch.Tensor:
    """Only a step or a signed seed that the host has not seen can be bad. Otherwise there is nothing to wait for."""
    if torch.is_tensor(streams.steps) or (torch.is_tensor(streams.seeds) and streams.seeds.is_signed()):
        return _checked(run, streams, batch_shape, device)[0]
    return run(torch.empty((), dtype=torch.bool, device=device))


def noise(batch_shape: tuple[int, ...], rows: int, size: int, streams: Streams, device: torch.device) -> torch.Tensor:
    return _noise_only(lambda ok: clocks.noise(rows, size, streams, ok), streams, batch_shape, device)


def alias_draws(entries: torch.Tensor, items: torch.Tensor, count: int, streams: Streams) -> torch.Tensor:
    return _noise_only(lambda ok: alias.draw(entries, items, count, streams, ok), streams, (), entries.device)
