"""The sampling functions as torch custom ops, which they turn into while torch.compile traces them.

Each op calls its public function, so arguments are checked by the same code, when the graph runs. The ops are pure:
a seed of None is drawn in the graph, before them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gumbelmax.arguments.devices import IN_COMPILED_CODE
from gumbelmax.arguments.options import as_count, as_integer, as_temperature
from gumbelmax.arguments.seeds import Seed, Step, drawn_seed, require_step, torch_seed
from gumbelmax.draws import Draws
from gumbelmax.kernels.tokens import SETTINGS
from gumbelmax.sampling import indices, noise, tokens
from gumbelmax.sampling.alias import draws_from
from gumbelmax.sampling.race import race as eager_race

_WORD = 2**32  # an op's integers are signed, so a seed travels in halves


def split_address(seed: Seed, step: Step, device: torch.device) -> tuple[list[Tensor | None], list[int]]:
    """A seed and a step as an op takes them: each a tensor, or else integers."""
    seed = torch_seed(seed, device) if seed is None else drawn_seed(seed)
    steps, whole_step = _as_argument(step, "step", 0, as_integer)
    # A flat list does not become a tensor, since Inductor has no constants of 2**63 and up.
    is_flat = isinstance(seed, list | tuple) and not any(isinstance(each, list | tuple) for each in seed)
    seeds, whole_seed = (None, 0) if is_flat else _as_argument(seed, "seed", 0, as_integer)
    wholes = [as_integer(each, "seed") for each in (seed if is_flat else [whole_seed])]
    halves = [half for each in wholes for half in (each // _WORD, each % _WORD)]
    return [seeds, steps], [whole_step, int(is_flat), *halves]


def _as_argument(value: Any, name: str, spare: Any, convert: Any = None) -> tuple[Tensor | None, Any]:
    """A tensor and the spare number, or None and a number. `convert` checks integers, which a cast would truncate."""

    def converted(part: Any) -> Any:
        return [converted(each) for each in part] if isinstance(part, list | tuple) else convert(part, name)

    if isinstance(value, Tensor | np.ndarray):
        return torch.as_tensor(value).detach(), spare
    if isinstance(value, list | tuple):
        dtype = torch.int64 if convert else torch.float64
        return torch.tensor(converted(value) if convert else value, dtype=dtype), spare
    return None, as_integer(value, name) if convert else value


def call_with(function: Callable[..., Any], tensors: Sequence[Tensor | None], words: Sequence[int], **more: Any) -> Any:
    step, is_flat, *halves = words
    seeds = [high * _WORD + low for high, low in zip(halves[::2], halves[1::2], strict=True)]
    seed, token = seeds if is_flat else _either(tensors[0], seeds[0]), IN_COMPILED_CODE.set(True)
    try:
        return function(seed=seed, step=_either(tensors[1], step), **more)
    finally:
        IN_COMPILED_CODE.reset(token)


def _either(tensor: Tensor | None, number: float) -> Any:
    return number if tensor is None else tensor


def _law(weights: Any, logits: Any, temperature: Any, axis: Any) -> tuple[Tensor, bool, Tensor | None, float, int]:
    values, (tensor, number) = logits if weights is None else weights, _as_argument(temperature, "temperature", 1.0)
    return values.detach(), weights is None, tensor, as_temperature(number), as_integer(axis, "axis")


def _named(values: Tensor, is_logits: bool, heat: Tensor | None, temperature: float, axis: int) -> dict[str, Any]:
    return {"logits" if is_logits else "weights": values, "temperature": _either(heat, temperature), "axis": axis}


def _result(values: Tensor, axis: int, k: int | None, dtype: torch.dtype) -> Tensor:
    """An empty tensor with `k` in place of the items, or without their axis."""
    axis %= values.ndim
    return values.new_empty((*values.shape[:axis], *([] if k is None else [k]), *values.shape[axis + 1 :]), dtype=dtype)


@torch.library.custom_op("gumbelmax::sample", mutates_args=())
def _sample(
    values: Tensor,
    is_logits: bool,
    heat: Tensor | None,
    temperature: float,
    axis: int,
    k: int | None,
    replace: bool,
    fill: int | None,
    tensors: Sequence[Tensor | None],
    words: Sequence[int],
) -> Tensor:
    law = _named(values, is_logits, heat, temperature, axis)
    return call_with(indices.sample, tensors, words, k=k, replace=replace, fill=fill, **law).contiguous()


@_sample.register_fake
def _(values: Tensor, is_logits: bool, heat: Any, temperature: float, axis: int, k: int | None, *_: Any) -> Tensor:
    return _result(values, axis, k, torch.int64)


def sample(law: tuple[Any, ...], k: Any, replace: bool, fill: Any, seed: Seed, step: Step) -> Tensor:
    law, k = _law(*law), None if k is None else as_count(k, "k")
    return _sample(*law, k, bool(replace), fill, *split_address(seed, step, law[0].device))


@torch.library.custom_op("gumbelmax::race", mutates_args=())
def _race(
    values: Tensor,
    is_logits: bool,
    heat: Tensor | None,
    temperature: float,
    axis: int,
    k: int,
    tensors: Sequence[Tensor | None],
    words: Sequence[int],
) -> list[Tensor]:
    draws = call_with(eager_race, tensors, words, k=k, **_named(values, is_logits, heat, temperature, axis))
    fields = draws.items, draws.keys, draws.log_probs, draws.threshold, draws._log_inclusion
    return [field.clone(memory_format=torch.contiguous_format) for field in fields]


@_race.register_fake
def _(values: Tensor, is_logits: bool, heat: Any, temperature: float, axis: int, k: int, *_: Any) -> list[Tensor]:
    reals = [_result(values, axis, length, torch.float64) for length in (k, k, None, k)]
    return [_result(values, axis, k, torch.int64), *reals]


def race(law: tuple[Any, ...], k: Any, seed: Seed, step: Step) -> Draws:
    law = _law(*law)
    items, keys, log_probs, threshold, inclusion = _race(
        *law, as_count(k, "k"), *split_address(seed, step, law[0].device)
    )
    return Draws(items, keys, log_probs, threshold, inclusion, law[4] % law[0].ndim, law[2] is not None or not law[3])


@torch.library.custom_op("gumbelmax::sample_tokens", mutates_args=())
def _sample_tokens(
    logits: Tensor,
    options: Sequence[Tensor | None],
    temperature: float,
    top_k: int,
    top_p: float,
    min_p: float,
    tensors: Sequence[Tensor | None],
    words: Sequence[int],
) -> Tensor:
    given = dict(zip(SETTINGS, map(_either, options, (temperature, top_k, top_p, min_p)), strict=True))
    return call_with(tokens.sample_tokens, tensors, words, logits=logits, **given)


@_sample_tokens.register_fake
def _(logits: Tensor, *_: Any) -> Tensor:
    return _result(logits, -1, None, torch.int64)


def sample_tokens(logits: Any, given: dict[str, Any], seed: Seed, step: Step) -> Tensor:
    options, numbers = [], []
    for name, off in SETTINGS.items():
        value = off if given[name] is None else given[name]
        option, number = _as_argument(value, name, off, as_integer if name == "top_k" else None)
        options.append(option)
        numbers.append(number)
    return _sample_tokens(
        logits.detach(), options, *numbers, *split_address(seed, require_step(seed, step), logits.device)
    )


@torch.library.custom_op("gumbelmax::gumbel_noise", mutates_args=())
def _gumbel_noise(like: Tensor, shape: Sequence[int], tensors: Sequence[Tensor | None], words: Sequence[int]) -> Tensor:
    return call_with(noise.gumbel_noise, tensors, words, shape=shape, like=like)


@_gumbel_noise.register_fake
def _(like: Tensor, shape: Sequence[int], *_: Any) -> Tensor:
    return like.new_empty(shape, dtype=torch.float64)


def gumbel_noise(shape: tuple[int, ...], seed: Seed, step: Step, device: torch.device) -> Tensor:
    return _gumbel_noise(torch.empty(0, device=device), shape, *split_address(seed, step, device))


@torch.library.custom_op("gumbelmax::alias_draws", mutates_args=())
def _alias_draws(
    entries: Tensor, items: Tensor, shape: Sequence[int], tensors: Sequence[Tensor | None], words: Sequence[int]
) -> Tensor:
    return call_with(
        draws_from, tensors, words, entries=entries, items=items, shape=tuple(shape), device=entries.device
    )


@_alias_draws.register_fake
def _(entries: Tensor, items: Tensor, shape: Sequence[int], *_: Any) -> Tensor:
    return entries.new_empty(shape)


def alias_draws(entries: Any, items: Any, shape: tuple[int, ...], seed: Seed, step: Step, device: Any) -> Tensor:
    return _alias_draws(entries, items, shape, *split_address(seed, step, entries.device)).to(device)
