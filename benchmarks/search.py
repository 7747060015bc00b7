"""Time A* sampling, perturb-and-MAP, posterior noise and jump processes. Name some groups to run only those."""

import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any
from unittest.mock import patch

import maxflow
import numpy as np
from scipy import special, stats
from timing import Call, compare, duration, machine, store

import gumbelmax as gm

RNG = np.random.default_rng(0)
Row = dict[str, Any]


def timed(work: str, ours: Call, rivals: dict[str, Call], per: int = 1, **notes: Any) -> Row:
    seconds = {who: median(times) / per for who, times in compare({"ours": ours}, rivals).items()}
    own, rival = seconds.pop("ours"), min(seconds, key=seconds.get)
    return {"work": work, "seconds": own, "rival": rival, "rival_seconds": seconds[rival]} | notes


def against_rejection(work: str, log_ratio: Any, bound: Any, proposal: list[Any], draw: Any, size: int) -> Row:
    """A sample by rejection costs the time of a proposal over the chance that it is accepted."""
    top = bound(*np.transpose([frozen.support() for frozen in proposal])[:, None])[0]
    pilot, batch = gm.astar_sample(log_ratio, bound, proposal, 10_000, seed=0), 2**15
    accepted = np.exp(gm.log_partition(pilot.keys).value - top)

    def reject() -> np.ndarray:
        points = draw((batch, len(proposal)))
        return points[top - log_ratio(points) < RNG.standard_exponential(batch)]

    ours = lambda: gm.astar_sample(log_ratio, bound, proposal, size)  # noqa: E731
    note = f"{pilot.evaluations / 10_000:.3g} evaluations; rejection accepts {accepted:.2g}"
    row = timed(f"A*, {work}, each of {size:,}", ours, {"NumPy rejection": reject}, size, note=note)
    return row | {"rival_seconds": row["rival_seconds"] * size / (batch * accepted)}


def bell(centre: list[float], width: float) -> tuple[Any, Any]:
    def log_ratio(x: np.ndarray) -> np.ndarray:
        return sum((column - middle) ** 2 for column, middle in zip(x.T, centre, strict=True)) * (-0.5 / width**2)

    return log_ratio, lambda low, high: log_ratio(np.clip(centre, low, high))


def astar() -> Iterator[Row]:
    def sine(x: np.ndarray) -> np.ndarray:
        return np.sin(x[:, 0])

    def bound(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.maximum(sine(np.clip(np.pi / 2, low, high)), sine(high))

    circle = [stats.uniform(0, 2 * np.pi)], lambda shape: RNG.uniform(0, 2 * np.pi, shape)
    yield against_rejection("exp(sin x)", sine, bound, *circle, 20_000)
    peak, normal = bell([1.0, -0.5], 0.004), RNG.standard_normal
    for size in (10, 1000):
        yield against_rejection("a peak in 2-D", *peak, [stats.norm()] * 2, normal, size)
    yield against_rejection(
        "the same, Laplace prior", *peak, [stats.laplace()] * 2, lambda n: RNG.laplace(size=n), 1000
    )
    yield against_rejection("a peak in 4-D", *bell([1.0, -0.5, 0, 0.3], 0.05), [stats.norm()] * 4, normal, 1000)


def share_outside(unaries: np.ndarray, solve: Any, size: int) -> float:
    """The share of a call that is spent outside the solver, on one thread."""
    inside, name = [], "solve_rows" if hasattr(solve, "solve_rows") else "__call__"
    plain = getattr(solve, name)

    def clocked(*arguments: Any) -> Any:
        start = time.perf_counter()
        answer = plain(*arguments)
        inside.append(time.perf_counter() - start)
        return answer

    shares = []
    with patch.dict(os.environ, GUMBELMAX_NUM_THREADS="1"), patch.object(solve, name, clocked):
        for _ in range(3):
            inside.clear()
            start = time.perf_counter()
            gm.perturb_and_map(unaries, clocked if name == "__call__" else solve, size)
            shares.append(1 - sum(inside) / (time.perf_counter() - start))
    return median(shares)


def perturbed(work: str, unaries: np.ndarray, make: Any, size: int, rival: str, by_hand: Any) -> Row:
    """`make` builds our solver, within the time. `by_hand` solves a batch of unaries."""
    solve, noisy = make(), unaries + RNG.gumbel(size=(2, *unaries.shape))
    np.testing.assert_array_equal(by_hand(noisy), [solve(each)[0] for each in noisy])
    rivals = {rival: lambda: by_hand(unaries - np.log(RNG.standard_exponential((size, *unaries.shape))))}
    note = f"{share_outside(unaries, solve, size):.0%} outside the solver"
    return timed(f"{work}, {size:,} states", lambda: gm.perturb_and_map(unaries, make(), size), rivals, note=note)


def viterbi(unaries: np.ndarray, pairwise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    forward = np.ascontiguousarray(unaries.transpose(1, 2, 0))  # samples last, so that NumPy's loops are long
    for i in range(1, len(forward)):
        forward[i] += (forward[i - 1][:, None] + pairwise[:, :, None]).max(0)
    states = [forward[-1].argmax(0)]
    for scores in forward[-2::-1]:
        states.append((scores + pairwise[:, states[-1]]).argmax(0))
    return np.transpose(states[::-1]), forward[-1].max(0)


def chains() -> Iterator[Row]:
    for length, labels, size in ((5, 2, 200_000), (100, 10, 2000), (200, 100, 50), (20_000, 4, 4)):
        unaries, pairwise = RNG.normal(size=(length, labels)), RNG.normal(size=(labels, labels))
        by_hand = lambda batch, pairwise=pairwise: viterbi(batch, pairwise)[0]  # noqa: E731
        work = f"chain of {length:,} with {labels} labels"
        yield perturbed(work, unaries, partial(gm.ChainSolver, pairwise), size, "NumPy Viterbi", by_hand)
    unaries, pairwise = RNG.normal(size=(20, 5)), RNG.normal(size=(5, 5))

    def own(given: np.ndarray) -> tuple[np.ndarray, float]:
        states, scores = viterbi(given[None].copy(), pairwise)
        return states[0], scores[0]

    by_hand = lambda batch: [own(each)[0] for each in batch]  # noqa: E731
    yield perturbed("chain of 20, a caller's NumPy solver", unaries, lambda: own, 500, "the same in a loop", by_hand)


def cut_by_pymaxflow(unaries: np.ndarray, coupling: float) -> np.ndarray:
    """Small images share a graph, which is faster than one each."""
    structure, states = np.zeros((3, 3, 3)), []
    structure[1, 1, 2] = structure[1, 2, 1] = 1
    for batch in np.array_split(unaries, min(len(unaries), unaries.size // 2**14 + 1)):
        graph, fields = maxflow.GraphFloat(batch.size // 2, batch.size), batch[..., 1] - batch[..., 0]
        nodes = graph.add_grid_nodes(fields.shape)
        graph.add_grid_edges(nodes, coupling, structure, symmetric=True)
        graph.add_grid_tedges(nodes, (-fields).clip(0), fields.clip(0))
        graph.maxflow()
        states.append(graph.get_grid_segments(nodes))
    return np.concatenate(states)


def graphs() -> Iterator[Row]:
    cases = [(3, 1, 0.5, 50_000), (64, 2.2, 1, 100), (1000, 2.2, 1, 4), (200, 0, 0.5, 8), (200, 0, 1.5, 4)]
    for side, evidence, coupling, size in cases:
        truth = np.sin(np.arange(side) / 9)[:, None] > np.cos(np.arange(side) / 14)
        unaries = evidence * np.eye(2)[(truth ^ (RNG.random(truth.shape) < 0.1)).astype(int)]
        work = f"{side:,} x {side:,} {'noisy image' if evidence else 'grid with no evidence'}, coupling {coupling}"
        by_hand = lambda batch, coupling=coupling: cut_by_pymaxflow(batch, coupling)  # noqa: E731
        yield perturbed(work, unaries, partial(gm.CutSolver.grid, truth.shape, coupling), size, "PyMaxflow", by_hand)


def others() -> Iterator[Row]:
    for rows, items in ((200_000, 4), (64, 50_000)):
        logits, winners = RNG.normal(size=(rows, items)), RNG.integers(items, size=rows)

        def by_hand(logits: np.ndarray = logits, winners: np.ndarray = winners) -> np.ndarray:
            clocks, won = RNG.standard_exponential(logits.shape), (np.arange(len(logits)), winners)
            first, clocks[won] = clocks[won], 0
            return -np.log(clocks + first[:, None] * special.softmax(logits, 1))

        ours = lambda logits=logits, winners=winners: gm.posterior_noise(logits, winners)  # noqa: E731
        yield timed(f"`posterior_noise`, {rows:,} x {items:,}", ours, {"NumPy": by_hand})
    for events, jumps in ((2, 10_000), (1000, 2000)):
        table = RNG.dirichlet(np.ones(events), 2)
        rates, jump = table.__getitem__, lambda state, event: event % 2

        def direct(rates: Any = rates, jump: Any = jump, until: int = jumps) -> tuple[np.ndarray, np.ndarray]:
            times, states = [0.0], [0]
            while times[-1] < until:
                sums = rates(states[-1]).cumsum()
                times.append(times[-1] + RNG.standard_exponential() / sums[-1])
                states.append(jump(states[-1], int(sums.searchsorted(RNG.random() * sums[-1]))))
            return np.array(times), np.array(states)

        ours = lambda rates=rates, jump=jump, until=jumps: gm.simulate_jumps(rates, jump, 0, until)  # noqa: E731
        yield timed(f"`simulate_jumps`, {events:,} events, each jump", ours, {"NumPy direct method": direct}, jumps)


def main() -> None:
    groups, rows = {group.__name__: group for group in (astar, chains, graphs, others)}, []
    print("| work | gumbelmax | rival | ratio | notes |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or groups:
        for row in groups[name]():
            rows.append(row)
            ours, rival = row["seconds"], row["rival_seconds"]
            cells = row["work"], duration(ours), f"{duration(rival)}, {row['rival']}", f"{rival / ours:,.2f}x"
            print(f"| {' | '.join(cells)} | {row.get('note', '')} |", flush=True)
    if not sys.argv[1:]:
        host = machine(["gumbelmax", "numba", "numpy", "scipy", "ortools", "PyMaxflow"])
        print(host, "stored in", store("search", {"machine": host, "workloads": rows}))


if __name__ == "__main__":
    main()
