"""The `gumbelmax` command: parse, call, show. Commands import the library when they run, so `--help` is quick."""

import gc
import os

import click

from gumbelmax import __version__
from gumbelmax.cli.evaluate import evaluate
from gumbelmax.cli.lab import lab
from gumbelmax.cli.starting import OWN_PROCESS
from gumbelmax.cli.tables import inclusion, sample


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Exact, repeatable weighted sampling."""


for command in (sample, inclusion, evaluate, lab):
    main.add_command(command)


def run() -> None:
    """The command as a process of its own. Starting and stopping are most of the time on a small file."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # unused, and its threads spin while they start
    gc.set_threshold(500_000)  # the imports make many objects and no garbage
    try:
        main(prog_name="gumbelmax", obj=OWN_PROCESS)
    finally:
        gc.freeze()
