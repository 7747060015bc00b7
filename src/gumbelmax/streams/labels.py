"""Groups and ids, held as Arrow columns."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Self
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gumbelmax.arguments.containers import is_tensor
from gumbelmax.arguments.indices import BadEntry
from gumbelmax.kernels.hashing import STRINGS_AT_ONCE, hash_strings, number_strings
from gumbelmax.sampling.ordering import Positions

_SEPARATOR = b"\xff"  # UTF-8 never has this byte
_TEXT = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
_MANY_ROWS = 5_000
_WIDER, _MOST_NARROW_BYTES = {"string": pa.large_string(), "binary": pa.large_binary()}, 2**31 - 2


def contiguous(column: Any) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks > 1 and str(column.type) in _WIDER and column.nbytes > _MOST_NARROW_BYTES:
            column = column.cast(_WIDER[str(column.type)])
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def decoded(column: pa.Array) -> pa.Array:
    """The values of a categorical column, UUIDs as text, and the storage of any other extension type."""
    if pa.types.is_dictionary(column.type):
        column = contiguous(column.dictionary).take(column.indices)
    if not isinstance(column, pa.ExtensionArray):
        return column
    if column.type == pa.uuid():
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    return column.storage


@dataclass
class Labels:
    """One or more columns that together name a group, or an id."""

    columns: tuple[pa.Array, ...]
    _codes: tuple[Positions, int] | None = field(default=None, compare=False)  # once they have been worked out

    def take(self, indices: Positions) -> "Labels":
        taken = Labels(tuple(decoded(column.take(indices)) for column in self.columns))
        if self._codes and self._codes[1] <= 2 * len(indices):
            taken._codes = self._codes[0][indices], self._codes[1]
        return taken

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = []
        for pieces in zip(*(part.columns for part in parts), strict=True):
            try:
                joined = pa.concat_tables([pa.table({"": piece}) for piece in pieces], promote_options="permissive")[0]
            except (pa.ArrowTypeError, pa.ArrowInvalid):  # numbers in one block and text in another
                joined = pa.chunked_array([as_text(piece).cast(pa.large_binary()) for piece in pieces])
            columns.append(contiguous(joined))
        return cls(tuple(columns))

    def describe(self, index: int) -> str:
        try:
            value = self.columns[-1][index].as_py()
        except (ValueError, OverflowError):  # Python's times have no nanoseconds, and no years past 9999
            value = as_text(self.columns[-1][index : index + 1])[0].as_py()
        return repr(value.decode(errors="replace") if isinstance(value, bytes) else value)

    def as_text(self) -> "Labels":
        """The form that is hashed, as bytes."""
        return Labels(tuple(as_text(column).cast(pa.large_binary()) for column in self.columns))

    def codes(self) -> tuple[Positions, int]:
        if self._codes is None:
            codes, count = _codes(self.columns[0])
            for column in self.columns[1:]:
                more, more_count = _codes(column)
                codes, count = codes * more_count + more, count * more_count
                if count > len(codes):
                    codes, count = _codes(pa.array(codes))
            self._codes = codes, count
        return self._codes

    def hashes(self) -> Positions:
        """The XXH64 of each row's columns as text, joined by a byte 0xFF. A null counts as empty text."""
        text = _joined_text(self.columns)
        hashes = np.empty(len(text), np.int64)
        if len(text):
            hash_strings(*offsets_and_bytes(text), hashes)
        return hashes


def _joined_text(columns: Sequence[pa.Array]) -> pa.Array:
    texts = [as_text(column) for column in columns]
    if len(texts) == 1:
        return texts[0]
    parts = [part.cast(pa.large_binary()) for part in (*texts, pa.scalar(_SEPARATOR))]
    return pc.binary_join_element_wise(*parts, null_handling="replace")


def offsets_and_bytes(text: pa.Array, slack: int = 0) -> tuple[Any, Any]:
    """The parts of a string or binary array, for kernels that read up to `slack` bytes past its end."""
    _, offsets, data = text.buffers()
    wide = pa.types.is_large_string(text.type) or pa.types.is_large_binary(text.type)
    starts = np.frombuffer(offsets, np.int64 if wide else np.int32, len(text) + 1 + text.offset)[text.offset :]
    data = np.frombuffer(data or b"", np.uint8)
    if int(starts[-1]) + slack <= len(data):
        return starts, data
    return starts - starts[0], np.concatenate((data[starts[0] : starts[-1]], np.zeros(slack, np.uint8)))


def _empty_table(bits: int) -> Positions:
    """Rows of four words, none across two cache lines."""
    words = np.zeros(4 * 2**bits + 3, np.int64)
    return words[-words.ctypes.data // 8 % 4 :][: 4 * 2**bits].reshape(-1, 4)


def _codes_of_strings(text: pa.Array) -> tuple[Positions, int]:
    offsets, data = offsets_and_bytes(text, slack=8)
    codes, words = np.empty(len(text), np.int64), np.empty((STRINGS_AT_ONCE, 3), np.int64)
    # A table that proves too small fills early, so little is lost by starting again.
    bits = min(14, len(text).bit_length())
    while (count := number_strings(offsets, data, bits, _empty_table(bits), words, codes)) < 0:
        bits = min(bits + 3, len(text).bit_length() + 1)
    if text.null_count:
        codes[text.is_null().to_numpy(zero_copy_only=False)] = count
    return codes, count + 1


def _codes(column: pa.Array) -> tuple[Positions, int]:
    if pa.types.is_dictionary(column.type):
        column = column.indices
    if pa.types.is_integer(column.type) and len(column) and not column.null_count:
        # Hashing costs more than the whole race, so numbers that lie close together serve as they are.
        numbers = column.to_numpy()
        low, high = int(numbers.min()), int(numbers.max())
        if low >= 0 and high < len(numbers):
            return numbers.astype(np.int64, copy=False), high + 1
        if high - low < len(numbers) and high < 2**63:
            return np.subtract(numbers, low, dtype=np.int64, casting="unsafe"), high - low + 1
    if _MANY_ROWS <= len(column) < 2**31 and column.type in _TEXT:
        return _codes_of_strings(column)
    if pa.types.is_null(column.type):
        return np.zeros(len(column), np.int64), 1
    if pa.types.is_floating(column.type):
        column = pc.add(column.cast(pa.float64()), 0.0)  # -0.0 joins 0.0
    if pa.types.is_struct((column := decoded(column)).type):  # such as the intervals of pandas.cut
        return Labels(tuple(column.flatten())).codes()
    try:
        encoded = column.dictionary_encode(null_encoding="encode")
    except pa.ArrowNotImplementedError:
        raise TypeError(f"a column of type {column.type} cannot form groups") from None
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


def as_text(column: pa.Array) -> pa.Array:
    """Strings or bytes that are the same for equal values of any type: whole numbers are written in decimal."""
    column, types = decoded(column), pa.types
    kind = column.type
    if kind in _TEXT:
        return column
    if types.is_fixed_size_binary(kind) or types.is_binary_view(kind):
        return column.cast(pa.large_binary())
    if types.is_struct(kind):
        return _joined_text(column.flatten())
    if types.is_nested(kind):
        raise TypeError(f"a column of type {kind} cannot serve as an id; use numbers or text")
    if types.is_floating(kind):
        column = column.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.trunc(column), column), pc.less(pc.abs(column), 2.0**63))
        return pc.if_else(whole, column.cast(pa.int64(), safe=False).cast(pa.string()), column.cast(pa.string()))
    if types.is_timestamp(kind):
        column = column.cast(pa.timestamp(kind.unit))  # UTC
    text = column.cast(pa.string())
    if types.is_decimal(kind) or types.is_timestamp(kind) or types.is_time(kind):
        return pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    return text


def first_null(column: pa.Array) -> int | None:
    """Where an id is missing: null, or NaN."""
    column = decoded(column)
    if not (column.null_count or pa.types.is_floating(column.type)):
        return None
    index = pc.index(pc.is_null(column, nan_is_null=True), True).as_py()
    return index if index >= 0 else None


def to_arrow(values: Any, name: str) -> pa.Array:
    """A list, array or Series of labels as one Arrow array."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return contiguous(values)
    if hasattr(values, "to_arrow"):
        return contiguous(values.to_arrow())
    try:
        return contiguous(pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):  # integers past 64 bits, or numbers mixed with text
        return pa.array([_one_text(value, name) for value in values], pa.large_string())


def one_for_each(values: Any, name: str, size: int) -> Labels:
    """An argument that gives each of `size` things an id."""
    if is_tensor(values):
        values = values.tolist()
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"{name} is a {type(values).__name__}; pass a sequence of numbers or text")
    column = to_arrow(values if isinstance(values, Sized) else list(values), name)
    if len(column) != size:
        raise ValueError(f"{name} has {len(column)} entries; it must have {size}")
    if (missing := first_null(column)) is not None:
        raise BadEntry(name, (missing,), "is missing")
    return Labels((column,))


def _one_text(value: Any, name: str) -> str | None:
    if isinstance(value, str | UUID) or type(value) is int:
        return str(value)
    try:
        return as_text(pa.array([value], from_pandas=True)).cast(pa.string())[0].as_py()
    except (pa.ArrowException, TypeError):
        if isinstance(value, Decimal):  # beyond Arrow's 76 digits
            return str(value)
        raise TypeError(f"{name} holds {value!r}; it must hold numbers or text") from None
