"""gzip around a file's bytes."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from hinny.model.errors import InputError


@contextmanager
def unpacked(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """The stream, unpacked if it starts as gzip does, whatever its name."""
    start = stream.read(2)
    stream.seek(0)
    if start != b"\x1f\x8b":
        yield stream
        return
    try:
        with gzip.GzipFile(fileobj=stream, mode="rb") as inner:
            yield cast(IO[bytes], inner)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name} is damaged or cut short: {error}.") from None


@contextmanager
def packed(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """The stream, packed if the name ends in .gz."""
    if not name.lower().endswith(".gz"):
        yield stream
        return
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0) as inner:
        yield cast(IO[bytes], inner)
