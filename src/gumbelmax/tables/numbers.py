"""Turn a column of weights or logits, of numbers or of text, into a NumPy array."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gumbelmax.sampling.ordering import Positions
from gumbelmax.streams.labels import decoded
from gumbelmax.tables.request import option

_MISSING = "", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"
_FLOATS = pa.float64(), pa.float32()
NONZERO = r"^[^eE]*[1-9]"  # matches the text of a number that is neither 0 nor infinite
_SPACES = " \u00a0\u202f"


class BadCell(Exception):
    """A fault in the cell at `index` of a block. Whoever knows the block adds the file, line and column."""

    def __init__(self, index: int, fault: str) -> None:
        super().__init__(index, fault)
        self.index, self.fault = index, fault


@dataclass(frozen=True)
class Notation:
    """How numbers are written. Without `decimal`, the mark is a point unless that separates thousands."""

    decimal: str | None = None
    thousands: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal is {self.decimal!r}; it must be '.' or ','")
        if self.thousands is not None and (len(self.thousands) != 1 or self.thousands.isalnum()):
            raise ValueError(f"thousands is {self.thousands!r}; it must be one separator, such as ',', '.' or ' '")
        if self.decimal is not None and self.decimal == self.thousands:
            raise ValueError(f"decimal and thousands are both {self.decimal!r}; they must differ")

    @property
    def mark(self) -> str:
        return self.decimal or ("," if self.thousands == "." else ".")

    @property
    def separator(self) -> str:
        """A pattern for the thousands separator. Spreadsheets write several kinds of space."""
        return f"[{_SPACES}]" if self.thousands == " " else f"[{re.escape(self.thousands or '')}]"

    @property
    def pattern(self) -> str:
        mark, whole = re.escape(self.mark), "[0-9]+"
        if self.thousands:
            whole = f"([0-9]+|[1-9][0-9]{{0,2}}({self.separator}[0-9]{{2,3}})*{self.separator}[0-9]{{3}})"
        return f"(?i)^[+-]?(({whole}({mark}[0-9]*)?|{mark}[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$"


PLAIN = Notation()


def to_floats(column: Any, notation: Notation, masked: float) -> NDArray[Any]:
    """The column's numbers, with NaN where one is missing.

    Raises BadCell for text that is no number, or that would be `masked` only because float64 cannot hold it.
    """
    if isinstance(column, np.ndarray):
        return column
    if column.type in _FLOATS:
        return column.to_numpy(zero_copy_only=False)
    column, types = decoded(column), pa.types
    if types.is_decimal(column.type):
        column, notation = column.cast(pa.string()), PLAIN  # through text, to round as a CSV file's cell would
    if types.is_string(column.type) or types.is_large_string(column.type):
        numbers = _parsed(column, notation).to_numpy(zero_copy_only=False)
        _require_in_range(column, (numbers == masked).nonzero()[0])
        return numbers
    if not any(test(column.type) for test in (types.is_floating, types.is_integer, types.is_boolean, types.is_null)):
        raise BadCell(0, f"has type {column.type}; it must hold numbers")
    if not types.is_float32(column.type):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


def _parsed(cells: pa.Array, notation: Notation) -> pa.Array:
    if notation.mark == "." and not notation.thousands:
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    text = pc.utf8_trim_whitespace(cells)
    text = pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(_MISSING)), pa.scalar(None, text.type), text)
    bad = pc.index(pc.match_substring_regex(text, notation.pattern), False).as_py()
    if bad >= 0:
        raise BadCell(bad, f"is {cells[bad].as_py()[:80]!r}, which is not a number{_advice(text[bad].as_py())}")
    if notation.thousands:
        text = pc.replace_substring_regex(text, notation.separator, "")
    return pc.replace_substring(text, notation.mark, ".").cast(pa.float64())


def _require_in_range(cells: pa.Array, masked: Positions) -> None:
    if len(masked):
        masked = masked[pc.binary_length(cells).to_numpy(zero_copy_only=False)[masked] >= len("1e-400")]
        # Zeros repeat, and a pattern takes several times as long as a hash.
        distinct = cells.take(masked).unique()
        if len(lost := distinct.filter(pc.match_substring_regex(distinct, NONZERO))):
            fault = f"is {lost[0].as_py()[:80]!r}, which is outside the range of float64; rescale the column"
            raise BadCell(pc.index(cells, lost[0]).as_py(), fault)


def _advice(cell: str) -> str:
    """The options under which this cell would be a number."""
    ways = []
    for notation in (Notation("."), Notation(","), *(Notation(d, t) for t in ",. '" for d in ".," if d != t)):
        if re.match(notation.pattern, cell) and (notation.thousands or notation.mark) in re.sub(
            f"[{_SPACES}]", " ", cell
        ):
            parts = [option("thousands", repr(notation.thousands))] if notation.thousands else []
            parts += [option("decimal", repr(notation.mark))] if notation.mark in cell else []
            ways.append(" and ".join(parts))
    return "; pass " + ", or ".join(dict.fromkeys(ways)) if ways else ""


def dotted_thousands(cells: pa.Array) -> tuple[bool, int]:
    """Whether every cell could be a whole number with points between its thousands; and the first with a point."""
    pattern = r"^\s*-?([0-9]{1,3}|[1-9][0-9]{0,2}\.[0-9]{3}|[^0-9]*)\s*$"
    if not all(pc.all(pc.match_substring_regex(part, pattern)).as_py() for part in (cells[:100], cells)):
        return False, -1
    return True, pc.index(pc.match_substring(cells, "."), True).as_py()
