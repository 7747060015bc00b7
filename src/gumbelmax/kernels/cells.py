"""Find chosen cells in CSV records. Arrow's parser would scan the records again, and copy the other cells too.

Record `i` runs from `offsets[i]` to `offsets[i + 1]`, with its line break. Its cell in a chosen column runs from
`spans[column, 2 * i]` to `spans[column, 2 * i + 1]`, with any quotes. SPAN bytes past the last record must be readable.
"""

import numpy as np

from gumbelmax.kernels.records import CR, LF, SPAN
from gumbelmax.kernels.toolkit.compiling import Bytes, IntegerRows, Integers, kernel
from gumbelmax.kernels.toolkit.lanes import Lanes, Pointer
from gumbelmax.kernels.toolkit.tracing import address, after, lowest_bit, traced


@traced
def _either(text: Pointer, one: Lanes, other: Lanes) -> Lanes:
    span = text.load(SPAN)
    return (span.equals(one.astype(np.uint8)) | span.equals(other.astype(np.uint8))).bitmask()


@traced
def _copy_span(text: Pointer, out: Pointer) -> None:
    out.store(text.load(SPAN))


@kernel
def find_cells(
    buffer: Bytes, offsets: Integers, delimiter: int, quote: int, columns: Integers, spans: IntegerRows
) -> tuple[int, int]:
    """Return the first record that is not as wide as `columns`, or -1; and its width.

    `columns` gives each cell's row of `spans`, or -1. `find_records` has checked the quotes.
    """
    text = address(buffer)
    for record in range(len(offsets) - 1):
        start, end, cell, quoted = offsets[record], offsets[record + 1] - 1, 0, False
        end -= text[end] == LF and end > start and text[end - 1] == CR
        for span in range(start, end + 1, SPAN):
            marks = _either(after(text, span), delimiter, quote)
            if end - span < SPAN:
                marks = marks & (1 << end - span) - 1 | 1 << end - span
            while marks:
                at, marks = span + lowest_bit(marks), marks & (marks - 1)
                if at < end and text[at] == quote:
                    quoted ^= text[start] == quote
                elif not quoted:
                    if cell < len(columns) and columns[cell] >= 0:
                        found = address(spans, columns[cell], 2 * record)
                        found[0], found[1] = start, at
                    start, cell = at + 1, cell + 1
        if cell != len(columns):
            return record, cell
    return -1, 0


@kernel
def copy_cells(buffer: Bytes, spans: Integers, quote: int, offsets: Integers, out: Bytes) -> None:
    """Lay one column's cells end to end, without their quotes. `out` needs SPAN bytes to spare."""
    text, copied, size = address(buffer), address(out), 0
    for cell in range(len(offsets) - 1):
        offsets[cell], at, end = size, spans[2 * cell], spans[2 * cell + 1]
        if at < end and text[at] == quote:
            while at + 2 < end:
                copied[size], size = text[at + 1], size + 1
                at += 1 + (text[at + 1] == quote)
        else:
            for step in range(0, end - at, SPAN):
                _copy_span(after(text, at + step), after(copied, size + step))
            size += end - at
    offsets[-1] = size
