"""Time the array functions beside their rivals: `python benchmarks/arrays.py [--all-inputs] [WORDS...]`."""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

import numpy as np
import rivals
import torch
from timing import Call, compare, duration, machine, peak_bytes, store

import gumbelmax as gm

RNG = np.random.default_rng(0)

# Each gives logits of a shape; weights are their exponentials.
INPUTS: dict[str, Callable[[tuple[int, ...]], np.ndarray]] = {
    "normal": lambda shape: 3 * RNG.normal(size=shape),
    "flat": np.zeros,
    "offset": lambda shape: RNG.normal(size=shape) + 1e4,
    "heavy-tailed": lambda shape: RNG.exponential(size=shape),  # the weights are Pareto, with no mean
    "sorted": lambda shape: np.sort(3 * RNG.normal(size=shape)),
    "mostly masked": lambda shape: np.where(
        RNG.permuted(np.broadcast_to(np.arange(shape[-1]) % 10, shape), axis=-1), -np.inf, RNG.normal(size=shape)
    ),
}


@dataclass(frozen=True)
class Workload:
    name: str
    shape: tuple[int, ...]
    dtype: str
    is_logits: bool
    k: int | None
    target: float
    kind: str = "sample"

    def values(self, inputs: str) -> np.ndarray:
        logits = INPUTS[inputs](self.shape)
        return (logits if self.is_logits else np.exp(logits - (9950 if inputs == "offset" else 0))).astype(self.dtype)

    def contenders(self, values: np.ndarray) -> tuple[Call, dict[str, Call]]:
        if self.kind == "table":
            return lambda: gm.AliasTable(values), rivals.table_builds(values)
        if self.kind == "draws":
            table = gm.AliasTable(values)
            return lambda: table.sample(self.k), rivals.table_draws(values, self.k)
        k = self.k and min(self.k, int(np.count_nonzero(values > (-np.inf if self.is_logits else 0), axis=-1).min()))
        others = rivals.without_replacement(values, self.is_logits, k)
        if self.kind == "small":
            others = {"Generator.choice": others["Generator.choice"]}
        return (lambda: gm.sample(logits=values, k=k)) if self.is_logits else (lambda: gm.sample(values, k)), others


WORKLOADS = [
    Workload("64 x 128,256 float32 logits, one draw", (64, 128_256), "f4", True, None, 10),
    Workload("64 x 128,256 float32 logits, k=16", (64, 128_256), "f4", True, 16, 20),
    Workload("1e7 float64 weights, k=100", (10**7,), "f8", False, 100, 20),
    Workload("1e7 float64 weights, k=10,000", (10**7,), "f8", False, 10_000, 8),
    Workload("10,000 x 1,024 float32 logits, k=10", (10_000, 1024), "f4", True, 10, 7),
    Workload("1e6 x 8 float32 logits, one draw", (10**6, 8), "f4", True, None, 2),
    Workload("1e6 x 8 float32 weights, one draw", (10**6, 8), "f4", False, None, 1.5),
    Workload("shuffle of 5e6 float64 weights", (5 * 10**6,), "f8", False, 5 * 10**6, 2.5),
    Workload("5e6 alias draws from 1e6 items", (10**6,), "f8", False, 5 * 10**6, 4, "draws"),
    Workload("alias table of 1e6 items", (10**6,), "f8", False, None, 1, "table"),
    Workload("one call on 20 weights", (20,), "f8", False, None, 2, "small"),
]


def measure(workload: Workload, inputs: str) -> dict:
    values = workload.values(inputs)
    ours, others = workload.contenders(values)
    tensor = torch.from_numpy(values)
    times = compare({"ours": ours, "read": lambda: tensor.amax(-1)}, others)
    seconds = {name: median(rounds) for name, rounds in times.items()}
    rival = min(others, key=seconds.get)
    ratios = [theirs / mine for theirs, mine in zip(times[rival], times["ours"], strict=False)]
    return {
        "work": workload.name,
        "input": inputs,
        "seconds": seconds,
        "rival": rival,
        "ratio": seconds[rival] / seconds["ours"],
        "ratio_range": [min(ratios), max(ratios)],
        "target": workload.target,
        "extra_memory": peak_bytes(ours) / values.nbytes,
    }


def start_up() -> Iterator[tuple[str, float]]:
    code = (
        "from time import perf_counter as now; start = now(); import gumbelmax as gm; imported = now();"
        "gm.sample([[8.0, 1.0, 1.0] * 1000] * 2, 2); print(imported - start, now() - imported)"
    )
    with tempfile.TemporaryDirectory() as cache:
        for name in ("first call, new install", "first call, warm cache"):
            output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": cache})
            imported, called = map(float, output.split())
            yield name, called
    yield "import", imported


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all-inputs", action="store_true", help=f"time each of: {', '.join(INPUTS)}")
    parser.add_argument("words", nargs="*", help="time only workloads with one of these in their name; store nothing")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="rivals")
    print("| work | input | gumbelmax | fastest rival | ratio (range) | target | time / `amax` | memory / input |")
    print("|---" * 8 + "|")
    rows = []
    for workload in WORKLOADS:
        if options.words and not any(word in workload.name for word in options.words):
            continue
        for inputs in INPUTS if options.all_inputs else ["normal"]:
            rows.append(row := measure(workload, inputs))
            seconds, (low, high) = row["seconds"], row["ratio_range"]
            print(
                f"| {workload.name} | {inputs} | {duration(seconds['ours'])}"
                f" | {duration(seconds[row['rival']])}, {row['rival']} | {row['ratio']:.1f}x ({low:.1f}-{high:.1f})"
                f" | {workload.target}x{' MISSED' * (row['ratio'] < workload.target)}"
                f" | {seconds['ours'] / seconds['read']:.2f} | {row['extra_memory']:.1%} |",
                flush=True,
            )
    if not options.words:
        starts = dict(start_up())
        host = machine(["gumbelmax", "numba", "numpy", "scipy", "torch", "jax"])
        print(*(f"{name}: {duration(seconds)}" for name, seconds in starts.items()), host, sep="\n")
        name = "arrays-all-inputs" if options.all_inputs else "arrays"
        print("stored in", store(name, {"machine": host, "start_up": starts, "workloads": rows}))


if __name__ == "__main__":
    main()
