"""What the caller asked of a table, and how names find their columns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gumbelmax.arguments.options import as_count, as_temperature
from gumbelmax.arguments.seeds import STEP_BITS, as_word, one_seed

ESTIMATION_WEIGHT = "estimation_weight"


@dataclass(frozen=True)
class Projection:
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


@dataclass(frozen=True)
class Request:
    k: int
    weights: Hashable = None
    logits: Hashable = None
    by: tuple[Hashable, ...] = ()
    id: Hashable = None
    columns: tuple[Hashable, ...] | None = None
    seed: int = 0
    step: int = 0
    temperature: float = 1.0
    estimation_weights: bool = False
    skip_missing: bool = False
    keep_order: bool = False

    @classmethod
    def checked(cls, **given: Any) -> "Request":
        if given["weights"] is not None and given["logits"] is not None:
            raise TypeError("give either weights or logits, not both")
        checked = {name: check(given[name], name) for name, check in _CHECKS.items() if name in given}
        request = cls(**given | checked)
        if request.columns == ():
            raise ValueError("columns is empty; name at least one, or leave it out for all")
        return request

    @property
    def value_column(self) -> Hashable:
        return self.weights if self.logits is None else self.logits

    @property
    def kept(self) -> int:
        """How many of each group the race keeps. The best loser gives the threshold, and its id must be unique too."""
        return self.k + bool(self.estimation_weights or self.id is not None or not self.k)

    @cached_property
    def projection(self) -> Projection:
        numbers, ids = (() if name is None else (name,) for name in (self.value_column, self.id))
        optional = (*self.by, *(numbers if self.skip_missing else ()))
        added = ESTIMATION_WEIGHT if self.estimation_weights else None
        return Projection(numbers, (*self.by, *ids), optional, self.columns, added)


def _as_name(value: Any, name: str) -> Hashable:
    if value is None or isinstance(value, str | int | tuple | np.generic):
        return value
    raise TypeError(f"{name} is a {type(value).__name__}; it must be the name of a column")


def _as_names(value: Any, name: str) -> tuple[Hashable, ...] | None:
    if value is None:
        return None
    several = isinstance(value, list | tuple) or type(value).__name__ == "Index"
    return tuple(_as_name(element, name) for element in (value if several else [value]))


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "k": as_count,
    "weights": _as_name,
    "logits": _as_name,
    "by": lambda value, name: _as_names(value, name) or (),
    "id": _as_name,
    "columns": _as_names,
    "temperature": lambda value, _: as_temperature(value),
    "seed": lambda value, name: one_seed(value),
    "step": lambda value, name: as_word(value, name, STEP_BITS),
}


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
