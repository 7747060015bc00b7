"""The `gumbelmax` command: parse, call, show. Commands import the library when they run, so `--help` is quick."""

import click

from gumbelmax import __version__
from gumbelmax.cli.sample import sample


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Exact, repeatable weighted sampling."""


main.add_command(sample)
