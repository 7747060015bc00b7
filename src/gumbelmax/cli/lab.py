"""`gumbelmax lab`."""

import gc
import sys
import threading
import webbrowser

import click

from gumbelmax.cli import shared


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Without it, 8050 or any that is free.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def lab(port: int | None, no_browser: bool) -> None:
    """Explore the race in a browser.

    The page is served to this machine alone, and fetches nothing from the network. It needs the extra 'lab'.
    """
    with shared.plain_errors():
        from gumbelmax.lab.app import warm_up
        from gumbelmax.lab.server import open_server

        server = open_server(port)
        click.echo("Starting; the first run compiles for up to a minute.", err=True)
        warm_up()
    gc.freeze()
    gc.set_threshold(700)  # unlike the other commands, this one lives long and makes garbage
    address = f"http://{server.host}:{server.port}/"
    click.echo(f"The lab is at {address} (Ctrl+C stops it)")
    if not no_browser and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()  # some browsers block
    server.serve_forever()
