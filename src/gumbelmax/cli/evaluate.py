"""`gumbelmax evaluate`."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import click

from gumbelmax.cli import shared
from gumbelmax.cli.starting import start_arrow


def _numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("give numbers separated by commas, such as 1,0.5,0.33") from None


def _column(name: str, help: str) -> Callable[[shared.Command], shared.Command]:
    return click.option(f"--{name.replace('_', '-')}", default=name, show_default=True, metavar="COL", help=help)


@click.command()
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@_column("slates", "The positions of the candidates shown, best first.")
@_column("rewards", "What each of them earned.")
@_column("logging_logits", "The logits of all candidates, from which the slate was drawn.")
@_column("target_logits", "The new policy's logits for the same candidates.")
@click.option("--target-slates", metavar="COL", help="Instead of its logits, what a deterministic policy would show.")
@click.option("--users", metavar="COL", help="Who asked. Users, not requests, are then the independent units.")
@click.option("--rank-weights", metavar="W,W,...", callback=_numbers, help="How much each rank is looked at.")
@click.option("--temperature", type=float, default=1.0, metavar="T", help="The new policy's; 0 for one that sorts.")
@click.option("--normalize", is_flag=True, help="Self-normalise the estimates.")
@click.option("--cap", type=float, metavar="W", help="Hold every weight to at most this.")
@click.option("--confidence", type=click.FloatRange(0, 1, min_open=True, max_open=True), default=0.95, metavar="P")
@click.option("--format", type=click.Choice(["jsonl", "parquet"]), help="Of the log, if its name does not say.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def evaluate(logs: tuple[str, ...], confidence: float, format: str | None, as_json: bool, **options: Any) -> None:
    """Estimate what a new ranking policy would earn, from a log.

    LOG is Parquet or JSON Lines, with one request a row and lists in its columns. It may be a glob, a folder, a URL,
    or - for standard input. In JSON, a null logit is -inf.
    """
    from gumbelmax.policy.evaluation import PolicyEvaluator
    from gumbelmax.policy.logs import evaluate_files
    from gumbelmax.tables.files.locating import locate

    start_arrow()
    settings = {name: options.pop(name) for name in ("rank_weights", "temperature", "normalize", "cap")}
    if options["target_slates"] is not None:
        del options["target_logits"]
    columns = {name: column for name, column in options.items() if column is not None}
    with shared.plain_errors(), ExitStack() as stack:
        files = locate(logs, format, stack, rereadable=False)
        evaluator = evaluate_files(
            files, columns, partial(PolicyEvaluator, **settings), shared.progress_bar(files, stack)
        )
        report = evaluator.report(confidence)
    click.echo(json.dumps(report.to_dict(), indent=2) if as_json else report)
