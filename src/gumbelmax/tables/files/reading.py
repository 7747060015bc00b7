"""The options for reading files, and what every format's reader offers."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from gumbelmax.arguments.options import as_integer
from gumbelmax.sampling.ordering import Positions
from gumbelmax.tables.blocks import Task
from gumbelmax.tables.numbers import PLAIN, Notation
from gumbelmax.tables.request import Projection

FORMATS = ("csv", "tsv", "jsonl", "parquet")


@dataclass(frozen=True)
class Reading:
    format: str | None = None
    delimiter: str | None = None
    quote: str | None = None
    header_line: int | None = None
    encoding: str = "utf-8"
    notation: Notation = PLAIN

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"format is {self.format!r}; it must be one of {', '.join(FORMATS)}")
        for name, mark in (("delimiter", self.delimiter), ("quote", self.quote or None)):
            if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in "\r\n\0"):
                raise ValueError(f"{name} is {mark!r}; it must be one ASCII character")
        if self.delimiter == self.quote_mark:
            raise ValueError(f"delimiter and quote are both {self.delimiter!r}; they must differ")
        if self.header_line is not None and as_integer(self.header_line, "header_line") < 1:
            raise ValueError(f"header_line is {self.header_line}; lines count from 1")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError(f"encoding is {self.encoding!r}; use a name such as 'cp1252' or 'utf-16'") from None

    @property
    def quote_mark(self) -> str:
        return '"' if self.quote is None else self.quote


class Reader(Protocol):
    wanted: Projection
    notes: list[str]  # choices that the user may want to know of

    def tasks(self) -> Iterator[Task]:
        """The first pass."""

    def columns(self) -> list[str]:
        """After it: the columns to output. Raises if the request's are wrong."""

    def fetch(self, places: Positions) -> Iterator[pa.Table]:
        """The rows at ascending positions, in a form of the reader's own."""

    def decode(self, fetched: pa.Table | None) -> pa.Table:
        """Fetched rows, or none, as the output's columns."""
