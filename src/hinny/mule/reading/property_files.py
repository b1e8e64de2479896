"""Properties files in Java's format and in YAML, and the values that Mule's tool has encrypted."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hinny.formats.text import decode, split_lines
from hinny.model.errors import InputError, MissingExtra, needs_extra
from hinny.mule.reading.problems import Unresolved

_ENTRY = re.compile(r"((?:\\.|[^\s:=\\])*)\s*[:=]?\s*(.*)", re.S)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.?)", re.S)
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_MOST_VALUES = 100_000
ALGORITHMS = ("AES", "Blowfish", "DESede")
MODES = ("CBC", "CFB", "ECB", "OFB")


def read_text(file: Path, encoding: str = "") -> str:
    try:
        with file.open("rb") as stream:
            return "".join(decode(stream, file.name, encoding or None))
    except (OSError, LookupError, InputError) as error:
        raise Unresolved(f"{file.name} cannot be read: {error}") from None


def parse(text: str, name: str) -> dict[str, str]:
    if not name.lower().endswith((".yaml", ".yml")):
        entries = (entry for line in _logical_lines(text) if (entry := _ENTRY.fullmatch(line)))
        return {unescaped(entry[1]): unescaped(entry[2]) for entry in entries}
    try:
        with needs_extra("mule"):
            import yaml
    except MissingExtra as error:
        raise Unresolved(str(error)) from None
    try:
        # This loader leaves every value as text, so that 007 and "no" stay what they are.
        tree = yaml.load(text, yaml.BaseLoader) or {}
        if not isinstance(tree, dict):
            raise Unresolved(f"{name} does not hold names with values.")
        found = dict(zip(range(_MOST_VALUES + 1), _flattened(tree, ""), strict=False))
    except (yaml.YAMLError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        raise Unresolved(f"{name}{f' line {mark.line + 1}' if mark else ''} is not valid YAML.") from None
    if len(found) > _MOST_VALUES:
        raise Unresolved(f"{name} holds more than {_MOST_VALUES:,} values.")
    return dict(found.values())


def _logical_lines(text: str) -> Iterator[str]:
    begun = ""
    for line in map(str.lstrip, [*split_lines(text), ""]):
        if not begun and line[:1] in ("", "#", "!"):
            continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            begun += line[:-1]
        else:
            yield begun + line
            begun = ""


def unescaped(text: str) -> str:
    """Reads Java's backslashes."""
    return _ESCAPE.sub(lambda e: chr(int(e[1][1:], 16)) if len(e[1]) > 1 else _CONTROLS.get(e[1], e[1]), text)


def _flattened(tree: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from _flattened(value, f"{path}.{key}" if path else key)
    elif isinstance(tree, list):
        yield path, ",".join(each for each in tree if isinstance(each, str))
    else:
        yield path, tree


def decrypt(data: bytes, key: str, algorithm: str, mode: str, *, random_ivs: bool) -> str:
    """`data` is Base64. Unless it begins with a random vector, the vector is the start of the key."""
    try:
        with needs_extra("mule"):
            from cryptography.hazmat.decrepit.ciphers import algorithms as older
            from cryptography.hazmat.primitives import ciphers, padding
    except MissingExtra as error:
        raise Unresolved(str(error)) from None
    kinds: dict[str, Any] = {
        "AES": ciphers.algorithms.AES,
        "Blowfish": older.Blowfish,
        "DESede": older.TripleDES,
    }
    size = kinds[algorithm].block_size // 8
    try:
        data, vector = base64.b64decode(data), key.encode()[:size].ljust(size, b"\0")
        if random_ivs and mode != "ECB":
            vector, data = data[:size], data[size:]
        chaining = getattr(ciphers.modes, mode)(*([] if mode == "ECB" else [vector]))
        cipher = ciphers.Cipher(kinds[algorithm](key.encode()), chaining).decryptor()
        unpadder = padding.PKCS7(size * 8).unpadder()
        clear: bytes = unpadder.update(cipher.update(data) + cipher.finalize()) + unpadder.finalize()
        return clear.decode()
    except ValueError:
        raise Unresolved(f"it cannot be decrypted with this key, as {algorithm} in {mode} mode.") from None
