"""Options that several subcommands share. Each decorator's text names the arguments that it gives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import click

from hinny.cli import logs, output
from hinny.model.errors import UsageError

Callback = Callable[..., Any]
instance_argument = click.argument("name", metavar="ID")


def refuse(given: Mapping[str, object], why: str) -> None:
    """Raises for the first of these options that has a value."""
    for name, value in given.items():
        if value:
            raise UsageError(f"{name} {why}.")


def pairs(_ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """The callback of an option that is given as NAME=VALUE, any number of times."""
    found: dict[str, str] = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            # The text itself is left out, since it may be a password.
            raise click.BadParameter(f"write it as {option.metavar}.")
        if name in found:
            raise click.BadParameter(f"{name} is given twice.")
        found[name] = value
    return found


def pair_option(*names: str, metavar: str = "NAME=VALUE", help: str) -> Callable[[Callback], Callback]:
    return click.option(*names, multiple=True, callback=pairs, metavar=metavar, help=help)


def json_option(command: Callback) -> Callback:
    """`as_json`. Once it is set, standard output takes only what `output.emit` writes."""

    def reserve(_ctx: click.Context, _option: click.Parameter, given: bool) -> bool:
        if given:
            output.reserve_stdout()
        return given

    text = "Print one JSON object a line."
    return click.option("--json", "as_json", is_flag=True, callback=reserve, help=text)(command)


def log_options(*, serving: bool = False) -> Callable[[Callback], Callback]:
    """No arguments: it calls `logs.set_up` before the command."""

    def decorate(command: Callback) -> Callback:
        @click.option(
            "--log-format",
            type=click.Choice(["text", "json"]),
            default="text",
            envvar="HINNY_LOG_FORMAT",
            help="How log lines are written to standard error.",
        )
        @click.option(
            "--log-level",
            type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
            default="info",
            envvar="HINNY_LOG_LEVEL",
            help="The least important lines to log (info).",
        )
        @functools.wraps(command)
        def with_logs(log_format: str, log_level: str, **arguments: Any) -> Any:
            logs.set_up(log_format, log_level, serving=serving)
            return command(**arguments)

        return with_logs

    return decorate


def param_option(command: Callback) -> Callback:
    """`params`, a dict."""
    return pair_option("-p", "--param", "params", help="A param of the job.")(command)


def going_on_options(command: Callback) -> Callback:
    """`force` and `stop_after`."""
    text = "Take the next N records to their end, and stop."
    command = click.option("--stop-after", type=click.IntRange(1), metavar="N", help=text)(command)
    text = "Go on although the targets or params have changed, or rows are gone."
    return click.option("--force", is_flag=True, help=text)(command)


def worker_options(command: Callback) -> Callback:
    """`processes` and `dask`, as `engine.Settings` takes them."""
    text = "Run the steps on the Dask cluster at this address."
    command = click.option("--dask", metavar="ADDRESS", help=text)(command)
    text = "Run the steps in N worker processes."
    return click.option("--processes", type=click.IntRange(1), metavar="N", help=text)(command)


def listening_options(command: Callback) -> Callback:
    """`port`, `host` and `urls`, as `console.start` takes them. They are None or empty unless given."""
    text = "The address by which a proxy is reached, such as https://ops.example/hinny. May be repeated."
    command = click.option("--url", "urls", multiple=True, metavar="URL", help=text)(command)
    text = "The address to listen at: 127.0.0.1 by default, and 0.0.0.0 for all."
    command = click.option("--host", metavar="ADDRESS", help=text)(command)
    text = "8347 by default; 0 takes any."
    return click.option("--port", type=click.IntRange(0, 65535), metavar="N", help=text)(command)


def mule_options(command: Callback) -> Callback:
    """`properties` and `path_map`, both dicts, as `targets.load_application` takes them."""

    @functools.wraps(command)
    def with_python(python: str | None, properties: dict[str, str], **arguments: Any) -> Any:
        return given(properties=properties | ({"hinny.python": python} if python else {}), **arguments)

    given, text = command, "Python functions that stand in for flows or elements of a Mule application."
    command = click.option("--python", metavar="FILE", help=text)(with_python)
    text = "Use the local folder TO where a Mule application names FROM."
    command = pair_option("--map-path", "path_map", metavar="FROM=TO", help=text)(command)
    return pair_option("-D", "properties", help="A property of a Mule application.")(command)
