"""hinny console"""

from __future__ import annotations

import signal
import time
from contextlib import suppress

import click

from hinny.cli import options
from hinny.console import start


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="8347 by default; 0 takes any.")
@options.log_options(serving=True)
def console(port: int | None) -> None:
    """Serve the web console on 127.0.0.1 until Ctrl-C, and print its address."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with start(port) as address, suppress(KeyboardInterrupt):
        # Not through `output`, which would mask the token.
        click.echo(f"The console is at {address}")
        while True:
            time.sleep(3600)
