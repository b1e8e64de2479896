"""`hinny weave`: runs a DataWeave script."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import click

from hinny import dataweave

_EXTENSIONS = {".txt": "text/plain", ".tsv": 'text/csv; separator="\t"', ".bin": "application/octet-stream"}


def _source(script: str) -> tuple[str, str]:
    """The script's text and name."""
    if not (script.endswith(".dwl") or os.path.isfile(script)):
        return script, ""
    try:
        return Path(script).read_text("utf-8-sig"), script
    except (OSError, UnicodeError) as error:
        raise click.UsageError(f"{script} cannot be read: {getattr(error, 'strerror', error)}.") from None


def _input(script: dataweave.Script, name: str, file: str, stream: IO[bytes]) -> Any:
    suffix = Path(file).suffix.lower()
    mime, properties = script.inputs.get(name) or (_EXTENSIONS.get(suffix, suffix[1:] or "json"), {})
    return dataweave.read(stream, mime, properties, lazy=True, name="standard input" if file == "-" else file)


@click.command("weave")
@click.argument("script")
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="[NAME=]FILE", help="An input; payload by default."
)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@click.option("-D", "defines", multiple=True, metavar="KEY=VALUE", help="A property, for p() and Mule::p().")
@click.option(
    "--path", multiple=True, type=click.Path(exists=True, file_okay=False), help="A folder of modules."
)
def weave(
    script: str, inputs: tuple[str, ...], output: Path | None, defines: tuple[str, ...], path: tuple[str, ...]
) -> None:
    """Run a DataWeave script, given as a .dwl file or as text.

    An input's format comes from the script's `input` line, or else from the file's extension. The file `-`
    is standard input, and is JSON unless the script says otherwise.
    """
    if malformed := [each for each in defines if "=" not in each]:
        raise click.UsageError(f"-D takes KEY=VALUE, but is given {malformed[0]!r}.")
    properties = dict(each.split("=", 1) for each in defines)
    files: dict[str, str] = {}
    for each in inputs:
        name, file = each.split("=", 1) if "=" in each and not os.path.isfile(each) else ("payload", each)
        if name in files:
            raise click.UsageError(f"Two inputs are named {name}. Name each, as in -i NAME={file}.")
        files[name] = file
    source, label = _source(script)
    functions = dict.fromkeys(("p", "Mule::p"), lambda key: properties.get(str(key)))
    try:
        compiled = dataweave.compile(
            source, name=label, functions=functions, path=[*path, Path(label).parent]
        )
        if missing := [name for name in compiled.uses if name not in (*files, "vars", "attributes")]:
            raise click.UsageError(f"The script uses `{missing[0]}`. Give it with -i {missing[0]}=FILE.")
        with ExitStack() as stack:
            streams = {name: stack.enter_context(click.open_file(file, "rb")) for name, file in files.items()}
            used = (name for name in files if name in compiled.uses)
            values = {name: _input(compiled, name, files[name], streams[name]) for name in used}
            if output:
                _write_whole(compiled, values, output)
            else:
                _show(compiled, values)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.UsageError(f"{error.filename or output}: {error.strerror}.") from None
    except dataweave.Error as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, dataweave.CompileError) else 1)


def _show(script: dataweave.Script, values: dict[str, Any]) -> None:
    stdout, last = sys.stdout.buffer, b"\n"
    for chunk in script.chunks(**values):
        stdout.write(chunk)
        last = chunk[-1:] or last
    if last != b"\n" and stdout.isatty():
        stdout.write(b"\n")
    stdout.flush()


def _write_whole(script: dataweave.Script, values: dict[str, Any], output: Path) -> None:
    """A script that fails half-way leaves the older file as it was."""
    if output.exists() and not output.is_file():
        with open(output, "wb") as device:
            script.write(device, **values)
        return
    with TemporaryDirectory(dir=output.parent, prefix=".weave-") as folder:
        partial = Path(folder, output.name)
        with open(partial, "wb") as file:
            script.write(file, **values)
        if output.exists():
            partial.chmod(output.stat().st_mode)
        partial.replace(output)
