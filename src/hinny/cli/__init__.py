"""The `hinny` command.

Each subcommand is imported when it is used, so that starting stays cheap. To add one, name it in `_COMMANDS`
and build it from the shared pieces:

- `options`: `json_option`, `log_options`, `param_option`, `worker_options` and `mule_options`;
- `logs`: log lines as text or JSON, with job, instance and record, and without secrets;
- `output`: `emit` for JSON lines, and `say`, `warn` and `table`, under which all data stays text;
- `hinny.operations.targets`: `is_application`, `load_application`, `load_file`, `load_named_job`.

A subcommand catches no errors: `errors.reported` turns them into a message and an exit code. It loads the
user's files inside `logs.yielding_to_user()`.
"""

from __future__ import annotations

import importlib

import click

from hinny.cli import errors

__all__ = ["main"]

#: The module that defines each, and its line in the help.
_COMMANDS = {
    "run": ("run", "Run a job, or one flow of a Mule application."),
    "status": ("status", "Show each job's health."),
    "list": ("read", "List instances, newest first."),
    "show": ("read", "Show how an instance stands, or what happened to one record."),
    "records": ("read", "List, search or export an instance's records."),
    "failures": ("read", "List the failed records, or write them to a file to mend."),
    "retry": ("operate", "Send an instance's failed records through again."),
    "resume": ("operate", "Continue an open instance."),
    "stop": ("operate", "Stop an instance, so that it can be resumed."),
    "cancel": ("operate", "Give an instance up."),
    "dismiss": ("status", "Take an instance off the list of what needs attention."),
    "purge": ("operate", "Delete the records of old instances."),
    "serve": ("serve", "Run jobs on their schedules and other triggers."),
    "watermark": ("watermark", "Read or rewind a job's watermark."),
    "copy-home": ("copy_home", "Copy the home to a folder or to PostgreSQL."),
    "console": ("console", "Serve the web console."),
    "init": ("init", "Write a small working job, with data and a test."),
    "check": ("check", "Validate a job or a Mule application without running it."),
    "weave": ("weave", "Run a DataWeave script."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        names = vars(importlib.import_module(f"hinny.cli.{_COMMANDS[cmd_name][0]}"))
        return next(c for c in names.values() if isinstance(c, click.Command) and c.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        with errors.reported():
            return super().invoke(ctx)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="hinny", message="hinny %(version)s")
def _hinny() -> None:
    """Batch jobs that survive bad records and crashes.

    State lives in $HINNY_HOME. An instance is named by its id, by JOB/ID, or by `last`.
    """


def main() -> None:
    _hinny(prog_name="hinny")
