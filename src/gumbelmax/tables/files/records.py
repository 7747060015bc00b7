"""Cut a text file into blocks of whole records."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gumbelmax.kernels.cells import copy_cells
from gumbelmax.kernels.records import NO_QUOTE, OPEN_QUOTE, SPAN, TEXT_AFTER_QUOTE, find_records
from gumbelmax.sampling.ordering import Positions
from gumbelmax.tables.request import option

_BLOCK_BYTES = 2**22  # read at a time
PARSED_AT_ONCE = 2**22
_BLOCK_RECORDS = 2**18
_LEAST_SHARE = 2**18  # bytes; a thread's start and a block's fixed cost take as long as parsing half of this
_SHARES = 4  # of a small input. Following the threads instead would change the last bits of sums over blocks.
MAX_RECORD_BYTES = 2**28

NOT_UTF8 = (
    "is not UTF-8 text; if it is text in another encoding, name that, as in "
    f"{option('encoding', repr('cp1252'))}, or 'utf-16'; save a workbook as CSV, and name a gzip file .gz"
)
_NO_QUOTING = f"if quotes are ordinary text in this file, pass {option('quote', repr(''))}"


@dataclass(frozen=True)
class Records:
    """Records as they stand in a file, with their line breaks, and the lines on which they start."""

    texts: pa.LargeBinaryArray
    lines: Positions
    source: str

    def __len__(self) -> int:
        return len(self.lines)

    def locate(self, index: int) -> str:
        return f"{self.source}, line {self.lines[index]}"

    def in_blocks(self, total: int = 0, most: int = PARSED_AT_ONCE) -> list["Records"]:
        """Blocks of about `most` bytes, or fewer so that threads can share these records, or `total` bytes."""
        offsets = offsets_of(self.texts)
        size = int(offsets[-1] - offsets[0])
        share = min(most, max(_LEAST_SHARE, max(size, total) // _SHARES))
        count = max(1, round(size / share))
        cuts = offsets.searchsorted(offsets[0] + np.arange(count) * size // count).tolist()
        return [
            Records(self.texts[a:b], self.lines[a:b], self.source) for a, b in pairwise([*cuts, len(self)]) if a < b
        ]

    def require_utf8(self) -> None:
        text = joined(self.texts)
        try:
            _binary_array(text, np.array([0, len(text)])).cast(pa.large_string())
        except pa.ArrowInvalid:
            for index, record in enumerate(self.texts.to_pylist()):
                if record.decode(errors="ignore").encode() != record:
                    raise ValueError(f"{self.locate(index)} {NOT_UTF8}") from None


def _binary_array(data: Any, offsets: Positions) -> pa.LargeBinaryArray:
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def cells_at(text: Any, spans: Positions, quote: int) -> pa.StringArray:
    """One column that a kernel of `kernels.cells` has found in a block."""
    offsets = np.empty(len(spans) // 2 + 1, np.int64)
    data = pa.allocate_buffer(int((spans[1::2] - spans[::2]).sum()) + SPAN)
    copy_cells(text, spans, quote, offsets, np.frombuffer(data, np.uint8))
    return pa.StringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets.astype(np.int32)), data[: int(offsets[-1])]
    )


def null_where(cells: pa.StringArray, missing: Any) -> pa.StringArray:
    return pc.if_else(missing, None, cells) if missing.any() else cells


def offsets_of(texts: pa.Array) -> Positions:
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)


def joined(texts: pa.Array) -> pa.Buffer:
    """The bytes of a large string or binary array, end to end."""
    if not len(texts):
        return pa.py_buffer(b"")
    offsets = offsets_of(texts)
    return texts.buffers()[2][int(offsets[0]) : int(offsets[-1])]


def as_utf8(raw: Any, compression: str | None, encoding: str) -> Any:
    stream = pa.input_stream(raw, compression=compression) if compression else raw
    if codecs.lookup(encoding).name == "utf-8":
        return stream
    return pa.transcoding_input_stream(stream if compression else pa.input_stream(stream), encoding, "utf-8")


def lines_of(head: bytes) -> Iterator[str]:
    """Lines with their breaks, decoded as they are asked for. Bytes that are not UTF-8 become lone surrogates."""
    return io.TextIOWrapper(io.BytesIO(head), "utf-8", "surrogateescape", newline="")


def as_bytes(text: str) -> bytes:
    """Undo the decoding of `lines_of`."""
    return text.encode(errors="surrogateescape")


def fill(stream: Any, buffer: Any) -> int:
    """Read until the buffer is full or the stream ends; return the bytes read."""
    view, size = memoryview(buffer).cast("B"), 0
    while size < len(view) and (count := stream.readinto(view[size:])):
        size += count
    return size


def read_records(stream: Any, head: bytes, line: int, source: str, delimiter: str, quote: str) -> Iterator[Records]:
    """The records in `head` and then `stream`, starting on `line`. Blank ones, delimiters aside, are left out."""
    rest, ended = np.frombuffer(head, np.uint8), False
    while not ended:
        if len(rest) > MAX_RECORD_BYTES:
            raise ValueError(
                f"{source}, line {line}: the row is longer than {MAX_RECORD_BYTES >> 20} MB; look there for a quote"
                f" that is never closed or, {_NO_QUOTING}"
            )
        room = len(rest) + max(_BLOCK_BYTES, len(rest))
        buffer = np.frombuffer(pa.allocate_buffer(room + SPAN + 2), np.uint8)
        buffer[: len(rest)] = rest
        size = len(rest) + fill(stream, buffer[len(rest) : room])
        if ended := size < room:
            buffer[size : size + 2] = ord("\n"), 0  # the last line may lack its break; a second one is a blank row
            size += 2
        count = _BLOCK_RECORDS
        while count == _BLOCK_RECORDS:
            found = np.empty((3, _BLOCK_RECORDS + 1), np.int64)
            count, fault, blanks = find_records(buffer, size - 1, ord(delimiter), ord(quote or chr(NO_QUOTE)), found)
            starts, lines, is_blank = found[0, : count + 1], found[1, : count + 1] + line, found[2, :count]
            texts, line = _binary_array(buffer, starts), int(lines[count])
            if blanks:
                kept = np.flatnonzero(is_blank == 0)
                texts, lines = texts[: len(kept)] if not is_blank[: len(kept)].any() else texts.take(kept), lines[kept]
            if len(texts):
                yield Records(texts, lines[: len(texts)], source)
            if fault == TEXT_AFTER_QUOTE:
                raise ValueError(f"{source}, line {line}: a quoted cell goes on after its closing quote; {_NO_QUOTING}")
            if fault == OPEN_QUOTE and ended:
                raise ValueError(f"{source}, line {line}: a quote is never closed; {_NO_QUOTING}")
            buffer, size = buffer[starts[count] :], size - int(starts[count])
        rest = buffer[:size]
