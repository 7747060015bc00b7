"""Evaluate a log in Parquet or JSON Lines files, whose columns hold lists."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gumbelmax.arguments.indices import BadEntry, require
from gumbelmax.policy.evaluation import PolicyEvaluator
from gumbelmax.streams.labels import contiguous
from gumbelmax.tables.blocks import Block, Task
from gumbelmax.tables.files.locating import DataFile
from gumbelmax.tables.files.reading import Reading
from gumbelmax.tables.files.results import reader_for
from gumbelmax.tables.request import Projection
from gumbelmax.threads import run_ahead

_PADDING = {"slates": -1, "target_slates": -1, "rewards": 0, "logging_logits": -np.inf, "target_logits": -np.inf}
_PADDED_NUMBERS = 2**22  # at a time, so that one long row does not widen a whole block


def evaluate_files(
    files: list[DataFile],
    columns: Mapping[str, str],
    new_evaluator: Callable[[], PolicyEvaluator],
    progress: Callable[[int], None],
) -> PolicyEvaluator:
    """`columns` gives the column for each argument of `PolicyEvaluator.update`."""
    if files[0].format not in ("parquet", "jsonl"):
        raise ValueError(f"{files[0].name} is {files[0].format}; a log has lists, so it must be Parquet or JSON Lines")
    is_json = files[0].format == "jsonl"
    lists = tuple(column for name, column in columns.items() if name != "users")
    wanted = Projection(lists, (columns["users"],) if "users" in columns else ())
    reader = reader_for(files, wanted, Reading(), lambda _: progress)

    def evaluated(task: Task) -> PolicyEvaluator:
        evaluator = new_evaluator()
        for block in task():
            _add_block(evaluator, block, columns, is_json)
        return evaluator

    total = new_evaluator()
    for part in run_ahead(partial(evaluated, task) for task in reader.tasks()):
        total.merge(part)
    return total


def _add_block(evaluator: PolicyEvaluator, block: Block, columns: Mapping[str, str], is_json: bool) -> None:
    start = 0
    try:
        lists = {name: _as_lists(block.columns[column], name) for name, column in columns.items() if name != "users"}
        lengths = {name: pc.list_value_length(column).to_numpy() for name, column in lists.items()}
        for name, like in (("rewards", "slates"), ("target_logits", "logging_logits")):
            if name in lengths and (unlike := np.flatnonzero(lengths[name] != lengths[like])).size:
                row = int(unlike[0])
                fault = f"has {lengths[name][row]} entries, but {columns[like]!r} has {lengths[like][row]}"
                raise BadEntry(name, (row,), fault)
        for start, stop in _stretches(lengths["logging_logits"]):
            arguments: dict[str, Any] = {
                name: _matrix(column[start:stop], lengths[name][start:stop], name, is_json)
                for name, column in lists.items()
            }
            if "target_slates" in arguments:  # padding would let them reach past a short list
                slates = arguments["target_slates"]
                listed = slates < lengths["logging_logits"][start:stop, None]
                require(listed, "target_slates", slates, "this request has no such candidate")
            if "users" in columns:
                arguments["users"] = block.columns[columns["users"]][start:stop]
            evaluator.update(**arguments)
    except BadEntry as error:
        row, *rest = error.index
        raise ValueError(f"{block.locate(start + row)}: {columns[error.name]!r}{rest or ''} {error.fault}") from None


def _stretches(lengths: Any) -> Iterator[tuple[int, int]]:
    at_once = max(1, _PADDED_NUMBERS // int(lengths.max(initial=1)))
    return ((start, start + at_once) for start in range(0, len(lengths), at_once))


def _as_lists(column: Any, name: str) -> pa.Array:
    column, types = contiguous(column), pa.types
    if column.null_count:
        raise BadEntry(name, (pc.index(column.is_null(), True).as_py(),), "is missing")
    kinds = [types.is_integer, types.is_null] + [types.is_floating, types.is_boolean] * ("slates" not in name)
    if not hasattr(column.type, "value_type") or types.is_dictionary(column.type):
        raise BadEntry(name, (0,), f"has type {column.type}; it must hold a list in every row")
    if not any(is_kind(column.type.value_type) for is_kind in kinds):
        what = "the positions of candidates, as integers" if "slates" in name else "numbers"
        raise BadEntry(name, (0,), f"has type {column.type}; its lists must hold {what}")
    return column


def _matrix(column: pa.Array, lengths: Any, name: str, is_json: bool) -> Any:
    values, width = column.flatten(), max(1, int(lengths.max()))
    if not pa.types.is_floating(values.type):
        values = values.cast(pa.int64() if "slates" in name else pa.float64(), safe=False)
    present = np.arange(width) < lengths[:, None]
    if values.null_count:
        if is_json and "logits" in name:  # JSON has no infinity, and most writers put null in its place
            values = values.fill_null(-np.inf)
        elif "slates" in name:
            place = np.argwhere(present)[pc.index(values.is_null(), True).as_py()]
            raise BadEntry(name, tuple(place), "is null; pad slates with -1, or leave them short")
    numbers = values.to_numpy(zero_copy_only=False)
    if numbers.size == present.size:
        return numbers.reshape(present.shape)
    matrix = np.full(present.shape, _PADDING[name], numbers.dtype)
    matrix[present] = numbers
    return matrix
