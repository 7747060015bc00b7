"""`gumbelmax sample` and `gumbelmax inclusion`."""

from typing import Any

import click

from gumbelmax.cli import shared


@click.command()
@shared.table_options
@click.option("--id", metavar="COL", help="A unique column, which makes the sample independent of row order.")
@click.option("--seed", type=int, metavar="N", help="Repeats a sample. Without it, a new one is drawn and printed.")
@click.option("--step", type=int, default=0, metavar="N", help="New noise from the same seed, for a second stage.")
@click.option("--estimation-weights", is_flag=True, help="Add the column estimation_weight, for unbiased totals.")
@click.option("--keep-order", is_flag=True, help="Write rows in input order, not in draw order.")
def sample(**options: Any) -> None:
    """Draw rows without replacement, in proportion to a column.

    FILE is a CSV, TSV, JSON Lines or Parquet file (text may be .gz or .zst), a glob, a folder, a URL, or - for
    standard input. Rows go to standard output in the input's format (CSV for Parquet), and a summary to standard error.
    """
    from gumbelmax.tables.files.sampling import sample_files

    shared.run_on_table(sample_files, options, "drew")


@click.command()
@shared.table_options
def inclusion(**options: Any) -> None:
    """Give each row's chance of being in a sample.

    Every row is written, with the column inclusion_probability added. Files are read as by the sample command.
    """
    from gumbelmax.tables.files.inclusion import inclusion_in_files

    shared.run_on_table(inclusion_in_files, options, "wrote")
