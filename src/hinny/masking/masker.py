"""The one masker, through which every message and value passes before it is shown."""

from __future__ import annotations

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any

from hinny.masking import secrets
from hinny.masking.fields import LISTS, Path, Unnamed, fields_named, members, text_of
from hinny.masking.text import (
    MASK,
    PIECE,
    SHORT,
    Index,
    flat,
    mask_pairs,
    mask_places,
    pieces,
    places,
    spellings,
)

# After "=" it is an option that the message advises.
_QUOTED = re.compile(r"""(?<![\w=])b?(?:'((?:\\.|[^'\\\n])*)'|"((?:\\.|[^"\\\n])*)")""")
_DEEPEST = 100


class Masker:
    """Masks secrets, the `fields` that a job hides, and whatever those hold in any of the `holders`.

    With no fields it masks secrets alone. Any thread may use one.
    """

    def __init__(self, fields: Iterable[str] = (), holders: Iterable[Any] = ()) -> None:
        self.names = tuple(fields)
        self._fields = fields_named(self.names)
        self._values = set[str]().union(*map(self._fields.values_in, holders if self.names else ()))

    def knowing(self, holders: Iterable[Any]) -> Masker:
        more = Masker(self.names, holders)
        more._values |= self._values
        return more

    @cached_property
    def _spellings(self) -> set[str]:
        return set[str]().union(*map(spellings, self._values))

    @cached_property
    def _all(self) -> Index:
        return Index({piece for each in self._spellings for piece in pieces(each)})

    @cached_property
    def _unmistakable(self) -> Index:
        return Index({each for each in self._spellings if len(each) >= SHORT})

    # Messages

    def text(self, text: str, holders: Iterable[Any] = (), *, short: bool = True) -> str:
        """These `holders` are looked at one by one and not kept, so there may be millions.

        Without `short`, values that may be there by chance are left, for a text that is mostly hinny's own.
        """
        text, is_hidden = secrets.hide(text), self._fields.has_or_is_secret
        if not self.names:
            return mask_pairs(text, is_hidden)
        # Of `name=Ada Byron` the name gives away only the first word, and the rest would then not be found.
        if "=" in text:
            return mask_pairs(self._without_values(text, holders, short), is_hidden)
        return self._without_values(mask_pairs(text, is_hidden), holders, short)

    def _without_values(self, text: str, holders: Iterable[Any], short: bool) -> str:
        plain = flat(text)
        found, runs = self._all.places(plain) if self._values else [], None
        for holder in holders:
            sought: list[str] = []
            for value in self._fields.values_in(holder):
                for spelling in spellings(value):
                    sought += pieces(spelling)
            if len(sought) > 50:
                # Or each of a great many values would go through all of the text.
                runs = runs or {plain[at : at + n + 1] for at in range(len(plain)) for n in range(PIECE)}
                runs.difference_update(sought := list(runs.intersection(sought)))
            found += places(plain, sought)
        if not short:
            found = [(start, end) for start, end in found if end - start >= SHORT]
        return mask_places(text, found) if found else text

    def unquoted(self, text: str, holders: Iterable[Any] = (), *, sparing: str = "") -> str:
        """For a message about input that has no fields yet, where whatever is quoted may be a hidden value.

        A hidden field's name is spared, and so is what the pattern `sparing` matches.
        """
        quoted = Unnamed()

        def unquote(match: re.Match[str]) -> str:
            inside = match[1] or match[2] or ""
            if self._fields.has(inside) or re.fullmatch(sparing, inside):
                return match[0]
            quoted.append(inside if len(inside) > 2 else None)
            return MASK

        return self.text(_QUOTED.sub(unquote, text) if self.names else text, [quoted, *holders])

    def unparsed(self, message: str, line: Any) -> str:
        """For the message about a row that could not be parsed."""
        place = found[0] if (found := re.match(r".*? line \d+: ", message)) else ""
        rest = self.unquoted(message.removeprefix(place), [Unnamed.of_line(text_of(line))])
        return self.text(place, short=False) + rest

    # Values. What comes back is for display: objects have become dicts.

    def input(self, value: Any) -> Any:
        """Only a long value is masked outside its own field.

        A short one is there by chance, as when an id equals a PIN, and a mask would give just that away.
        """
        return self._masked(value, (), "", None)

    def payload(self, value: Any, *inputs: Any) -> Any:
        """A step may have copied any value anywhere, so only what it left as in the `inputs` is spared."""
        spared: set[tuple[str, str]] = set()
        todo: list[tuple[Any, Any]] = [("", self.input(each)) for each in inputs if self.names]
        for key, each in todo:
            if isinstance(each, dict | list):
                todo += each.items() if isinstance(each, dict) else [(key, item) for item in each]
            else:
                spared.add((str(key), text_of(each)))
        return self._masked(value, (), "", spared)

    def params(self, params: dict[str, Any]) -> dict[str, Any]:
        """They must be as JSON holds them. Here a name such as `password` hides its value too."""
        shown: dict[str, Any] = secrets.scrub_value(self.input(params), clean=secrets.hide)
        return shown

    def _masked(
        self, value: Any, path: Path, key: str, spared: set[tuple[str, str]] | None, depth: int = 0
    ) -> Any:
        if path is None or depth > _DEEPEST:
            return MASK
        if value is None or isinstance(value, bool):
            return value
        if type(value) is not str and (fields := members(value)) is not None:
            # Masked keys could not be told apart.
            if self._values and any(self._is_hidden_key(text_of(name)) for name in fields):
                return MASK
            return {
                name: self._masked(item, self._fields.enter(path, name), str(name), spared, depth + 1)
                for name, item in fields.items()
            }
        if isinstance(value, LISTS):
            return [self._masked(item, path, key, spared, depth + 1) for item in value]
        text = text_of(value)
        shown = secrets.hide(text)
        if self._values:
            index = self._unmistakable if spared is None or (key, text) in spared else self._all
            found = index.places(flat(shown))
            shown = mask_places(shown, found) if found else shown
            # A PIN of 12 is not what makes an amount of 12.50.
            if isinstance(value, float | Decimal) and re.search("[1-9]", shown) and shown != text:
                return MASK if any(end - start >= SHORT for start, end in found) else value
        shown = mask_pairs(shown, self._fields.has)
        return value if shown == text else shown if isinstance(value, str) else MASK

    def _is_hidden_key(self, key: str) -> bool:
        return not re.fullmatch("[a-z_]*", key) and bool(self._unmistakable.places(flat(key)))
