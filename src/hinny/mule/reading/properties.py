"""The values of ${...}: from -D, the environment, properties files and global properties, in that order."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping

from hinny.masking import secrets
from hinny.mule.reading.layout import Layout
from hinny.mule.reading.problems import Unresolved
from hinny.mule.reading.property_files import read_text

_PLACEHOLDER = re.compile(r"(\\?)\$\{((?:[^{}]|\$\{[^{}]*\})+)\}")
_SECRET_NAME = re.compile(r"(?i:passw|passphrase|secret|credential|(token|pwd|pass|key)$)|^secure::")
_SECURE = "secure::"
_DEEPEST = 20


def variable_for(name: str) -> str:
    """The environment variable that gives a property, for shells in which a name cannot hold a dot."""
    return "HINNY_MULE_" + re.sub(r"\W+", "_", name, flags=re.A).upper()


class Properties:
    def __init__(self, layout: Layout, given: Mapping[str, str], withheld: tuple[str, ...] = ()) -> None:
        self._layout, self.given, self.withheld = layout, dict(given), withheld
        self.from_files: dict[str, str] = {}
        #: Each decrypts its value when it is asked for, so that a wrong key concerns only what needs it.
        self.secure: dict[str, Callable[[], str]] = {}
        self.defaults = {
            "app.name": layout.name,
            "app.home": str(layout.resources[0]),
            "mule.home": str(layout.root),
        }
        self.missing_files: list[str] = []
        #: Mule 3 takes Spring's ${name:default}.
        self.has_fallbacks = False
        #: The values of the properties that hold secrets, by name.
        self.secrets: dict[str, str] = {}
        for name, value in self.given.items():
            self._note(name, value, is_secret=False)

    def fill(self, text: str, *, is_secret: bool = False, _inside: tuple[str, ...] = ()) -> str:
        def replace(found: re.Match[str]) -> str:
            if found[1]:
                return found[0][1:]
            name, colon, fallback = self.fill(found[2], _inside=_inside).strip(), "", ""
            if self.has_fallbacks and "::" not in name:
                name, colon, fallback = name.partition(":")
            value = self.get(name, is_secret=is_secret, _inside=_inside)
            if value is None and not colon:
                absent = f" The file {', '.join(self.missing_files)} was not read." * bool(self.missing_files)
                raise Unresolved(f"The property {name} has no value.{absent} Give it with -D {name}=VALUE.")
            return fallback if value is None else value

        return _PLACEHOLDER.sub(replace, text) if "${" in text else text

    def get(self, name: str, *, is_secret: bool = False, _inside: tuple[str, ...] = ()) -> str | None:
        if name in _inside or len(_inside) > _DEEPEST:
            raise Unresolved(f"The property {name} is defined by itself.")
        if name.startswith("file::"):
            return read_text(self._layout.find(name.removeprefix("file::")))
        spellings = dict.fromkeys((name, name.removeprefix(_SECURE)))
        for each in spellings:
            if (value := self._from_outside(each)) is not None:
                self._note(each, value, is_secret=is_secret or each != name)
                return value
        if name.startswith(_SECURE) and (decrypt := self.secure.get(name.removeprefix(_SECURE))):
            value = decrypt()
        elif (value := self.from_files.get(name, self.defaults.get(name))) is None:
            return None
        value = self.fill(value, is_secret=is_secret, _inside=(*_inside, name))
        self._note(name, value, is_secret=is_secret)
        return value

    def _from_outside(self, name: str) -> str | None:
        value = self.given.get(name, os.environ.get(variable_for(name), os.environ.get(name)))
        if value is None and name in self.withheld:
            raise Unresolved(
                f"The property {name} was given with -D and holds a secret, so it was not stored. "
                f"Set the environment variable {variable_for(name)}."
            )
        return value

    def _note(self, name: str, value: str, *, is_secret: bool) -> None:
        if is_secret or secrets.is_secret_name(name):
            self.secrets[name] = value
            secrets.register(value)

    def note_secret(self, value: str, name: str | None = None) -> None:
        secrets.register(value)
        if name:
            self.secrets[name] = value

    def holds_secret(self, name: str) -> bool:
        """Whether a value given with -D must stay out of the store."""
        value = self.given[name]
        return name in self.secrets or bool(_SECRET_NAME.search(name)) or secrets.scrub(value) != value
