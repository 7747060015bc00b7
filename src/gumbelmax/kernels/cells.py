"""Find chosen cells in the records of CSV and JSON Lines. Arrow's parsers take several times as long over the others.

Record `i` runs from `offsets[i]` to `offsets[i + 1]`, with its line break. Its cell in a chosen column runs from
`spans[column, 2 * i]` to `spans[column, 2 * i + 1]`, with any quotes. SPAN bytes past the last record must be readable.
"""

import numpy as np

from gumbelmax.kernels.records import CR, LF, SPACE, SPAN
from gumbelmax.kernels.toolkit.compiling import Address, Bytes, IntegerRows, Integers, helper, kernel
from gumbelmax.kernels.toolkit.lanes import Lanes, Pointer
from gumbelmax.kernels.toolkit.tracing import address, after, lowest_bit, traced

QUOTE, _BACKSLASH, _TAB, _COMMA, _COLON, _OBJECT, _LIST, _MINUS, _PLUS, _POINT, _ZERO, _A, _E, _U = b'"\\\t,:{[-+.0aeu'
_CLOSING, _LOWER_CASE = 2, 32  # added to an opening bracket, and to a capital
_ESCAPES = tuple(b'"\\/bfnrt')
_NULL, _TRUE, _FALS = (int.from_bytes(word, "little") for word in (b"null", b"true", b"fals"))
_IN_RECORD = 0b11  # see `_object_end`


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


@traced
def _plain_bytes(text: Pointer) -> Lanes:
    """How many of the next 32 need no look in a JSON string."""
    span = text.load(32)
    return ((span.equals(QUOTE) | span.equals(_BACKSLASH) | (span < SPACE)).bitmask() | 2**32).trailing_zeros()


@traced
def _digits(text: Pointer) -> Lanes:
    """How many of the next 32 bytes are digits in a row."""
    return ((text.load(32) - _ZERO > 9).bitmask() | 2**32).trailing_zeros()


@traced
def _four(text: Pointer) -> Lanes:
    return text.view(np.uint32).load()


@helper
def _past_spaces(text: Address, at: int) -> int:
    while text[at] == SPACE or text[at] == _TAB:
        at += 1
    return at


@helper
def _string_end(text: Address, at: int, may_escape: bool) -> int:
    """This and the next two give -1 for text that they do not vouch for."""
    if text[at] != QUOTE:
        return -1
    at += 1
    while True:
        at += _plain_bytes(after(text, at))
        if text[at] == QUOTE:
            return at + 1
        if text[at] < SPACE:
            return -1
        if text[at] == _BACKSLASH:
            if not may_escape or not (text[at + 1] == _U or text[at + 1] in _ESCAPES):
                return -1
            for digit in range(at + 2, at + 6 if text[at + 1] == _U else 0):
                if not (_ZERO <= text[digit] <= _ZERO + 9 or _A <= text[digit] | _LOWER_CASE <= _A + 5):
                    return -1
            at += 2


@helper
def _number_end(text: Address, at: int) -> int:
    at += text[at] == _MINUS
    count = 1 if text[at] == _ZERO else _digits(after(text, at))
    if count and text[at + count] == _POINT:
        at += count + 1
        count = _digits(after(text, at))
    if count and text[at + count] | _LOWER_CASE == _E:
        at += count + 1
        at += text[at] == _MINUS or text[at] == _PLUS
        count = _digits(after(text, at))
    return at + count if count else -1


@helper
def _column_named(text: Address, start: int, end: int, names: IntegerRows) -> int:
    for column in range(len(names)):
        name, same = address(names, column), 0
        if name[1] == end - start:
            while same < name[1] and text[start + same] == name[2 + same]:
                same += 1
            if same == name[1]:
                return column
    return -1


@helper
def _object_end(text: Address, at: int, names: IntegerRows, spans: IntegerRows, record: int) -> int:
    nest, column = 1, -1  # below its leading 1, `nest` has a bit for each open bracket: 1 for an object
    while True:
        first, is_whole = text[at], True
        if first == _OBJECT or (first == _LIST and nest > 1):
            if column >= 0 or nest >> 60:
                return -1
            at, nest = _past_spaces(text, at + 1), 2 * nest + (first == _OBJECT)
            is_whole = text[at] == first + _CLOSING
        else:
            word, start = _four(after(text, at)), at
            if first == QUOTE:
                at = _string_end(text, at, column < 0)
            elif word == _NULL or (column < 0 and (word == _TRUE or (word == _FALS and text[at + 4] == _E))):
                at += 4 + (word == _FALS)
            else:
                at = _number_end(text, at)
            if at < 0 or nest == 1 or (column >= 0 and word != _NULL and names[column, 0] != (first == QUOTE)):
                return -1
            if column >= 0:
                found = address(spans, column, 2 * record)
                found[0], found[1] = start, start if word == _NULL else at
            at = _past_spaces(text, at)
        if is_whole:
            while text[at] == (_OBJECT if nest & 1 else _LIST) + _CLOSING:
                at, nest = _past_spaces(text, at + 1), nest >> 1
                if nest == 1:
                    return at
            if text[at] != _COMMA:
                return -1
            at = _past_spaces(text, at + 1)
        column = -1
        if nest & 1:
            end = _string_end(text, at, nest != _IN_RECORD)
            if end < 0 or text[_past_spaces(text, end)] != _COLON:
                return -1
            if nest == _IN_RECORD:
                column = _column_named(text, at + 1, end - 1, names)
            at = _past_spaces(text, _past_spaces(text, end) + 1)


@kernel
def find_members(buffer: Bytes, offsets: Integers, names: IntegerRows, spans: IntegerRows) -> bool:
    """Whether all records are surely JSON objects, and the chosen members are numbers or plain strings, as asked.

    A row of `names` is 1 for strings or 0 for numbers, the name's length, and its bytes. `spans` starts as zeros, and
    the span of a null or absent member is empty.
    """
    text = address(buffer)
    for record in range(len(offsets) - 1):
        end = _object_end(text, _past_spaces(text, offsets[record]), names, spans, record)
        if end < 0 or (text[end] != LF and text[end] != CR):
            return False
    return True
