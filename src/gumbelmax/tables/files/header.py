"""Find a delimited file's delimiter and header, below any title rows."""

import csv
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

from gumbelmax.tables.files.reading import Reading
from gumbelmax.tables.files.records import NOT_UTF8
from gumbelmax.tables.request import loosely, option

_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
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


def _rows(lines: list[bytes], delimiter: str, reading: Reading) -> list[_Row]:
    skipped = (reading.header_line or 1) - 1
    reader = csv.reader(
        (line.decode(errors="surrogateescape") for line in lines[skipped:]),
        delimiter=delimiter,
        quotechar=reading.quote or None,
        quoting=csv.QUOTE_MINIMAL if reading.quote else csv.QUOTE_NONE,
    )
    rows: list[_Row] = []
    before = skipped
    with suppress(csv.Error):  # a very long cell ends the look
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(_Row(cells, before + 1, skipped + reader.line_num))
            before = skipped + reader.line_num
            if len(rows) == _ROWS:
                break
    return rows


def _is_title(row: _Row, following: _Row, width: int) -> bool:
    cells = row.cells
    alone = not any(cell.strip() for cell in cells[1:])
    set_apart = following.line > row.last_line + 1 or cells[0].startswith("#") or 2 * len(cells) <= width
    return width > 1 and (alone or (len(cells) != width and set_apart))


def _candidate(rows: list[_Row], wanted: set[Hashable], given: bool) -> tuple[tuple[float, ...], int]:
    """How well a delimiter fits, and the index of the header under it."""
    widths = Counter(len(row.cells) for row in reversed(rows))
    width = widths.most_common(1)[0][0]
    named = [at for at, row in enumerate(rows) if wanted and wanted <= {*map(loosely, row.cells)}]
    if given:
        index = 0
    elif named:
        plain = [at for at in named if at + 1 == len(rows) or not _is_title(rows[at], rows[at + 1], width)]
        index = (plain or named)[0]
    else:
        index = next((at for at in range(len(rows) - 1) if not _is_title(rows[at], rows[at + 1], width)), 0)
    columns = len(rows[index].cells)
    agreement = sum(len(row.cells) == columns for row in rows[index:]) / len(rows[index:])
    return (index in named, columns > 1, agreement, columns), index


def find_header(
    lines: list[bytes], format: str, wanted: Sequence[Hashable], reading: Reading, source: str
) -> Header | None:
    """The header is the first row that names the wanted columns or, failing that, the first that is no title.

    Returns None for a file with no text.
    """
    if any(b"\0" in line for line in lines[:2]):
        raise ValueError(f"{source} {NOT_UTF8}")
    options = []
    for delimiter in reading.delimiter or _DELIMITERS[format].replace(reading.quote or "\0", ""):
        if rows := _rows(lines, delimiter, reading):
            fit, index = _candidate(rows, {*map(loosely, wanted)}, reading.header_line is not None)
            options.append((fit, Header(delimiter, rows[index].cells, index, *rows[index][1:])))
    if not options:
        if any(line.strip() for line in lines):
            raise ValueError(f"{source} has no header; pass its line with {option('header_line', 'N')}")
        return None
    header = max(options, key=lambda option: option[0])[1]
    try:
        "".join(header.names).encode()
    except UnicodeEncodeError:
        raise ValueError(f"{source}, line {header.line} {NOT_UTF8}") from None
    return header
