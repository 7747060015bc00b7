"""Time the exact probabilities and policy evaluation. Writes a log of 1.7 GB to a temporary folder."""

import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import winning
from timing import Call, compare, duration, machine, run_command, store

import gumbelmax as gm

RNG = np.random.default_rng(0)
REQUESTS, CANDIDATES, K = 10**6, 200, 10
RANK_WEIGHTS = 1 / np.arange(1, K + 1)


def rivals(logits: np.ndarray) -> dict[str, Call]:
    weights = np.exp(logits)

    def simulate() -> np.ndarray:
        clocks = RNG.standard_exponential((1000, len(logits))) / weights
        return np.bincount(clocks.argpartition(K - 1)[:, :K].ravel(), minlength=len(logits)) / 1000

    def integrate() -> np.ndarray:  # its Gumbel noise has unit variance unless told otherwise
        return winning.top_k_probabilities(-logits, K, D=np.full(len(logits), np.pi**2 / 6), base="gumbel")

    np.testing.assert_allclose(integrate(), gm.inclusion_probabilities(logits=logits, k=K), atol=1e-3)
    return {"1,000 slates in NumPy": simulate, "winning": integrate}


def make_log(requests: int) -> dict[str, np.ndarray]:
    logging = RNG.standard_normal((requests, CANDIDATES), np.float32)
    target = logging + 0.3 * RNG.standard_normal(logging.shape, np.float32)
    slates = gm.sample(logits=logging, k=K)
    rewards = RNG.random(slates.shape) < 0.2 * RANK_WEIGHTS
    return {"slates": slates, "rewards": rewards, "logging_logits": logging, "target_logits": target}


def write_log(path: Path) -> None:
    def part() -> pa.Table:
        lists = {n: pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]) for n, x in make_log(50_000).items()}
        return pa.table({name: column.cast(pa.list_(column.type.value_type)) for name, column in lists.items()})

    with pq.ParquetWriter(path, part().schema) as writer:
        for _ in range(REQUESTS // 50_000):
            writer.write_table(part())


def main() -> None:
    rows = []

    def row(name: str, target: str, call: Call, others: dict[str, Call] | None = None, per: int = 1) -> None:
        seconds = {who: median(times) for who, times in compare({"ours": call}, others or {}).items()}
        ours = seconds.pop("ours") / per
        rows.append({"work": name, "seconds": ours, "ratios": {who: time / ours for who, time in seconds.items()}})
        shown = "; ".join(f"{who} {duration(time)}, {time / ours:,.0f}x" for who, time in seconds.items())
        print(f"| {name} | {duration(ours)} | {shown} | {target} |", flush=True)

    print("| work | gumbelmax | rivals, and our ratio | target |\n|---|---|---|---|")
    for spread in (1, 3):
        batch = spread * RNG.normal(size=(1000, 1000))
        name, others = f"inclusions, n=1,000, k=10, spread {spread}", rivals(batch[0])
        row(name, "300x; 1,000x", lambda x=batch[0]: gm.inclusion_probabilities(logits=x, k=K), others)
        row(f"{name}, each of 1,000 rows", "", lambda x=batch: gm.inclusion_probabilities(logits=x, k=K), others, 1000)
    logits = RNG.normal(size=10**6)
    row("inclusions, n=1e6, k=1e4", "0.2 s", lambda: gm.inclusion_probabilities(logits=logits, k=10**4))
    log = make_log(50_000)
    logits, slates = log["logging_logits"][:10_000], log["slates"][:10_000]
    for name, call in {
        "placements": lambda: gm.placement_probabilities(logits=logits, k=K),
        "a ranking's probability": lambda: gm.ranking_log_prob(logits=logits, ranking=slates),
        "a set's probability": lambda: gm.subset_log_prob(logits=logits, subset=slates),
    }.items():
        row(f"{name}, n=200, k=10, each of 10,000 rows", "", call, per=10_000)
    evaluate = lambda: gm.evaluate_policy(**log, rank_weights=RANK_WEIGHTS)  # noqa: E731
    row("`evaluate_policy`, n=200, k=10, each of 50,000 requests", "", evaluate, per=50_000)
    with tempfile.TemporaryDirectory() as folder:
        write_log(path := Path(folder) / "log.parquet")
        seconds, megabytes = run_command("evaluate", path, "--rank-weights", ",".join(map(str, RANK_WEIGHTS)))
    rows.append({"work": "gumbelmax evaluate, 1e6 requests", "seconds": seconds, "megabytes": megabytes})
    print(f"| `gumbelmax evaluate`, 1e6 such requests | {duration(seconds)}, {megabytes:.0f} MB | | 60 s, 1 GB |")
    host = machine(["gumbelmax", "numba", "numpy", "scipy", "winning"])
    print(host, "stored in", store("probabilities", {"machine": host, "workloads": rows}))


if __name__ == "__main__":
    main()
