"""gzip and zip around a file's bytes."""

import gzip
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import IO, cast

from hinny.formats import limits
from hinny.model.errors import InputError

#: What desktops put into an archive unasked, besides hidden files.
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini"}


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


@contextmanager
def zipped(stream: IO[bytes], member: str) -> Iterator[IO[bytes]]:
    """The member's date stays at 1980, so that the same records give the same bytes."""
    entry = zipfile.ZipInfo(member)
    entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
    with zipfile.ZipFile(stream, "w") as archive, archive.open(entry, "w", force_zip64=True) as inner:
        yield inner


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


@contextmanager
def members(stream: IO[bytes], name: str, wanted: str | None) -> Iterator[Iterator[tuple[str, IO[bytes]]]]:
    """The path and the bytes of each file in a zip archive that `wanted` names, or of its only file."""

    def opened(archive: zipfile.ZipFile) -> Iterator[tuple[str, IO[bytes]]]:
        chosen = _choose([(_path(entry), entry) for entry in archive.infolist()], name, wanted)
        limits.check_archive(name, [entry for _, entry in chosen], stream.seek(0, 2))
        for path, entry in chosen:
            if entry.flag_bits & 1:
                raise InputError(f"{name} has a password. Unpack it first.")
            with archive.open(entry) as member:
                yield path, member

    try:
        with zipfile.ZipFile(stream) as archive:
            yield opened(archive)
    except (zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError, UnicodeDecodeError) as error:
        raise InputError(f"{name} is not a zip archive, or is damaged or cut short: {error}.") from None


def _path(entry: zipfile.ZipInfo) -> str:
    path = entry.filename
    if not entry.flag_bits & 0x800:
        # macOS writes names in UTF-8 without setting the flag that says so.
        with suppress(UnicodeError):
            path = path.encode("cp437").decode()
    return unicodedata.normalize("NFC", path.replace("\\", "/")).removeprefix("./")


def _is_file(path: str) -> bool:
    return not any(
        not part or part.startswith((".", "~$")) or part.lower() in _CLUTTER
        for part in path.lstrip("/").split("/")
    )


def _choose(
    entries: list[tuple[str, zipfile.ZipInfo]], name: str, wanted: str | None
) -> list[tuple[str, zipfile.ZipInfo]]:
    files = sorted((each for each in entries if _is_file(each[0])), key=lambda each: each[0])
    listed = ", ".join(path for path, _ in files[:20]) or "no file"
    if wanted is None:
        if len(files) != 1:
            raise InputError(f"{name} holds {listed}. Pass member= with the name or pattern of what to read.")
        return files
    wanted = unicodedata.normalize("NFC", wanted)
    exact = [each for each in files if each[0] == wanted]
    exact = exact or [each for each in files if each[0].endswith(f"/{wanted}")]
    if len(exact) > 1:
        raise InputError(
            f"{name} has {wanted} more than once. Pass its whole path as member=. It holds {listed}."
        )
    if found := exact or [
        each for each in files if fnmatchcase(each[0], wanted) or fnmatchcase(each[0], f"*/{wanted}")
    ]:
        return found
    raise InputError(f"{name} has no member={wanted!r}. It holds {listed}.")
