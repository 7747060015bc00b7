"""Cells for arrays, tokens and streams."""

import random
from collections.abc import Callable, Iterator
from itertools import accumulate

import numpy as np
import pandas as pd
import polars as pl
import rivals
import torch
from arrays import INPUTS
from language import token_workloads

import gumbelmax as gm
from sweep.cells import RNG, Cell, Contenders, cell, powers

KS: dict[str, Callable[[int], int | None]] = {
    "one draw": lambda n: None,
    "k=10": lambda n: min(n, 10),
    "k=n/100": lambda n: max(1, n // 100),
    "k=n/10": lambda n: max(1, n // 10),
    "k=n": lambda n: n,
}
_BATCH = 2**21  # items


def weights_of(*shape: int, kind: str = "normal") -> np.ndarray:
    return np.exp(INPUTS[kind](shape) - (9950 if kind == "offset" else 0))


def row(size: int, k_of: Callable[[int], int | None], kind: str = "normal") -> Contenders:
    weights = weights_of(size, kind=kind)
    k = k_of(size) and min(k_of(size), np.count_nonzero(weights))
    return lambda: gm.sample(weights, k), rivals.without_replacement(weights, False, k)


def batch(size: int, items: int, k: int | None, is_logits: bool) -> Contenders:
    values = INPUTS["normal"]((size // items, items)).astype(np.float32)
    law = {"logits": values} if is_logits else {"weights": np.exp(values, out=values)}
    return lambda: gm.sample(**law, k=k), rivals.without_replacement(values, is_logits, k)


def replaced(size: int, rows: int, k_of: Callable[[int], int | None]) -> Contenders:
    weights, k = weights_of(rows, size // rows).squeeze(), k_of(size // rows) or 1
    return lambda: gm.sample(weights, k, replace=True), rivals.with_replacement(weights, k)


FORMS: dict[str, Callable[[np.ndarray], object]] = {
    "float16": lambda w: w.clip(0, 1e4).astype(np.float16),
    "bfloat16 tensor": lambda w: torch.from_numpy(w).bfloat16(),
    "float32": lambda w: w.astype(np.float32),
    "float32 tensor": lambda w: torch.from_numpy(w).float(),
    "int64": lambda w: (w + 1).astype(np.int64),
    "bool": lambda w: w > 0.01,
    "strided": lambda w: np.repeat(w, 2)[::2],
    "reversed": lambda w: w[::-1],
    "big-endian": lambda w: w.astype(">f8"),
    "list": lambda w: w.tolist(),
    "pandas": pd.Series,
    "Polars": pl.Series,
}


def in_form(size: int, form: str, k: int | None) -> Contenders:
    """Here the rivals too start from the form that ours gets."""
    given = FORMS[form](weights_of(size))
    others: dict[str, Callable[[], object]] = {}

    def by_keys() -> np.ndarray:
        clocks = RNG.standard_exponential(size) / np.asarray(given)
        best = clocks.argpartition(k or 0)[: k or 1]
        return best[clocks[best].argsort()]

    def by_sums() -> object:
        sums = np.asarray(given).cumsum(dtype=np.float64)
        return sums.searchsorted(RNG.random() * sums[-1])

    if torch.is_tensor(given):
        others = {"torch.multinomial": lambda: torch.multinomial(given, k or 1)}
    else:
        others = {"NumPy keys": by_keys} | ({} if k else {"NumPy cumsum": by_sums})
    if form == "list" and not k:
        others["random.choices"] = lambda: random.choices(range(size), cum_weights=list(accumulate(given)))
    return lambda: gm.sample(given, k), others


def by_columns(size: int, items: int) -> Contenders:
    logits = INPUTS["normal"]((items, size // items)).astype(np.float32)
    return lambda: gm.sample(logits=logits, axis=0), rivals.without_replacement(logits.T, True, None)


def raced(size: int) -> Contenders:
    weights, k = weights_of(size), min(10, size - 1)

    def by_hand() -> object:
        clocks = RNG.standard_exponential(size) / weights
        best = clocks.argpartition(k)[: k + 1]
        best = best[clocks[best].argsort()]
        drawn = weights[best[:k]]
        return best, -np.log(clocks[best]), np.log(drawn / weights.sum()), -np.expm1(-drawn * clocks[best[k]])

    return lambda: gm.race(weights, k), {"NumPy keys": by_hand}


def noise(size: int) -> Contenders:
    return lambda: gm.gumbel_noise(size), {
        "Generator.gumbel": lambda: RNG.gumbel(size=size),
        "NumPy exponentials": lambda: -np.log(RNG.standard_exponential(size)),
        "torch": lambda: torch.rand(size, dtype=torch.float64).log_().neg_().log_().neg_(),
    }


def truncated(size: int) -> Contenders:
    location, upper = RNG.normal(size=(2, size))
    by_hand = {"NumPy": lambda: -np.logaddexp(-upper, np.log(RNG.standard_exponential(size)) - location)}
    return lambda: gm.truncated_gumbel(location, upper), by_hand


def table_built(size: int) -> Contenders:
    weights = weights_of(size)
    return lambda: gm.AliasTable(weights), rivals.table_builds(weights)


def table_drawn(size: int, items: int) -> Contenders:
    weights = weights_of(items)
    table = gm.AliasTable(weights)
    return lambda: table.sample(size), rivals.table_draws(weights, size)


def tokens(size: int, vocabulary: int, cut: str) -> Contenders:
    logits = 3 * torch.randn(size // vocabulary, vocabulary)
    ours, rival = next((ours, rival) for name, _, ours, rival in token_workloads(logits) if name == cut)
    return ours, {"transformers" if "-p" in cut else "torch.topk": rival}


def streamed(size: int, chunk: int, k: int) -> Contenders:
    chunks = [(np.arange(at, at + chunk), weights_of(chunk)) for at in range(0, size, chunk)]

    def ours() -> object:
        reservoir = gm.Reservoir(k)
        for items, weights in chunks:
            reservoir.update(items, weights)
        return reservoir.result()

    def by_hand() -> object:
        kept, clocks, last = np.empty(0, np.int64), np.empty(0), np.inf
        for items, weights in chunks:
            new = RNG.standard_exponential(chunk) / weights
            if len(early := np.flatnonzero(new < last)):
                kept, clocks = np.concatenate((kept, items[early])), np.concatenate((clocks, new[early]))
                if len(kept) > k:
                    best = clocks.argpartition(k - 1)[:k]
                    kept, clocks, last = kept[best], clocks[best], clocks[best[-1]]
        return kept[clocks.argsort()]

    return ours, {"NumPy reservoir": by_hand}


def cells() -> Iterator[Cell]:
    for case, k_of in KS.items():
        yield from (cell("sample", case, size, row, k_of) for size in powers(0, 8))
    for kind in list(INPUTS)[1:]:
        for case in ("one draw", "k=n/100"):
            yield from (cell("sample, by shape", f"{kind}, {case}", n, row, KS[case], kind) for n in powers(3, 6, 3))
    for form in FORMS:
        for k in (None, 10):
            yield from (cell("sample, by form", f"{form}, k={k}", n, in_form, form, k) for n in (30, 1000, 10**6))
    for items in (2, 8, 64, 512, 4096, 65_536):
        for k in dict.fromkeys((None, max(2, items // 8), items)):
            for law in ("weights", "logits"):
                case = f"rows of {items:,} {law}, k={k}"
                yield cell("sample, batched", case, _BATCH, batch, items, k, law == "logits")
        yield cell("sample, batched", f"columns of {items:,} logits", _BATCH, by_columns, items)
    for items in (8, 1000):
        yield from (cell("sample, batched", f"rows of {items:,}", items * n, batch, items, None, True) for n in (4, 64))
    for case in ("one draw", "k=n/100", "k=n"):
        yield from (cell("sample, replace", case, size, replaced, 1, KS[case]) for size in powers(1, 7, 2))
        for items in (8, 1024):
            yield cell("sample, replace", f"rows of {items:,}, {case}", _BATCH, replaced, _BATCH // items, KS[case])
    for function, prepare in (("race", raced), ("gumbel_noise", noise), ("truncated_gumbel", truncated)):
        yield from (cell(function, "one row", size, prepare) for size in (*powers(0, 6, 2), *powers(7, 8)))
    yield from (cell("AliasTable", "build", size, table_built) for size in (*powers(0, 6, 2), 10**7))
    for items in (10, 10**6):
        sizes = 1, *powers(2, 6, 2), 10**7
        yield from (cell("AliasTable", f"draws from {items:,}", size, table_drawn, items) for size in sizes)
    for vocabulary in (100, 1000, 32_000, 256_000):
        for cut in ("top-k 50", "top-p 0.9"):
            for rows in (1, 10, 100):
                yield cell("sample_tokens", f"{cut} of {vocabulary:,}", rows * vocabulary, tokens, vocabulary, cut)
    for chunk, sizes in ((100, (10**4, 10**5)), (10**4, powers(5, 7)), (10**6, powers(6, 8))):
        for k in (10, 10_000):
            yield from (cell("Reservoir", f"chunks of {chunk:,}, k={k:,}", n, streamed, chunk, k) for n in sizes)
