"""What the caller asked of a table, and how names find their columns."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gumbelmax.arguments.distribution import either_of
from gumbelmax.arguments.options import as_count, as_temperature
from gumbelmax.arguments.seeds import STEP_BITS, Seed, as_word, one_seed
from gumbelmax.kernels.values import Law

ESTIMATION_WEIGHT = "estimation_weight"


class Projection(NamedTuple):
    """The columns that a job reads, and those that it gives."""

    numbers: tuple[Hashable, ...]
    labels: tuple[Hashable, ...] = ()
    optional: tuple[Hashable, ...] = ()  # those of the above that a row may lack
    columns: tuple[Hashable, ...] | None = None  # to give; None for all
    added: str | None = None  # the name of a column that the job adds

    @property
    def key_columns(self) -> list[Hashable]:
        return list(dict.fromkeys((*self.numbers, *self.labels)))

    def output_columns(self, available: Sequence[Any], source: str) -> list[Any]:
        chosen = list(available)
        if self.columns is not None:
            chosen = list(dict.fromkeys(find_column(name, available, source) for name in self.columns))
        if self.added is not None and self.added in chosen:
            raise ValueError(f"{source} already has a column {self.added!r}; rename it, or leave it out")
        return chosen

    def needed_columns(self, available: Sequence[Any], source: str) -> list[Any]:
        """The columns that an engine has to read."""
        needed = {*self.output_columns(available, source)}
        needed |= {find_column(name, available, source) for name in self.key_columns}
        return [name for name in available if name in needed]


class Request:
    """The arguments of `sample_rows`, checked."""

    def __init__(
        self,
        k: int,
        *,
        weights: Any,
        logits: Any,
        by: Any,
        columns: Any,
        temperature: float,
        skip_missing: bool,
        id: Any = None,
        seed: Seed = 0,
        step: int = 0,
        estimation_weights: bool = False,
        keep_order: bool = False,
    ) -> None:
        name, column = ("weights", None) if weights is None and logits is None else either_of(weights, logits)
        self.k, self.value_column = as_count(k, "k"), _as_name(column, name)
        self.by, self.id = () if by is None else _as_names(by, "by"), _as_name(id, "id")
        if columns is not None and not (columns := _as_names(columns, "columns")):
            raise ValueError("columns is empty; name at least one, or leave it out for all")
        self.law = Law(name == "logits", as_temperature(temperature))
        self.seed, self.step = one_seed(seed), as_word(step, "step", STEP_BITS)
        self.estimation_weights, self.skip_missing, self.keep_order = estimation_weights, skip_missing, keep_order
        numbers, labels = () if column is None else (column,), self.by if id is None else (*self.by, id)
        optional = self.by + numbers if skip_missing else self.by
        self.projection = Projection(
            numbers, labels, optional, columns, ESTIMATION_WEIGHT if estimation_weights else None
        )

    @property
    def kept(self) -> int:
        """How many of each group the race keeps. The best loser gives the threshold, and its id must be unique too."""
        return self.k + bool(self.estimation_weights or self.id is not None or not self.k)


def _as_name(value: Any, name: str) -> Hashable:
    if value is None or isinstance(value, (str, int, tuple, np.generic)):
        return value
    raise TypeError(f"{name} is a {type(value).__name__}; it must be the name of a column")


def _as_names(value: Any, name: str) -> tuple[Hashable, ...]:
    several = isinstance(value, list | tuple) or type(value).__name__ == "Index"
    return tuple(_as_name(element, name) for element in (value if several else [value]))


def loosely(name: Hashable) -> Hashable:
    """A name without regard to case or stray spaces."""
    return " ".join(name.split()).casefold() if isinstance(name, str) else name


def find_column(name: Hashable, available: Sequence[Any], source: str) -> Any:
    """The column with this name or, failing that, the one that differs only in case or spaces."""
    matches = [column for column in available if column == name]
    matches = matches or [column for column in available if loosely(column) == loosely(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{source} has {len(matches)} columns that could be {name!r}: {matches}; rename one")
    shown = ", ".join(repr(column)[:60] for column in available[:30]) + ", ..." * (len(available) > 30)
    raise ValueError(f"{source} has no column {name!r}; its columns are {shown or 'none'}")


def option(name: str, value: str) -> str:
    """An option, as both the command and the function spell it."""
    return f"--{name.replace('_', '-')} {value} (in Python, {name}={value})"
