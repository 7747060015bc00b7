"""A weighted sampler for `DataLoader`."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils.data import Sampler

from gumbelmax.arguments.distribution import Distribution, readable
from gumbelmax.arguments.options import as_count
from gumbelmax.arguments.seeds import SEED_BITS, STEP_BITS, Seed, as_word, drawn_seed, is_generator
from gumbelmax.sampling.alias import AliasTable
from gumbelmax.sampling.indices import sample


class WeightedSampler(Sampler[int]):
    """Yield an epoch of indices, as `sample(weights, num_samples, replace=replace, seed=seed, step=epoch)` draws them.

    It stands in for `torch.utils.data.WeightedRandomSampler`, for any number of items. Each pass is the next epoch,
    until `set_epoch` is first called; from then on only that changes it.

    Parameters
    ----------
    weights, logits, temperature
        As in `sample`, but one-dimensional. They are copied.
    num_samples
        The length of an epoch, over all replicas. By default it is the number of items or, without replacement, of
        unmasked ones.
    replace
        Whether an item can be drawn again, as by default. Without replacement, a full epoch is a weighted shuffle.
    replacement, generator
        torch's names for `replace` and `seed`.
    seed
        An integer or a generator. None follows `torch.manual_seed`.
    step
        The first epoch.
    rank, num_replicas
        Yield only this share of the draw: every `num_replicas`-th index, from position `rank`. The last
        `num_samples % num_replicas` are dropped, so that shares are equally long and none repeats another's draws.
        All replicas must be given one integer seed.

    Examples
    --------
    >>> list(WeightedSampler([1e9, 0, 1, 1e-9], replace=False, seed=0))
    [0, 2, 3]
    """

    def __init__(
        self,
        weights: Any = None,
        num_samples: int | None = None,
        replacement: bool | None = None,
        generator: torch.Generator | None = None,
        *,
        logits: Any = None,
        replace: bool | None = None,
        temperature: float = 1.0,
        seed: Seed = None,
        step: int = 0,
        rank: int | None = None,
        num_replicas: int | None = None,
    ) -> None:
        if (replacement is not None and replace is not None) or (generator is not None and seed is not None):
            raise TypeError("replacement and generator are other names for replace and seed; give only one of each")
        replace = next((given for given in (replace, replacement) if given is not None), True)
        if not isinstance(replace, bool | np.bool_):
            raise TypeError(f"replace is {replace!r}; it must be True or False")
        batch, seed = Distribution(weights, logits, temperature), generator if seed is None else seed
        if batch.batch_shape:
            raise ValueError(f"{batch.name} has shape {(*batch.batch_shape, batch.size)}; give one for each item")
        values, self.replace = np.array(readable(batch.tile(0, 1, 0, batch.size))[0]), replace
        weights, logits = (None, values) if batch.law.is_logits else (values, None)
        temperature = batch.law.temperature
        self._sample: Callable[..., Any]
        if replace:
            self._sample = AliasTable(weights, logits=logits, temperature=temperature).sample
        else:
            self._sample = partial(sample, weights, logits=logits, temperature=temperature)
            self._sample(1, seed=0)  # checks the values
        most = batch.size if replace else int(np.count_nonzero(values > batch.law.masked))
        self.num_samples = most if num_samples is None else as_count(num_samples, "num_samples")
        if self.num_samples > most and not replace:
            raise ValueError(
                f"num_samples is {num_samples}, but only {most} items can be drawn; lower it, or pass replace=True"
            )

        if (rank is None) != (num_replicas is None):
            raise TypeError("give both rank and num_replicas, or neither")
        self.rank = 0 if rank is None else as_count(rank, "rank")
        self.num_replicas = 1 if num_replicas is None else as_count(num_replicas, "num_replicas")
        if self.rank >= self.num_replicas:
            raise ValueError(f"rank is {rank}; it must be below num_replicas, which is {num_replicas}")
        if self.num_samples < self.num_replicas:
            raise ValueError(f"num_samples is {self.num_samples}; it must be at least {self.num_replicas}")
        self.seed: Seed = seed
        if seed is None or is_generator(seed):
            if self.num_replicas > 1:
                raise ValueError("replicas share one draw, so they need the same integer seed; pass seed=")
        else:
            self.seed = as_word(seed, "seed", SEED_BITS)
        self.epoch, self._advances = as_word(step, "step", STEP_BITS), True

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the following passes."""
        self.epoch, self._advances = as_word(epoch, "epoch", STEP_BITS), False

    def __len__(self) -> int:
        return self.num_samples // self.num_replicas

    def __iter__(self) -> Iterator[int]:
        # Lazy, because a DataLoader makes iterators that it never reads. Chained, so that no Python runs for an index.
        return chain.from_iterable(self._draw())

    def _draw(self) -> Iterator[memoryview]:
        seed, step = drawn_seed(self.seed, follow_torch=True), self.epoch
        self.epoch += self._advances
        yield self._sample(len(self) * self.num_replicas, seed=seed, step=step)[self.rank :: self.num_replicas].data
