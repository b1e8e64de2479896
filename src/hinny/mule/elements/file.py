"""The operations of the File and SFTP connectors."""

from __future__ import annotations

import fnmatch
import posixpath
import re
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial

from hinny.connectors import files
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import ERROR_TYPES, mule4
from hinny.mule.elements import places
from hinny.mule.elements.core import encoding_of, format_of
from hinny.mule.elements.places import Place
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import Data, Document, Format, format_of_file
from hinny.mule.runtime.event import Event, Message, Processor
from hinny.mule.runtime.visit import pause

Matcher = Callable[[files.Entry], bool]
_POLICIES = ("INCLUDE", "EXCLUDE", "REQUIRE")


def tags(*names: str) -> list[str]:
    return [f"{prefix}:{name}" for prefix in ("file", "sftp") for name in names]


def _classify(error: Exception) -> str:
    if isinstance(error, FileExistsError):
        return "FILE_ALREADY_EXISTS"
    if "Permission denied" in str(error):
        return "ACCESS_DENIED"
    return "CONNECTIVITY" if re.search("host key|login|refused the", str(error)) else "ILLEGAL_PATH"


ERROR_TYPES["file"], ERROR_TYPES["sftp"] = ("FILE", _classify), ("SFTP", _classify)


@mule4.config(*tags("config"))
def _config(compiler: Compiler, node: Node) -> Place:
    node.ignore("timeBetweenSizeCheck", "timeBetweenSizeCheckUnit")
    encoding, server = encoding_of(node, "defaultWriteEncoding"), None
    connection = node.need_child("connection") if node.namespace == "sftp" else node.child("connection")
    if connection and node.namespace == "sftp":
        connection.ignore("prngAlgorithm", "connectionTimeout", "connectionTimeoutUnit", "responseTimeout")
        connection.ignore("responseTimeoutUnit", "heartbeatInterval", "kexHeader")
        connection.drop("preferred-authentication-methods")
        server = places.server_of(compiler, connection, "username")
    return Place(compiler.paths, connection.fixed("workingDir") if connection else "", server, encoding)


def place_of(compiler: Compiler, node: Node) -> Place:
    if node.namespace == "file" and not node.get("config-ref"):
        return Place(compiler.paths)
    place: Place = compiler.config(node, f"{node.namespace}:config")
    return place


def format_for(
    node: Node, mime: str = "outputMimeType", encoding: str = "outputEncoding"
) -> Callable[[str], Format]:
    """By a file's name, unless the element says otherwise."""
    format = format_of(node, mime, encoding)
    return lambda name: format(format_of_file(name))


def settling(node: Node) -> float:
    return max(node.seconds("timeBetweenSizeCheck", 0, "timeBetweenSizeCheckUnit"), 0)


def name_pattern(pattern: str) -> Callable[[str], object]:
    """A glob with {a,b} for either, or a regular expression after "regex:"."""
    if pattern.startswith("regex:"):
        return re.compile(pattern.removeprefix("regex:")).fullmatch
    globs = [pattern.removeprefix("glob:")]
    while found := next(filter(None, (re.search(r"\{([^{}]*)}", each) for each in globs)), None):
        globs.remove(whole := found.string)
        globs += [
            whole[: found.start()] + choice.strip() + whole[found.end() :] for choice in found[1].split(",")
        ]
        if len(globs) > 1000:
            raise re.error("it has too many alternatives")
    return re.compile("|".join(map(fnmatch.translate, globs))).match


@mule4.config(*tags("matcher"))
def _matcher(compiler: Compiler, node: Node) -> Matcher:
    node.ignore("name")
    tests: list[Matcher] = []
    fold = str if node.flag("caseSensitive", True) else str.lower
    for attribute, field in (("filenamePattern", "name"), ("pathPattern", "path")):
        if pattern := node.fixed(attribute):
            try:
                matches = name_pattern(fold(pattern))
            except re.error as error:
                raise node.refusal(f"{attribute} is not a pattern: {error}.") from None
            tests.append(partial(lambda m, f, entry: bool(m(fold(getattr(entry, f)))), matches, field))
    for attribute, is_dir in (("directories", True), ("regularFiles", False)):
        if (policy := node.choice(attribute, _POLICIES, "INCLUDE")) != "INCLUDE":
            tests.append(
                partial(lambda wanted, entry: entry.is_dir == wanted, is_dir == (policy == "REQUIRE"))
            )
    node.only("symLinks", "INCLUDE", "EXCLUDE")
    least, most = node.number("minSize", 0), node.number("maxSize", 2**62)
    since, until = (_moment(node, word, default) for word, default in (("Since", 0.0), ("Until", 2.0**62)))
    recent, quiet = (
        node.seconds(name, 0, "timeUnit") for name in ("updatedInTheLast", "notUpdatedInTheLast")
    )

    def is_wanted(entry: files.Entry) -> bool:
        age = time.time() - entry.mtime
        is_timely = (
            since <= entry.mtime <= until and (not quiet or age >= quiet) and (not recent or age <= recent)
        )
        return is_timely and least <= entry.size <= most and all(test(entry) for test in tests)

    return is_wanted


def _moment(node: Node, word: str, default: float) -> float:
    text = node.fixed(f"updated{word}") or node.fixed(f"timestamp{word}")
    try:
        return datetime.fromisoformat(text).timestamp() if text else default
    except ValueError:
        raise node.refusal(f"{text} is not a time like 2026-01-31T09:30:00.") from None


def matcher_of(compiler: Compiler, node: Node) -> Matcher:
    if own := node.child("matcher"):
        return _matcher(compiler, own)
    if node.get("matcher"):
        named: Matcher = compiler.config(node, *tags("matcher"), attribute="matcher")
        return named
    return lambda entry: True


@mule4.processor(*tags("read"), harmless=True)
def _read(compiler: Compiler, node: Node) -> Processor:
    place, path = place_of(compiler, node), compiler.expressions.text(node, node.need("path"))
    format, wait = format_for(node), settling(node)
    node.ignore("lock")

    def run(event: Event) -> None:
        location = place.locate(path(event))
        with place.connected() as system:
            seen = None
            while wait and seen != (seen := system.stat(location.path)):
                pause(wait)
            event.set_message(*places.read(location, format(location.name), system))

    return run


@mule4.processor(*tags("write"))
def _write(compiler: Compiler, node: Node) -> Processor:
    place, path = place_of(compiler, node), compiler.expressions.text(node, node.need("path"))
    content = compiler.expressions.value(node, node.child_text("content") or "#[payload]")
    mode = node.choice("mode", ("OVERWRITE", "APPEND", "CREATE_NEW"), "OVERWRITE")
    makes_folders = node.flag("createParentDirectories", True)
    encoding = encoding_of(node)
    node.ignore("lock", "bufferSizeForWrite")

    def run(event: Event) -> None:
        location, value = place.locate(path(event)), content(event)
        with place.connected() as system:
            if not makes_folders:
                places.needs_folder(system, location.path)
            usual = place.encoding if isinstance(value, str) else ""
            places.write(system, location.path, value, mode, encoding or usual)

    return run


def _walk(system: files.FileSystem, folder: str, *, recursive: bool) -> Iterator[files.Entry]:
    for entry in system.entries(folder):
        yield entry
        if recursive and entry.is_dir and system.resolve(entry.path) == entry.path:
            yield from _walk(system, entry.path, recursive=True)


@mule4.processor(*tags("list"), harmless=True)
def _list(compiler: Compiler, node: Node) -> Processor:
    place, path = place_of(compiler, node), compiler.expressions.text(node, node.need("directoryPath"))
    matches, recursive, wait = matcher_of(compiler, node), node.flag("recursive"), settling(node)

    def fetch(path: str) -> Data:
        with place.connected() as system:
            return places.content_of(system, path)

    def message(entry: files.Entry) -> Message:
        name = str(files.Location(entry.path, place.server))
        document = Document(format_of_file(entry.name), data=partial(fetch, entry.path), name=name)
        return Message(None if entry.is_dir else document, places.attributes_of(entry))

    def run(event: Event) -> None:
        with place.connected() as system:
            entries = list(
                filter(matches, _walk(system, place.locate(path(event)).path, recursive=recursive))
            )
            if wait:
                pause(wait)
                entries = [entry for entry in entries if system.stat(entry.path) == entry]
        event.set_message(list(map(message, entries)))

    return run


@mule4.processor(*tags("move", "copy"))
def _move(compiler: Compiler, node: Node) -> Processor:
    place, text = place_of(compiler, node), compiler.expressions.text
    source, folder = text(node, node.need("sourcePath")), text(node, node.need("targetPath"))
    name = compiler.expressions.optional_text(node, node.get("renameTo"))
    overwrite, makes_folders = node.flag("overwrite"), node.flag("createParentDirectories", True)

    def run(event: Event) -> None:
        old = place.locate(source(event))
        new = posixpath.join(place.locate(folder(event)).path, name(event) or old.name)
        with place.connected() as system:
            if not makes_folders:
                places.needs_folder(system, new)
            entry = system.stat(old.path)
            if node.name == "move":
                return system.move(old.path, new, overwrite=overwrite)
            inside = list(_walk(system, old.path, recursive=True)) if entry and entry.is_dir else None
            for path in [old.path] if inside is None else [each.path for each in inside if not each.is_dir]:
                system.copy(path, new + path.removeprefix(old.path), overwrite=overwrite)
        return None

    return run


@mule4.processor(*tags("rename"))
def _rename(compiler: Compiler, node: Node) -> Processor:
    place, text, overwrite = place_of(compiler, node), compiler.expressions.text, node.flag("overwrite")
    path, name = text(node, node.need("path")), text(node, node.need("to"))

    def run(event: Event) -> None:
        old = place.locate(path(event)).path
        with place.connected() as system:
            system.move(old, posixpath.join(posixpath.dirname(old), name(event)), overwrite=overwrite)

    return run


@mule4.processor(*tags("delete"))
def _delete(compiler: Compiler, node: Node) -> Processor:
    place, path = place_of(compiler, node), compiler.expressions.text(node, node.need("path"))

    def run(event: Event) -> None:
        # An empty path would be the working directory itself.
        location = place.locate(given := path(event))
        with place.connected() as system:
            if not given.strip() or (entry := system.stat(location.path)) is None:
                raise FileNotFoundError(2, "There is no such file", str(location) if given.strip() else '""')
            is_folder = entry.is_dir and system.resolve(entry.path) == entry.path
            for inner in reversed(list(_walk(system, entry.path, recursive=True))) if is_folder else ():
                system.delete(inner.path)
            system.delete(entry.path)

    return run


@mule4.processor(*tags("create-directory"))
def _create_directory(compiler: Compiler, node: Node) -> Processor:
    place, path = place_of(compiler, node), compiler.expressions.text(node, node.need("directoryPath"))

    def run(event: Event) -> None:
        location = place.locate(path(event))
        with place.connected() as system:
            if system.exists(location.path):
                raise FileExistsError(17, "It is already there", str(location))
            system.mkdirs(location.path)

    return run
