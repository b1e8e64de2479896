"""What an operator does with a job's watermarks."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from hinny.model.errors import InputError, UsageError
from hinny.watermarks.positions import position
from hinny.watermarks.stored import Keys


def marks(state: Mapping[str, Any]) -> dict[str | None, Any]:
    """All the watermarks in a job's state, by name. The one without a name is under None."""
    parts = {key: key.partition(":") for key in state}
    return {name or None: state[key] for key, (kind, _, name) in parts.items() if kind == "watermark"}


def read(state: Mapping[str, Any], name: str | None = None) -> Any:
    """The watermark in a job's state, or None."""
    return state.get(Keys.of(name).mark)


def rewind(state: MutableMapping[str, Any], text: str, name: str | None = None) -> Any:
    """Sets the watermark, so that the next poll gives every row from that value on, and returns the value.

    "" or "none" removes it, and the next poll begins at `start`.
    """
    keys, text = _chosen(state, name), text.strip()
    value = None if text.lower() in ("", "none") else _parse(text, state.get(keys.mark))
    for key in keys:
        state.pop(key, None)
    if value is not None:
        state[keys.mark] = value
    return value


def confirm(state: MutableMapping[str, Any], name: str | None = None) -> None:
    """Lets the next poll take the watermark over, whatever its query, server or params."""
    keys = _chosen(state, name)
    for key in (keys.source, keys.owner):
        state.pop(key, None)


def _chosen(state: Mapping[str, Any], name: str | None) -> Keys:
    if (known := marks(state)) and name not in known:
        names = ", ".join(each or "one without a name" for each in known)
        raise UsageError(f"Say which of the job's watermarks to set. It has: {names}.")
    return Keys.of(name)


def _parse(text: str, like: Any) -> Any:
    try:
        place = position(text)
        if isinstance(like, bytes):
            return bytes.fromhex(text)
        if like is not None:
            _ = place < position(like)
    except (InputError, TypeError, ValueError):
        example = like.hex() if isinstance(like, bytes) else "2026-01-31T09:30:00" if like is None else like
        raise UsageError(f"{text!r} is not a value for this watermark. Write it like {example}.") from None
    if isinstance(like, str) or isinstance(place, str):
        return text
    if isinstance(place, Decimal):
        return int(place) if place == int(place) else type(like)(place) if type(like) is float else place
    moment = datetime.fromisoformat(text)
    if isinstance(like, datetime):
        if like.tzinfo is None:
            return place.replace(tzinfo=None)
        return moment if moment.tzinfo else moment.replace(tzinfo=like.tzinfo)
    return moment.date() if isinstance(like, date) else moment
