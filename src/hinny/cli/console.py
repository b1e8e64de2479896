"""hinny console"""

from __future__ import annotations

import signal
import time
from contextlib import suppress

import click

from hinny.cli import options
from hinny.console import start


@click.command()
@options.listening_options
@options.log_options(serving=True)
def console(port: int | None, host: str | None, urls: tuple[str, ...]) -> None:
    """Serve the web console until Ctrl-C, and print its address."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with start(port, host=host or "127.0.0.1", urls=urls) as address, suppress(KeyboardInterrupt):
        # Not through `output`, which would mask the token.
        click.echo(f"The console is at {address}")
        while True:
            time.sleep(3600)
