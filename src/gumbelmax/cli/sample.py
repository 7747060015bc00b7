"""`gumbelmax sample`."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import click

from gumbelmax.cli import shared


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "-k", type=int, required=True, metavar="N", help="How many rows to draw, from each group if --by is given."
)
@click.option("--weights", metavar="COL", help="The column of weights. Without it or --logits, all rows are equal.")
@click.option("--logits", metavar="COL", help="The column of log-weights.")
@click.option("--by", multiple=True, metavar="COL", help="Draw from each group of this column. May be repeated.")
@click.option("--id", metavar="COL", help="A unique column, which makes the sample independent of row order.")
@click.option("--columns", multiple=True, metavar="COL", help="Output only this column. May be repeated.")
@click.option("--seed", type=int, metavar="N", help="Repeats a sample. Without it, a new one is drawn and printed.")
@click.option(
    "--step", type=int, default=0, metavar="N", help="Gives new noise from the same seed, for a second stage."
)
@click.option("--temperature", type=float, default=1.0, metavar="T", help="Raises weights to 1/T; 0 takes the largest.")
@click.option("--estimation-weights", is_flag=True, help="Add the column estimation_weight, for unbiased totals.")
@click.option("--keep-order", is_flag=True, help="Write rows in input order, not in draw order.")
@click.option("--skip-missing", is_flag=True, help="Leave out rows whose weight is missing, instead of stopping.")
@click.option("-o", "--output", metavar="OUT", help="Write here, in the format of its extension.")
@click.option("-q", "--quiet", is_flag=True, help="Print no summary.")
@shared.reading_options
def sample(files: tuple[str, ...], output: str | None, quiet: bool, **options: Any) -> None:
    """Draw rows without replacement, in proportion to a column.

    FILE is a CSV, TSV, JSON Lines or Parquet file (text may be .gz or .zst), a glob, a folder, a URL, or - for
    standard input. Rows go to standard output in the input's format (CSV for Parquet), and a summary to standard error.
    """
    from gumbelmax.tables.files.sampling import sample_files
    from gumbelmax.tables.files.writing import write
    from gumbelmax.tables.request import Request

    with shared.plain_errors(), ExitStack() as stack:
        reading = shared.pop_reading(options)
        request = Request.checked(**options | {"columns": options["columns"] or None})
        out, format = stack.enter_context(shared.opened_output(output))
        with ExitStack() as bars:

            def watch(found: list[Any]) -> Callable[[int], None]:
                shared.refuse_overwriting(found, output)
                return shared.progress_bar(found, bars)

            drawn = stack.enter_context(sample_files(files, request, reading, watch))
        if options["seed"] is None:
            click.echo(f"seed: {request.seed}", err=True)
        write(drawn, out, format)
    if not quiet:
        click.echo(_summary(drawn), err=True)


def _summary(drawn: Any) -> str:
    tally, request = drawn.tally, drawn.request
    parts = [f"drew {len(drawn):,} of {tally.rows:,} rows read"]
    if tally.skipped:
        parts.append(f"skipped {tally.skipped:,} with no weight")
    if request.value_column is not None:
        if request.logits is None and tally.log_total < 709:
            parts.append(f"total weight {math.exp(tally.log_total):,.13g}")
        else:
            parts.append(f"log of total weight {tally.log_total:.6g}")
        if tally.log_total > -math.inf:
            parts.append(f"the heaviest row has {100 * tally.heaviest_share:.3g}% ({tally.heaviest_place})")
    notes = drawn.reader.notes
    return "\n".join([*notes[:3], *[f"and so in {len(notes) - 3} more files"] * (len(notes) > 3), "; ".join(parts)])
