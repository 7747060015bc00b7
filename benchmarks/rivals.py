"""The other ways to draw a weighted sample. Each gets its input ready-made, in its own library's container."""

from collections.abc import Iterator
from itertools import count

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy.stats import sampling
from timing import Call

jax.config.update("jax_enable_x64", True)
RNG = np.random.default_rng(0)


def _numpy(values: np.ndarray, is_logits: bool, k: int | None) -> Iterator[tuple[str, Call]]:
    size = values.shape[-1]

    def clocks() -> np.ndarray:
        waits = RNG.standard_exponential(values.shape, values.dtype)
        with np.errstate(divide="ignore"):
            times = np.log(waits, out=waits) - values if is_logits else np.divide(waits, values, out=waits)
        if k is None or k == size:
            return times.argmin(-1) if k is None else times.argsort(-1)
        best = times.argpartition(k - 1, -1)[..., :k]
        return np.take_along_axis(best, np.take_along_axis(times, best, -1).argsort(-1), -1)

    def search() -> np.ndarray:
        sums = values.cumsum()
        return sums.searchsorted(RNG.random() * sums[-1])

    yield "NumPy keys", clocks
    if values.ndim == 1 and not is_logits and k is None:
        yield "NumPy cumsum", search
    if values.ndim == 1 and not is_logits and (k or 1) < size // 2:
        chances = values / values.sum()
        yield "Generator.choice", lambda: RNG.choice(size, k, replace=k is None, p=chances)


def _torch(values: np.ndarray, is_logits: bool, k: int | None) -> Iterator[tuple[str, Call]]:
    tensor = torch.from_numpy(values)

    def weights() -> torch.Tensor:
        return tensor.softmax(-1) if is_logits else tensor

    def keys() -> torch.Tensor:
        logs = torch.rand_like(tensor).log_()
        scores = tensor - logs.neg_().log_() if is_logits else logs.div_(tensor)
        return scores.argmax(-1) if k is None else scores.topk(k).indices

    def search() -> torch.Tensor:
        sums = weights().cumsum(-1)
        return torch.searchsorted(sums, torch.rand_like(sums[..., :1]) * sums[..., -1:])

    yield "torch keys", keys
    if values.shape[-1] <= 2**24:
        yield "torch.multinomial", lambda: torch.multinomial(weights(), k or 1)
    if k is None:
        yield "torch cumsum", search


def _jax(values: np.ndarray, is_logits: bool, k: int | None) -> Iterator[tuple[str, Call]]:
    def keys(seed: int, array: jax.Array) -> jax.Array:
        scores = (array if is_logits else jnp.log(array)) + jax.random.gumbel(
            jax.random.key(seed), array.shape, array.dtype
        )
        return scores.argmax(-1) if k is None else jax.lax.top_k(scores, k)[1]

    def search(seed: int, array: jax.Array) -> jax.Array:
        sums = (jax.nn.softmax(array) if is_logits else array).cumsum(-1)
        return (sums < sums[..., -1:] * jax.random.uniform(jax.random.key(seed), sums[..., :1].shape, sums.dtype)).sum(
            -1
        )

    array, seeds = jnp.asarray(values), count()
    for name, method in {"JAX keys": keys, **({"JAX cumsum": search} if k is None else {})}.items():
        yield name, lambda jitted=jax.jit(method): jitted(next(seeds), array).block_until_ready()  # noqa: B008


def without_replacement(values: np.ndarray, is_logits: bool, k: int | None) -> dict[str, Call]:
    # On large arrays JAX's top-k is many times slower than the others, and would take most of a run.
    libraries = (_numpy, _torch, _jax) if k is None or values.size <= 10**6 else (_numpy, _torch)
    return {name: call for library in libraries for name, call in library(values, is_logits, k)}


def with_replacement(weights: np.ndarray, k: int) -> dict[str, Call]:
    tensor = torch.from_numpy(weights)

    def torch_search() -> torch.Tensor:
        sums = tensor.cumsum(-1)
        return torch.searchsorted(sums, torch.rand((*sums.shape[:-1], k), dtype=sums.dtype) * sums[..., -1:])

    def numpy_search() -> np.ndarray:
        sums = weights.cumsum()
        return sums.searchsorted(RNG.random(k) * sums[-1])

    rivals = {"torch cumsum": torch_search, "torch.multinomial": lambda: torch.multinomial(tensor, k, True)}
    if weights.ndim == 1:
        rivals["NumPy cumsum"] = numpy_search
        rivals["SciPy guide"] = lambda: sampling.DiscreteGuideTable(weights, random_state=RNG).rvs(k)
    return rivals


def table_builds(weights: np.ndarray) -> dict[str, Call]:
    return {"SciPy alias": lambda: sampling.DiscreteAliasUrn(weights, random_state=RNG)}


def table_draws(weights: np.ndarray, size: int) -> dict[str, Call]:
    alias = sampling.DiscreteAliasUrn(weights, random_state=RNG)
    guide = sampling.DiscreteGuideTable(weights, random_state=RNG)
    chances, tensor = weights / weights.sum(), torch.from_numpy(weights)
    return {
        "SciPy alias": lambda: alias.rvs(size),
        "SciPy guide": lambda: guide.rvs(size),
        "Generator.choice": lambda: RNG.choice(len(chances), size, p=chances),
        "torch.multinomial": lambda: torch.multinomial(tensor, size, replacement=True),
    }
