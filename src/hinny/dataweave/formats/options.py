"""Reader and writer properties, and what a reader reads from."""

from collections.abc import Iterator, Mapping
from email.message import Message
from typing import IO, Any, NamedTuple

from hinny.dataweave.errors import Error
from hinny.dataweave.runtime.coercion import to_boolean, to_number, to_string
from hinny.formats import text
from hinny.model.errors import UsageError

#: Each property's default, which also gives its type. A tuple lists the choices, the default first.
Options = dict[str, Any]
SKIP_NULL = ("", "arrays", "objects", "everywhere")
# These tune Mule's buffers, and change no result.
_IGNORED: tuple[str, ...] = ("streaming", "deferred", "bufferSize", "indexedReader", "optimizeFor")
# XML with entities of its own is refused, whatever these say.
_IGNORED += ("supportDtd", "maxEntityCount", "externalEntities")


class Source(NamedTuple):
    stream: IO[bytes]
    name: str
    encoding: str

    def blocks(self) -> Iterator[str]:
        return text.decode(self.stream, self.name, self.encoding or None)


def _parameters(mime: str, known: Options) -> Options:
    header = Message()
    header["content-type"] = mime
    names = {name.lower(): name for name in known} | {"charset": "encoding"}
    return {names[name]: value for name, value in (header.get_params() or [])[1:] if name in names}


def with_defaults(defaults: Options, given: Mapping[str, Any] | None, mime: str = "") -> Options:
    known = {**defaults, "encoding": ""}
    options = {name: each[0] if type(each) is tuple else each for name, each in known.items()}
    for name, value in {**(_parameters(mime, known) if ";" in mime else {}), **(given or {})}.items():
        if name in _IGNORED or (value is None and name in known):
            continue
        if name not in known:
            raise Error(
                f"The property `{name}` is not supported here. These are: {', '.join(sorted(known))}."
            )
        if type(known[name]) is bool:
            options[name] = to_boolean(value)
        elif type(known[name]) is int:
            options[name] = int(to_number(value))
        else:
            options[name] = to_string(value)
        if type(known[name]) is tuple and options[name] not in known[name]:
            raise Error(f"`{name}` cannot be {value!r}. It takes: {', '.join(filter(None, known[name]))}.")
    try:
        text.check_encoding(options["encoding"])
    except (UsageError, ValueError):
        raise Error(f"Unknown encoding {options['encoding']!r}.") from None
    return options
