"""Find a delimited file's delimiter and header, below any title rows."""

import csv
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gumbelmax.tables.files.reading import Reading
from gumbelmax.tables.files.records import NOT_UTF8, lines_of
from gumbelmax.tables.request import loosely, option

_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,eE+\s:/%-]*")
_ROWS = 100  # looked at


class Header(NamedTuple):
    delimiter: str
    names: list[str]
    titles: int  # rows skipped above it, blank ones aside
    line: int
    last_line: int


class _Row(NamedTuple):
    cells: list[str]
    line: int
    last_line: int


def _rows(head: bytes, delimiter: str, reading: Reading) -> list[_Row]:
    skipped = (reading.header_line or 1) - 1
    reader = csv.reader(
        islice(lines_of(head), skipped, None),
        delimiter=delimiter,
        quotechar=reading.quote_mark or None,
        quoting=csv.QUOTE_MINIMAL if reading.quote_mark else csv.QUOTE_NONE,
    )
    rows: list[_Row] = []
    before = skipped
    with suppress(csv.Error):  # a very long cell ends the look
        for cells in reader:
            if "".join(cells).strip():
                rows.append(_Row(cells, before + 1, skipped + reader.line_num))
            before = skipped + reader.line_num
            if len(rows) == _ROWS:
                break
    return rows


def _filled(row: _Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _has_number(row: _Row) -> bool:
    return any(_NUMBER.fullmatch(cell) for cell in row.cells)


def _is_sparse(row: _Row, width: int) -> bool:
    return len(row.cells) != width or (width > 1 and 2 * _filled(row) <= width)


def _stands_out(rows: list[_Row], at: int, width: int) -> bool:
    """Whether a row is plainly a header, although no name confirms it and there is text above."""
    row, titles = rows[at], rows[:at]
    if _is_sparse(row, width) or width == 1:
        return False
    if not _has_number(row) and any(map(_has_number, rows[at + 1 : at + 2])):
        return True
    set_apart = row.line > titles[-1].last_line + 1 or titles[-1].cells[0].startswith(("#", "sep="))
    lone = width > 2 and all(_filled(title) == 1 for title in titles)
    return (set_apart or lone) and all(_is_sparse(title, width) for title in titles)


def _candidate(rows: list[_Row], wanted: set[Hashable], given: bool) -> tuple[tuple[float, ...], int]:
    """How well a delimiter fits, and the index of the header under it."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    # Only rows that could be titles may lie above the header: sparse ones, and those before a blank line.
    reach = 1
    while not given and reach < len(rows):
        above = rows[reach - 1]
        if not (_is_sparse(above, width) or rows[reach].line > above.last_line + 1):
            break
        reach += 1
    if named := [at for at in range(reach) if wanted and wanted <= {*map(loosely, rows[at].cells)}]:
        index = max(named, key=lambda at: _filled(rows[at]))
    else:
        index = next((at for at in range(1, reach) if _stands_out(rows, at, width)), 0)
    columns = len(rows[index].cells)
    agreement = sum(len(row.cells) == columns for row in rows[index:]) / len(rows[index:])
    # A lone unnamed column is no evidence for a delimiter, so the format's own then stands.
    return (bool(named), columns > 1, agreement * (columns > 1 or bool(named)), columns), index


def find_header(head: bytes, format: str, wanted: Sequence[Hashable], reading: Reading, source: str) -> Header | None:
    """The header is the row that names the wanted columns or, failing that, the one that plainly follows titles.

    Returns None for a file with no text.
    """
    lines = lines_of(head)
    if "\0" in next(lines, "") + next(lines, "")[:1]:  # in UTF-16, a line break has one even if no letter does
        raise ValueError(f"{source} {NOT_UTF8}")
    options, delimiters = [], reading.delimiter or _DELIMITERS[format].replace(reading.quote_mark or "\0", "")
    absent = [delimiter for delimiter in delimiters if delimiter.encode() not in head]
    for delimiter in delimiters:
        if delimiter in absent[1:]:  # it would give the same rows as the first that is absent
            continue
        if rows := _rows(head, delimiter, reading):
            fit, index = _candidate(rows, {*map(loosely, wanted)}, reading.header_line is not None)
            options.append((fit, Header(delimiter, rows[index].cells, index, *rows[index][1:])))
    if not options:
        if head.strip():
            raise ValueError(f"{source} has no header; pass its line with {option('header_line', 'N')}")
        return None
    header = max(options, key=lambda option: option[0])[1]
    try:
        "".join(header.names).encode()
    except UnicodeEncodeError:
        raise ValueError(f"{source}, line {header.line} {NOT_UTF8}") from None
    return header
