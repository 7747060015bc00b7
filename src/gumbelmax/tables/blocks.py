"""The race over the blocks of a table. Frames, files and clusters all come through here."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.containers import to_numbers
from gumbelmax.arguments.distribution import Distribution, describe_bad_value, first_bad_value
from gumbelmax.arguments.seeds import shard_streams
from gumbelmax.draws import log_inclusion, require_estimable
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.values import BAD_VALUE
from gumbelmax.sampling.ordering import Positions, stable_order
from gumbelmax.sampling.selection import first_k
from gumbelmax.sampling.small import try_small
from gumbelmax.streams.contest import Contest
from gumbelmax.streams.entrants import Entrants, find_entrants
from gumbelmax.streams.labels import Labels, first_null, to_arrow
from gumbelmax.tables.numbers import PLAIN, BadCell, Notation, to_floats
from gumbelmax.tables.request import Request
from gumbelmax.tables.tally import Tally
from gumbelmax.threads import run_ahead

ID_WINDOW = 2**22  # rows: their hashes take 32 MB


class Block(NamedTuple):
    """Consecutive rows of a table, from position `first`."""

    first: int
    size: int
    columns: Mapping[Hashable, Any]  # the request's key columns, under its names for them
    locate: Callable[[int], str]  # where a row is, in the user's terms
    rows: Any = None  # a `Column` of the whole rows, if the source cannot fetch them afterwards
    notation: Notation = PLAIN


Task = Callable[[], Iterable[Block]]


class Heat(NamedTuple):
    """What one block contributes."""

    entrants: Entrants
    hashes: Positions | None
    tally: Tally | None


class Winners(NamedTuple):
    """`order` picks the winners out of `leaders`, which are in input order. It and the weights are in output order."""

    leaders: Entrants
    order: Positions
    estimation_weights: NDArray[np.float64] | None


def run_heats(
    tasks: Iterable[Task], request: Request, contest: Contest, *, shard: int = 0, tally: bool = False
) -> Iterator[Heat]:
    """Read and race blocks on threads, add them to the contest in order, and yield each once it is in."""

    def run(task: Task) -> list[Heat]:
        return [run_heat(block, request, shard, contest.floor, tally) for block in task()]

    for heats in run_ahead(partial(run, task) for task in tasks):
        for heat in heats:
            contest.add(heat.entrants, heat.hashes)
            yield heat


def run_heat(block: Block, request: Request, shard: int = 0, floor: float = LOWEST_KEY, tally: bool = False) -> Heat:
    values, skipped = block_values(block, request)
    batch = Distribution.of(values, *request.law)
    groups = block_labels(block, request.by)
    ids = hashes = None
    if request.id is not None:
        ids = block_labels(block, [request.id])
        if (missing := first_null(ids.columns[0])) is not None:
            _refuse(block, request.id, BadCell(missing, "is missing; every row needs an id"))
        hashes = Labels(groups.columns + ids.columns).hashes()
    streams = shard_streams(request.seed, request.step, shard)
    found = find_entrants(batch, request.kept, streams, block.first, floor, hashes, groups if request.by else None)
    if found is None:
        refuse_values(block, request, values)
    entrants, indices = found
    entrants.ids, entrants.payload = ids and ids.take(indices), block.rows and block.rows.take(indices)
    return Heat(entrants, hashes, Tally.of(values, request.law.is_logits, skipped, block.locate) if tally else None)


def first_rows(block: Block, request: Request) -> Positions:
    """The winners in output order, where one block is the whole table and only its values matter."""
    values, law, k = block_values(block, request)[0], request.law, min(request.k, block.size)
    winners = try_small(*to_numbers(values, "weights"), law.is_logits, k, law.temperature, request.seed, request.step)
    if winners is None:
        if not block.size:
            return np.arange(0)
        batch = Distribution.of(values, *law)
        padded, status = first_k(batch, max(1, k), shard_streams(request.seed, request.step, 0))
        if status & BAD_VALUE:
            refuse_values(block, request, values)
        winners = (padded[padded >= 0] if status else padded[0])[:k]
    return np.sort(winners) if request.keep_order else winners


def block_labels(block: Block, names: Iterable[Hashable]) -> Labels:
    return Labels(tuple(to_arrow(block.columns[name], f"column {name!r}") for name in names))


def block_values(block: Block, request: Request) -> tuple[NDArray[Any], int]:
    """The block's weights or logits, and how many were missing. Those are masked, so the others keep their noise."""
    if request.value_column is None:
        return np.broadcast_to(1.0, block.size), 0
    try:
        values = to_floats(block.columns[request.value_column], block.notation, request.law.masked)
    except BadCell as fault:
        _refuse(block, request.value_column, fault)
    if request.skip_missing and (missing := np.isnan(values)).any():
        return np.where(missing, request.law.masked, values), int(missing.sum())
    return values, 0


def refuse_values(block: Block, request: Request, values: NDArray[Any]) -> NoReturn:
    """Name the first bad one of `block_values`."""
    is_logits, cells = request.law.is_logits, block.columns[request.value_column]
    (index,) = first_bad_value(values, is_logits) or (0,)
    fault = describe_bad_value(values[index], is_logits)
    if np.isnan(values[index]):
        cell = float(values[index]) if isinstance(cells, np.ndarray) else cells[index].as_py()
        shown = "empty" if cell is None or cell == "" else repr(cell)
        fault = f"is {shown}; to skip such rows, pass --skip-missing (in Python, skip_missing=True)"
    _refuse(block, request.value_column, BadCell(index, fault))


def _refuse(block: Block, column: Hashable, cell: BadCell) -> NoReturn:
    raise ValueError(f"{block.locate(cell.index)}: {column!r} {cell.fault}") from None


def winners_of(contest: Contest, request: Request) -> Winners:
    leaders, order, bars = contest.outcome()
    weights = None
    if request.estimation_weights:
        thresholds = np.where(bars >= 0, leaders.keys[:, bars], -np.inf)
        require_estimable(request.k, bool((thresholds[0] > -np.inf).any()), not request.law.temperature)
        weights = np.exp(-log_inclusion(leaders.keys[2, order], thresholds, request.law.temperature))
    if request.keep_order:
        ascending = stable_order(order)
        order, weights = order[ascending], None if weights is None else weights[ascending]
    return Winners(leaders, order, weights)
