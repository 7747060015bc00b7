"""Test the noise hard: `python benchmarks/noise.py [DRAWS]`, with 1e9 draws in each of three arrangements by default.

Each arrangement fills matrices whose rows differ by consecutive seeds, noise rows or steps, and whose columns are
consecutive items. All tests are chi-square tests of `U = exp(-clock)`, which should be independent and uniform.
"""

import argparse
import sys
from collections.abc import Callable

import numpy as np
from numba import njit
from scipy import stats
from timing import machine, store

import gumbelmax as gm

BLOCK, ROWS, ITEMS = 64, 4096, 1024
CELLS, FINE_CELLS = 32, 2**16
LAGS = 1, 2, 4, 63, 64  # within a Philox call, between calls, and between blocks
TAIL_DEPTHS = np.arange(2, 26)  # cells between 2**-depth and half that; the last takes all that is rarer
FALSE_ALARM = 1e-3  # for the whole run

Source = Callable[[int], np.ndarray]


def consecutive(chunk: int) -> np.ndarray:
    return np.arange(chunk * ROWS, (chunk + 1) * ROWS)


ARRANGEMENTS: dict[str, Source] = {
    "seeds": lambda chunk: gm.gumbel_noise((ROWS, ITEMS), seed=consecutive(chunk)),
    "rows": lambda chunk: gm.gumbel_noise((ROWS, ITEMS), seed=2**32 + chunk),
    "steps": lambda chunk: gm.gumbel_noise((ROWS, ITEMS), seed=np.full(ROWS, 2**40), step=consecutive(chunk)),
}


@njit
def add_counts(uniform, fine, tails, pairs, places, winners, both_rare):
    cells = (uniform * CELLS).astype(np.int64)
    for row in range(ROWS):
        for item in range(ITEMS):
            u, cell = uniform[row, item], cells[row, item]
            fine[int(u * FINE_CELLS)] += 1
            places[item % BLOCK, cell] += 1
            if min(u, 1 - u) < 0.25:
                tails[int(u < 0.5), min(int(-np.log2(min(u, 1 - u))), TAIL_DEPTHS[-1]) - TAIL_DEPTHS[0]] += 1
        # No draw is in two pairs of one test, so that its counts are multinomial.
        for test, lag in enumerate(LAGS):
            for start in range(0, ITEMS - 2 * lag + 1, 2 * lag):
                for item in range(start, start + lag):
                    pairs[test, cells[row, item], cells[row, item + lag]] += 1
        if row % 2:
            for item in range(ITEMS):
                pairs[-1, cells[row - 1, item], cells[row, item]] += 1
        for start in range(0, ITEMS, BLOCK):
            block = uniform[row, start : start + BLOCK]
            winners[block.argmax()] += 1
            both_rare[min((block > 1 - 2.0**-10).sum(), len(both_rare) - 1)] += 1


def p_values(source: Source, chunks: int) -> dict[str, float]:
    shapes = FINE_CELLS, (2, len(TAIL_DEPTHS)), (len(LAGS) + 1, CELLS, CELLS), (BLOCK, CELLS), BLOCK, 5
    counts = fine, tails, pairs, places, winners, both_rare = [np.zeros(shape, np.int64) for shape in shapes]
    for chunk in range(chunks):
        add_counts(np.exp(-np.exp(-source(chunk))).clip(0, 1 - 2.0**-53), *counts)
    draws, chances = fine.sum(), 2.0 ** -(TAIL_DEPTHS + 1.0)
    chances[-1] *= 2
    rare = stats.binom(BLOCK, 2.0**-10)

    def test(observed: np.ndarray, chances: np.ndarray | None = None, constraints: int = 1) -> float:
        expected = None if chances is None else chances * observed.sum()
        return float(stats.chisquare(observed.ravel(), expected, ddof=constraints - 1).pvalue)

    return {
        f"{FINE_CELLS:,} equal cells": test(fine),
        **{
            f"{side} tail": test(np.append(tail, draws - tail.sum()), np.append(chances, 0.75))
            for side, tail in zip(("winning", "losing"), tails, strict=True)
        },
        **{f"items {lag} apart": test(table) for lag, table in zip(LAGS, pairs, strict=False)},
        "neighbouring rows": test(pairs[-1]),
        "each place in a block": test(places, constraints=BLOCK),
        "the place of a block's winner": test(winners),
        "rare winners in one block": test(both_rare, np.append(rare.pmf(range(4)), rare.sf(3))),
    }


def half_precision(chunk: int) -> np.ndarray:
    """A control, which the tests must reject."""
    return ARRANGEMENTS["rows"](chunk).astype(np.float16).astype(np.float64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("draws", nargs="?", type=float, help="store nothing")
    draws = parser.parse_args().draws
    chunks = -int(-(draws or 1e9) // (ROWS * ITEMS))
    results = {name: p_values(source, chunks) for name, source in ARRANGEMENTS.items()}
    print("| p-value of | " + " | ".join(results) + " |\n" + "|---" * (len(results) + 1) + "|")
    for test in results["seeds"]:
        print(f"| {test} | " + " | ".join(f"{found[test]:.3f}" for found in results.values()) + " |")
    found = [p for tests in results.values() for p in tests.values()]
    control = min(p_values(half_precision, 1).values())
    print(f"{chunks * ROWS * ITEMS:,} draws each; the least of {len(found)} p-values is {min(found):.2g}")
    print(f"noise rounded to float16 gives {control:.2g} on {ROWS * ITEMS:,} draws")
    if not draws:
        store("noise", {"machine": machine(["gumbelmax", "numba"]), "draws": chunks * ROWS * ITEMS, "p": results})
    sys.exit(not control < FALSE_ALARM / len(found) < min(found))


if __name__ == "__main__":
    main()
