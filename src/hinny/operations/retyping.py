"""Gives the cells of a mended row the types and the structure that the record's input had."""

from __future__ import annotations

import base64
import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from hinny.formats import spellings
from hinny.formats.columns import WHAT
from hinny.formats.json_cursor import loads
from hinny.formats.values import as_text
from hinny.masking.secrets import MASK
from hinny.operations.examples import Examples, members, wrapped
from hinny.store import inert

_NUMBERS = (int, float, Decimal)


class Unfit(ValueError):
    """The end of a sentence that says why a cell cannot be taken."""


class Ambiguous(Unfit):
    def __init__(self, one: object, other: object, advice: str) -> None:
        super().__init__(f"could be {one} or {other}. {advice}")
        self.without_values = f"can be read in two ways. {advice}"


def cell_text(cell: Any) -> str:
    # A sheet has one type for both a date and its midnight.
    is_day = type(cell) is datetime and cell.time() == time() and not cell.tzinfo
    return as_text(cell.date() if is_day else cell)


def with_changes(original: Any, changes: Mapping[str, Any], removed: Sequence[str] = ()) -> Any:
    """A copy of a dict or an object."""
    if not isinstance(original, Mapping):
        if inner := wrapped(original):
            return inner[0](with_changes(inner[1], changes, removed))
        mended = copy.copy(original)
        for name, value in changes.items():
            object.__setattr__(mended, name, value)
        return mended
    mended = copy.copy(original) if isinstance(original, dict) else dict(original)
    keys = dict(zip(members(original) or (), original, strict=False))
    mended.update({keys.get(name, name): value for name, value in changes.items()})
    for name in removed:
        del mended[keys[name]]
    return mended


def retyped(cell: Any, original: Any, shown: Any, examples: Sequence[Any]) -> Any:
    """The value that a changed cell stands for. `shown` is the original as the file had it."""
    if cell is None and not isinstance(original, str):
        return None
    # The good records' types go first, since a wrong type may be just what was mended.
    counts = Counter(map(type, examples))
    models = {type(each): each for each in (*examples, original) if each is not None}
    kinds = sorted(models, key=lambda kind: (kind not in counts, kind is not type(original), -counts[kind]))
    if not kinds:
        return None if cell == "" else _unmasked(cell, shown)
    if type(cell) in kinds and type(cell) not in (str, dict, list, datetime):
        return cell
    problem = None
    for kind in kinds:
        try:
            return _as_kind(cell, models[kind], shown if kind is type(original) else None, examples)
        except Unfit as error:
            problem = problem or error
        except (ValueError, TypeError, LookupError, ArithmeticError):
            problem = problem or Unfit(f"is not {WHAT.get(kind, f'a {kind.__name__}')}.")
    assert problem
    raise problem


def _unmasked(cell: Any, shown: Any) -> Any:
    if MASK in str(cell) and MASK in str(shown):
        raise Unfit(f"was changed, but still holds {MASK} for what is hidden. Write out the whole value.")
    return cell


def _as_kind(cell: Any, model: Any, shown: Any, examples: Sequence[Any]) -> Any:
    """`shown` is None unless `model` is the record's own value."""
    kind = type(model)
    if kind is str:
        return _unmasked(cell_text(cell), shown)
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return None
    if isinstance(model, Enum):
        return {text: each for each in kind for text in (each.name, as_text(each.value))}[cell_text(cell)]
    if kind is bool:
        return spellings.TRUTHS[cell_text(cell).strip().lower()]
    if kind in _NUMBERS:
        return _number(cell, kind)
    if kind in (date, datetime):
        return _moment(cell, model)
    if kind is time and (clock := spellings.clock(cell_text(cell).strip())) is not None:
        return clock
    if isinstance(model, bytes | bytearray):
        return kind(base64.b64decode(cell, validate=True))
    if isinstance(model, str | UUID | PurePath):
        return kind(cell_text(cell))
    if not isinstance(model, Mapping) and (inner := wrapped(model)):
        return inner[0](_as_kind(cell, inner[1], shown, [each[1] for each in map(wrapped, examples) if each]))
    return _nested(loads(cell) if isinstance(cell, str) else cell, model, shown, examples)


def _number(cell: Any, kind: Any) -> Any:
    text = as_text(cell).strip()
    point, comma = spellings.number(text)
    if point is not None and comma is not None and point != comma and ("," in text or kind is int):
        raise Ambiguous(point, comma, "Write it with a decimal point and no thousands mark.")
    number = comma if point is None else point
    if number is None or (kind is int and number != int(number)):
        raise ValueError(cell)
    return kind(number)


def _moment(cell: Any, model: date) -> date:
    readings = sorted(set(filter(None, spellings.moment(as_text(cell).strip()))))
    if len(readings) > 1:
        first, second = (each.date() for each in readings)
        raise Ambiguous(first, second, "Write it as YYYY-MM-DD, or save the file as .xlsx.")
    [moment] = readings
    if isinstance(model, datetime):
        return moment if moment.tzinfo else moment.replace(tzinfo=model.tzinfo)
    if moment.time() != time():
        raise ValueError(cell)
    return moment.date()


def _is_same(cell: Any, shown: Any) -> bool:
    with suppress(ValueError):
        return as_text(cell) == as_text(shown) and isinstance(cell, str) == isinstance(shown, str)
    return False


def _inner(cell: Any, original: Any, shown: Any, examples: Sequence[Any]) -> Any:
    if _is_same(cell, shown):
        return original
    return None if cell is None else retyped(cell, original, shown, examples)


def _nested(cell: Any, model: Any, shown: Any, examples: Sequence[Any]) -> Any:
    shown = inert.plain(model) if shown is None else shown
    if isinstance(model, list | tuple | set | frozenset) and isinstance(cell, list):
        items = (
            list(model)
            if isinstance(model, list | tuple)
            else sorted(model, key=lambda e: repr(inert.plain(e)))
        )
        if len(cell) == len(items):
            # The places of a tuple hold different things.
            others = [] if isinstance(model, tuple) else items
            mended = [_inner(*each, others) for each in zip(cell, items, shown, strict=True)]
        else:
            mended = [retyped(_unmasked(each, shown), None, None, items) for each in cell]
        return type(model)(*mended) if hasattr(model, "_fields") else type(model)(mended)
    fields = members(model)
    if fields is None or not isinstance(cell, dict):
        raise ValueError(cell)
    seen, shown = Examples.of(list(examples)).fields, members(shown) or {}
    changes = {
        name: _inner(item, fields.get(name), shown.get(name), seen.get(name, ()))
        for name, item in cell.items()
    }
    removed = [name for name in fields if name not in cell]
    if removed and not isinstance(model, Mapping):
        raise Unfit(f"lacks {removed[0]}.")
    return with_changes(model, changes, removed)
