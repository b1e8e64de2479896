"""`hinny serve`."""

from __future__ import annotations

import os
from contextlib import ExitStack
from itertools import filterfalse

import click

from hinny.cli import logs, options
from hinny.console import start as start_console
from hinny.engine import Settings, signals
from hinny.model.errors import UsageError
from hinny.operations import open_home
from hinny.operations.serve import Server
from hinny.operations.targets import is_application


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="FILE_OR_APP...")
@click.option("--console", is_flag=True, help="Serve the web console too.")
@options.listening_options
@options.mule_options
@click.option("--public", is_flag=True, help="Let a Mule application listen beyond loopback.")
@options.worker_options
@options.log_options(serving=True)
def serve(
    targets: tuple[str, ...],
    console: bool,
    port: int | None,
    host: str | None,
    urls: tuple[str, ...],
    properties: dict[str, str],
    path_map: dict[str, str],
    public: bool,
    processes: int | None,
    dask: str | None,
) -> None:
    """Run the triggers of jobs and Mule applications until stopped, and resume interrupted instances.

    With --port, --host or --console, it answers at /livez, /readyz and /metrics.

    SIGTERM or Ctrl-C lets the calls under way finish, and the command exits 0.
    """
    if (properties or path_map or public) and not any(map(is_application, targets)):
        raise UsageError("-D, --map-path and --public are for Mule applications.")
    if logs.are_json():
        # For the commands that it starts.
        os.environ["HINNY_LOG_FORMAT"] = "json"
    server = Server(Settings(processes=processes, dask=dask))
    with signals.handled(), ExitStack() as stack:
        stack.enter_context(open_home())
        with logs.yielding_to_user():
            for target in filterfalse(is_application, targets):
                server.add(target)
        for target in filter(is_application, targets):
            server.add(target, properties, path_map, public=public)
        server.check()
        if console or port is not None or host or urls:
            listening = start_console(port, host=host or "127.0.0.1", urls=urls, served=server, pages=console)
            # On standard output, since the address holds a token that the log would mask.
            click.echo(
                f"The {'console is' if console else 'metrics are'} at {stack.enter_context(listening)}"
            )
        server.run()
