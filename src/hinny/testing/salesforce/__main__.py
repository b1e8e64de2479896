"""python -m hinny.testing.salesforce: serves an org on loopback until it is stopped."""

from __future__ import annotations

import threading
from contextlib import suppress

import click

from hinny.model.errors import HinnyError
from hinny.testing.salesforce.server import Server
from hinny.testing.salesforce.wire import ApiError


def _field(option: str) -> tuple[str, str, str]:
    name, _, type = option.partition(":")
    object, _, field = name.partition(".")
    if not object or not field:
        raise ValueError(f"Write a field as OBJECT.FIELD or OBJECT.FIELD:TYPE, not {option!r}.")
    return object, field, type or "string"


@click.command()
@click.option("--port", default=0, help="By default, any that is free.")
@click.option("--external-id", multiple=True, metavar="OBJECT.FIELD", help="Add an external id field.")
@click.option(
    "--field", multiple=True, metavar="OBJECT.FIELD[:TYPE]", help="Add a field, and its object if new."
)
@click.option("--load", multiple=True, metavar="OBJECT=FILE", help="Start with the records in a file.")
@click.option("--contacts", default=0, help="Start with this many numbered contacts.")
@click.option(
    "--daily-limit", default=100_000, show_default=True, help="API calls before the quota runs out."
)
def main(
    port: int,
    external_id: tuple[str, ...],
    field: tuple[str, ...],
    load: tuple[str, ...],
    contacts: int,
    daily_limit: int,
) -> None:
    """Serves a stand-in for a Salesforce org, and prints the variables that sign in to it."""
    from hinny.connectors import files

    try:
        server = Server(port, daily_limit=daily_limit)
        for object, name, type in map(_field, field):
            server.define(object, **{name: type})
        for option in external_id:
            server.add_external_id(*_field(option))
        for option in load:
            object, _, path = option.partition("=")
            server.insert(object, files.read(path))
        server.insert(
            "Contact",
            (
                {"FirstName": "Test", "LastName": f"Contact {n}", "Email": f"contact{n}@example.test"}
                for n in range(1, contacts + 1)
            ),
        )
    except (ValueError, OSError, ApiError, HinnyError) as error:
        raise click.UsageError(str(error)) from None
    click.echo("\n".join(f"export {name}={value}" for name, value in server.environment.items()))
    with server, suppress(KeyboardInterrupt):
        threading.Event().wait()


if __name__ == "__main__":
    main()
