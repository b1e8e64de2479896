"""DataWeave 2 and 1, compiled to Python.

    script = compile('{name: upper(payload.name), at: vars.today}')
    script({"name": "ada"}, vars={"today": today})    # plain Python values; fit for a step or an `accept`
    script.render(payload=row, vars=...)              # text, in the format of the `output` line

For a host that runs many scripts, such as the Mule front:

    script = compile(
        source,
        name="orders.xml",                                  # for messages, and the script's __name__
        names=("payload", "vars", "attributes", "error"),   # any other name is refused at once
        functions={"p": p, "Mule::p": p, "Batch::isFailedRecord": is_failed},
        path=[resources],                                   # `import a::B` reads resources/a/B.dwl
    )

- `script.uses` is those of `names` that the script reads, in the order of `names`. Three methods take
  just their values, by position: `script.run(*values)` gives plain values; `script.evaluate(*values)` gives
  the result with its date and number formats, for `render`, `chunks` or another script; and
  `script.properties(*values)` gives the writer properties. `plain(value)` turns the second into the first.
- `script.mime` is the output's MIME type, or None without an `output` line. `applicaton/java` and `json`
  come back as `application/java` and `application/json`. `script.format` is the type to write it with,
  which is the same but for `output x with json`. `mime_type(text)` mends any other MIME type.
- `render(value, mime, properties)` gives text, and `chunks(value, mime, properties)` an iterator of bytes.
  `script.render(**inputs)`, `script.chunks(**inputs)` and `script.write(file, **inputs)` evaluate and write.
- `read(source, mime, properties, lazy=False)` takes text, bytes or a binary file. With `lazy=True`, CSV,
  JSON Lines and a JSON array come as an iterator, which needs the file to stay open.
  `csv_records` gives CSV as the chunks of a job's source.
- An iterator is an Array. `map`, `filter` and the like give an iterator for it, and so then does `run`.
  Its errors come as it is read. An input that a script names twice is first read into a list.
- Any `Mapping` or dataclass is an Object. A selector asks a mapping with `mapping[key]`, so one that
  ignores case works. Other Python objects pass through a script, which cannot look into them.
- A host function gets plain values, and its exceptions pass through. A name with `::` makes a module, which
  can also be imported. Functions named `^raw`, `^mimeType`, `^mediaType` or `^contentLength` answer those
  selectors, which are otherwise refused.
- `to_text(value, mime=None)` is the value as Mule's Logger shows it.
- `type_name(value)` is its DataWeave type. `entries(value)` gives an object's pairs, also the repeated.
- `to_string`, `to_date` and `to_local_datetime` are `as`, with a schema such as `{"format": "dd/MM/yyyy"}`.
  `java_regex(source)` compiles a regular expression in Java's syntax.
- `expression_end(text, start)` is the index of the `]` that closes the `#[` at `start`.
- `Error` is whatever goes wrong. `CompileError` is an `Error` with `line`, `column` and `reason`.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from hinny.dataweave.errors import CompileError, Error
from hinny.dataweave.formats import check_input, chunks, csv_records, encode, mime_type, read, render, to_text
from hinny.dataweave.runtime.coercion import to_date, to_local_datetime, to_string
from hinny.dataweave.runtime.plain import plain
from hinny.dataweave.runtime.regex import pattern as java_regex
from hinny.dataweave.runtime.values import Single, entries, sole, type_name
from hinny.dataweave.script import Script
from hinny.dataweave.syntax.parser import expression_end

__all__ = [
    "CompileError",
    "Error",
    "Script",
    "Single",
    "check_input",
    "chunks",
    "compile",
    "csv_records",
    "encode",
    "entries",
    "expression_end",
    "java_regex",
    "mime_type",
    "plain",
    "read",
    "render",
    "sole",
    "to_date",
    "to_local_datetime",
    "to_string",
    "to_text",
    "type_name",
]


def compile(
    source: str,
    *,
    name: str = "",
    names: Iterable[str] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    path: Iterable[str | os.PathLike[str]] = (),
    version: int = 2,
) -> Script:
    """Without `names`, any name that the script does not declare is an input, which a call must give.

    `version` is that of a script whose header does not tell.
    """
    return Script(source, name, names, functions, path, version)
