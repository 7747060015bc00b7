"""Find where the records of a text file end, so that blocks can be parsed apart and winners kept as they were."""

import numpy as np

from gumbelmax.kernels.toolkit.compiling import Address, Bytes, IntegerRows, helper, kernel
from gumbelmax.kernels.toolkit.lanes import Lanes, Pointer
from gumbelmax.kernels.toolkit.tracing import address, after, lowest_bit, traced

SPAN = 64  # bytes looked at together; this many must be readable past the text
NO_QUOTE = LF = 10
CR, SPACE = 13, 32

# Why a scan stopped early.
TEXT_AFTER_QUOTE, OPEN_QUOTE = 1, 2


@traced
def _marks(text: Pointer, quote: Lanes) -> Lanes:
    span = text.load(SPAN)
    return (span.equals(LF) | span.equals(CR) | span.equals(quote.astype(np.uint8))).bitmask()


@helper
def _is_blank(text: Address, start: int, end: int, delimiter: int) -> bool:
    while start < end and (text[start] == delimiter or text[start] <= SPACE):
        start += 1
    return start == end


@kernel
def find_records(buffer: Bytes, size: int, delimiter: int, quote: int, out: IntegerRows) -> tuple[int, int, int]:
    """Scan `buffer[:size]`, which starts a record, until `out` is full. `buffer[size]` is the byte that follows.

    Record `i` runs from `out[0, i]` to `out[0, i + 1]`, starts on line `out[1, i]` (from 0) and is blank if
    `out[2, i]`. Return the number of whole records, why the next one is not whole if a quote is the cause, and the
    number of blank ones. A quote opens a cell only at the cell's start, and is doubled inside it.
    """
    text, starts, lines, blanks = address(buffer), address(out, 0), address(out, 1), address(out, 2)
    count = line = blank_count = starts[0] = lines[0] = 0
    quoted, escaped = False, -1
    for span in range(0, size, SPAN):
        marks = _marks(after(text, span), quote)
        while marks:
            at, marks = span + lowest_bit(marks), marks & (marks - 1)
            if at >= size:
                break
            if text[at] == LF or text[at] == CR:
                if text[at] == CR and text[at + 1] == LF:
                    continue
                line += 1
                if not quoted:
                    blanks[count] = _is_blank(text, starts[count], at, delimiter)
                    blank_count, count = blank_count + blanks[count], count + 1
                    starts[count], lines[count] = at + 1, line
                    if count + 1 == out.shape[1]:
                        return count, 0, blank_count
            elif not quoted:
                quoted = at == starts[count] or text[at - 1] == delimiter
            elif at != escaped:
                following = text[at + 1]
                if following == quote:
                    escaped = at + 1
                elif (following == delimiter) | (following == LF) | (following == CR):
                    quoted = False
                else:
                    return count, TEXT_AFTER_QUOTE, blank_count
    return count, OPEN_QUOTE if quoted else 0, blank_count
