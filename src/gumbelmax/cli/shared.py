"""What commands share: options for reading files, the output, the progress bar and errors."""

import math
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import click

from gumbelmax.cli.starting import start_arrow

Command = TypeVar("Command", bound=Callable[..., Any])

_TABLE_OPTIONS = [
    click.argument("files", nargs=-1, required=True, metavar="FILE..."),
    click.option("-k", type=int, required=True, metavar="N", help="The rows in a sample, or in each group's."),
    click.option("--weights", metavar="COL", help="The column of weights. Without it or --logits, all rows are equal."),
    click.option("--logits", metavar="COL", help="The column of log-weights."),
    click.option("--by", multiple=True, metavar="COL", help="Treat each group of this column apart. May be repeated."),
    click.option("--columns", multiple=True, metavar="COL", help="Output only this column. May be repeated."),
    click.option(
        "--temperature", type=float, default=1.0, metavar="T", help="Raises weights to 1/T; 0 takes the largest."
    ),
    click.option("--skip-missing", is_flag=True, help="Count a missing weight as zero, instead of stopping."),
    click.option("-o", "--output", metavar="OUT", help="Write here, in the format of its extension."),
    click.option("-q", "--quiet", is_flag=True, help="Print no summary."),
    click.option(
        "--format", metavar="NAME", help="Of the input, if its name does not say: csv, tsv, jsonl or parquet."
    ),
    click.option("--delimiter", metavar="CHAR", help=r"Found by itself among , ; | and tab (\t)."),
    click.option("--quote", metavar="CHAR", help="The quote around cells, if not \"; '' for none."),
    click.option("--header-line", type=int, metavar="N", help="Found by itself below any title rows."),
    click.option("--encoding", default="utf-8", metavar="NAME", help="Of the input, such as cp1252 or utf-16."),
    click.option("--decimal", metavar="CHAR", help="The decimal mark of the weights: . or ,"),
    click.option("--thousands", metavar="CHAR", help="The thousands separator of the weights."),
]


def table_options(command: Command) -> Command:
    """The files, weights, groups and output of a command that works on weighted rows."""
    for add in reversed(_TABLE_OPTIONS):
        command = add(command)
    return command


def _pop_reading(options: dict[str, Any]) -> Any:
    """Take the reading options out of a command's options."""
    from gumbelmax.tables.files.reading import Reading
    from gumbelmax.tables.numbers import Notation

    given = {name: options.pop(name) for name in ("format", "delimiter", "quote", "header_line", "encoding")}
    if given["delimiter"] in (r"\t", "tab"):
        given["delimiter"] = "\t"
    return Reading(**given, notation=Notation(options.pop("decimal"), options.pop("thousands")))


@contextmanager
def plain_errors() -> Iterator[None]:
    """End with one message and a non-zero status. Termination unwinds too, so that no partial file is left."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has had enough, and Click ends quietly
    except OSError as error:
        raise click.ClickException(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None
    except (ValueError, TypeError, ImportError, NotImplementedError) as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def _opened_output(path: str | None) -> Iterator[tuple[Any, str | None]]:
    """Where to write, and the format that the name asks for. Opened before the work, so that a bad name fails first."""
    import pyarrow as pa

    from gumbelmax.tables.files.locating import kind_of
    from gumbelmax.tables.files.writing import replacing

    if path in (None, "-"):
        yield sys.stdout.buffer, None
        sys.stdout.buffer.flush()
        return
    assert path is not None
    if "://" in path:
        raise ValueError("the output must be a local file")
    format, compression = kind_of(path)
    extension = os.path.splitext(path.rpartition(".")[0] if compression else path)[1].lower()
    if not format and extension not in ("", ".txt", ".out"):
        raise ValueError(
            f"{path}: cannot write {extension}; use .csv, .tsv, .jsonl or .parquet, with .gz or .zst if wanted"
        )
    with replacing(path) as file:
        if compression:
            # Arrow closes the stream under it, so it gets a descriptor of its own.
            with pa.CompressedOutputStream(os.fdopen(os.dup(file.fileno()), "wb"), compression) as packed:
                yield packed, format
        else:
            yield file, format


def _refuse_overwriting(files: Sequence[Any], output: str | None) -> None:
    if output and os.path.isfile(output):
        for file in files:
            if file.is_local and not file.pipe and os.path.samefile(file.path, output):
                raise ValueError(f"{output} is also an input, which would be lost; write somewhere else")


def progress_bar(files: Sequence[Any], bars: ExitStack) -> Callable[[int], None]:
    """What to call with each count of bytes read. It shows only on a terminal."""
    if not sys.stderr.isatty():
        return lambda _: None
    from tqdm import tqdm

    sizes = [file.size for file in files]
    total = None if None in sizes else sum(sizes)
    return bars.enter_context(tqdm(total=total, unit="B", unit_scale=True, leave=False, desc="reading")).update


def run_on_table(job: Callable[..., Any], options: dict[str, Any], verb: str) -> None:
    """Run a job that takes the arguments of `sample_files`, write its rows, and sum up."""
    from gumbelmax.tables.files.writing import write
    from gumbelmax.tables.request import Request

    start_arrow()
    files, output, quiet = map(options.pop, ("files", "output", "quiet"))
    with plain_errors(), ExitStack() as stack:
        reading = _pop_reading(options)
        options["columns"] = options["columns"] or None
        request = Request(**options)
        out, format = stack.enter_context(_opened_output(output))
        with ExitStack() as bars:

            def watch(found: list[Any]) -> Callable[[int], None]:
                _refuse_overwriting(found, output)
                return progress_bar(found, bars)

            result = stack.enter_context(job(files, request, reading, watch))
        if options.get("seed", 0) is None:
            click.echo(f"seed: {request.seed}", err=True)
        write(result, out, format)
    if not quiet:
        click.echo(_summary(result, request, verb), err=True)


def _summary(result: Any, request: Any, verb: str) -> str:
    tally = result.tally
    parts = [f"{verb} {len(result):,} of {tally.rows:,} rows read"]
    if tally.skipped:
        parts.append(f"skipped {tally.skipped:,} with no weight")
    if request.value_column is not None:
        if not request.law.is_logits and tally.log_total < 709:
            parts.append(f"total weight {math.exp(tally.log_total):,.13g}")
        else:
            parts.append(f"log of total weight {tally.log_total:.6g}")
        if tally.log_total > -math.inf:
            parts.append(f"the heaviest row has {100 * tally.heaviest_share:.3g}% ({tally.heaviest_place})")
    notes = result.reader.notes
    return "\n".join([*notes[:3], *[f"and so in {len(notes) - 3} more files"] * (len(notes) > 3), "; ".join(parts)])
