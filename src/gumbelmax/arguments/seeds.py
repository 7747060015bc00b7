"""Seeds and steps."""

import math
import os
import sys
from typing import Any, TypeAlias

import numpy as np

from gumbelmax.arguments.containers import is_tensor, kind_of, to_numpy
from gumbelmax.arguments.devices import is_on
from gumbelmax.arguments.options import as_integer
from gumbelmax.kernels.philox import Streams

Seed: TypeAlias = Any
"""An integer in [0, 2**64), an array of them with one for each row, a NumPy or torch `Generator`, or None."""

Step: TypeAlias = Any
"""An integer in [0, 2**32), or an array of them with one for each row."""

SEED_BITS, STEP_BITS, ROW_BITS = 64, 32, 32

FIRST_STEP = np.zeros(1, np.uint64)
_WIDE_GENERATORS = {"PCG64", "PCG64DXSM", "Philox", "SFC64"}  # their raw output has 64 bits, and is quick to get


def is_generator(seed: Seed) -> bool:
    if is_tensor(seed):  # torch.compile cannot trace the next test on one
        return False
    return isinstance(seed, (np.random.Generator, getattr(sys.modules.get("torch"), "Generator", ())))


def torch_seed(generator: Any, device: Any) -> Any:
    """A seed as a tensor, from a torch generator or else the device's own. Drawing it does not wait for a card."""
    torch = sys.modules["torch"]
    if generator is None:  # torch.compile traces no mention of one
        return torch.randint(2**63 - 1, (), device=device)
    return torch.randint(2**63 - 1, (), device=generator.device, generator=generator)


def _from_torch(generator: Any, card: Any) -> Any:
    seed = torch_seed(generator, card or "cpu")
    # Unsigned, it is known to be valid, so nobody has to wait for a kernel to check it.
    return seed.view(sys.modules["torch"].uint64) if seed.device == card else int(seed)


def _require_rewindable(generator: Any) -> None:
    torch = sys.modules["torch"]
    in_backward_pass = torch._C._current_graph_task_id() != -1
    if in_backward_pass and generator is not torch.default_generator:
        raise ValueError(
            "seed is a Generator, which activation checkpointing does not rewind, so the gradient would be that of"
            " another draw; in a backward pass, use an integer seed with step=, or seed=None"
        )


def drawn_seed(seed: Seed, *, follow_torch: bool = False, card: Any = None) -> Seed:
    """Draw a seed from a generator or from fresh entropy: an integer, or a tensor on `card`. Others pass through."""
    if seed is None:
        return _from_torch(None, card) if follow_torch else int.from_bytes(os.urandom(8))
    if type(seed) is int:
        return seed
    if follow_torch and is_generator(seed):
        _require_rewindable(seed)
    if isinstance(seed, np.random.Generator):
        if type(seed.bit_generator).__name__ in _WIDE_GENERATORS:
            return seed.bit_generator.random_raw()
        return int(seed.integers(2**64, dtype=np.uint64))
    if isinstance(seed, np.random.RandomState | np.random.SeedSequence | np.random.BitGenerator):
        raise TypeError(f"seed is a {type(seed).__name__}; pass an integer, or a Generator from np.random.default_rng")
    return _from_torch(seed, card) if is_generator(seed) else seed


def as_word(value: Any, name: str, bits: int) -> int:
    word = as_integer(value, name)
    if not 0 <= word < 1 << bits:
        raise ValueError(f"{name} is {word}; it must lie in [0, 2**{bits})")
    return word


def one_seed(seed: Seed) -> int:
    return as_word(drawn_seed(seed), "seed", SEED_BITS)


def _as_words(value: Any, name: str, bits: int, batch_shape: tuple[int, ...], card: Any) -> Any:
    """One word, or one for each row. Those on the card stay there, for the kernels to check."""
    if type(value) is int:
        return np.array([as_word(value, name, bits)], np.uint64)
    if is_on(value, card) and kind_of(value) == "i" and value.shape in ((), batch_shape):
        return value.reshape(-1)
    try:
        words = to_numpy(value)
    except ValueError:
        raise ValueError(f"{name} is ragged; give one integer, or one for each row") from None
    if words.ndim == 0:
        return np.array([as_word(words.item() if is_tensor(value) else value, name, bits)], np.uint64)
    if name == "seed" and words.shape == (2,) and words.dtype == "u4" and type(value).__module__.startswith("jax"):
        raise TypeError("seed is a JAX key, whose halves are not seeds; pass int(jax.random.bits(key))")
    if words.shape != batch_shape:
        raise ValueError(f"{name} has shape {words.shape}; give one integer, or one for each row: shape {batch_shape}")
    if words.dtype.kind not in "iu" or (words.size and (words.min() < 0 or int(words.max()) >> bits)):
        # NumPy reads a list that mixes small and huge integers as floats, so go back to the elements themselves.
        words = np.array(value if isinstance(value, list | tuple) else words, object)
        for index, word in np.ndenumerate(words):
            as_word(word, f"{name}{list(index)}", bits)
    return np.require(words.ravel(), np.uint64, ["C", "A"])


def as_streams(seed: Seed, step: Step, batch_shape: tuple[int, ...], device: Any = None, card: Any = None) -> Streams:
    """The noise for a batch. With a seed for each row, all use noise row 0, so a row's place does not matter."""
    if batch_shape and math.prod(batch_shape) > 2**ROW_BITS:
        raise ValueError(f"the batch has shape {batch_shape}; one call takes at most 2**{ROW_BITS} rows")
    steps = FIRST_STEP if type(step) is int and not step else _as_words(step, "step", STEP_BITS, batch_shape, card)
    seed = drawn_seed(seed, follow_torch=device is not None, card=card)
    seeds = _as_words(seed, "seed", SEED_BITS, batch_shape, card)
    return Streams(seeds, 0, int(len(seeds) == 1), steps)


def require_step(seed: Seed, step: Step) -> Step:
    """The step for functions that are called in loops, where a forgotten one would reuse the noise."""
    if step is not None:
        return step
    if seed is None or is_generator(seed):
        return 0
    raise ValueError(
        "a fixed seed needs step=, such as the position: with the same noise at every call, a loop is biased"
    )


def streams_from(streams: Streams, start: int, stop: int) -> Streams:
    """The noise of some consecutive rows of a batch."""
    seeds, first_row, row_stride, steps = streams
    return Streams(
        seeds if len(seeds) == 1 else seeds[start:stop],
        first_row + start * row_stride,
        row_stride,
        steps if len(steps) == 1 else steps[start:stop],
    )


def shard_streams(seed: int, step: int, shard: int) -> Streams:
    """The noise of one shard of a stream, from checked integers."""
    return Streams(np.array([seed], np.uint64), shard, 0, np.array([step], np.uint64))
