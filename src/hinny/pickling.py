"""Turns values into bytes and back, with their types, and copies them as the store would give them back."""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from gc import get_referents, is_tracked
from operator import attrgetter
from types import ModuleType
from typing import Any

from hinny.model.errors import Misconfigured

#: Values of these types never change, and can always be stored.
ATOMIC: frozenset[type] = frozenset({str, int, float, bool, type(None), bytes, Decimal, date, timedelta})
#: A time never changes either, but its zone may be of a class that cannot be stored.
IMMUTABLE = ATOMIC | {datetime, time}

#: Job files loaded by name. A class that one of them stored while it ran as a script is found here.
job_modules: list[ModuleType] = []

#: The classes that are known to come back, each with the fields that pickle stores by their place alone.
_field_names: dict[type, tuple[str, ...]] = dict.fromkeys(IMMUTABLE, ())
_storable_zones: set[type] = {type(None), timezone}
_SCRIPT = os.path.splitext(os.path.basename(getattr(sys.modules.get("__main__"), "__file__", None) or ""))[0]


class ClassChanged(Misconfigured):
    """Stored values cannot be given back as they were, because their class is no longer the same."""


def _fields_by_place(kind: type) -> tuple[str, ...]:
    if issubclass(kind, tuple):
        return tuple(getattr(kind, "_fields", ()))
    return tuple(getattr(kind, "__dataclass_fields__", ())) if hasattr(kind, "__slots__") else ()


class _Writer(pickle.Pickler):
    layouts: dict[type, tuple[str, ...]]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind not in _field_names:
            # Some objects can be written but not read, which must show now and not after a crash.
            pickle.loads(pickle.dumps(value, 5))
            _field_names[kind] = _fields_by_place(kind)
        if _field_names[kind]:
            self.layouts[kind] = _field_names[kind]
        return NotImplemented


class _Reader(pickle.Unpickler):
    """A job's file is the module `__main__` under `python job.py`, and `job` under `hinny run job.py`."""

    def find_class(self, module: str, name: str) -> Any:
        if module in ("__main__", _SCRIPT):
            for candidate in (*reversed(job_modules), sys.modules["__main__"]):
                is_same_file = module in ("__main__", candidate.__name__) or candidate.__name__ == "__main__"
                if is_same_file and hasattr(candidate, name.partition(".")[0]):
                    return super().find_class(candidate.__name__, name)
        return super().find_class(module, name)


def dump(value: Any) -> bytes:
    """Raises whatever pickle raises for a value that cannot be stored."""
    dump_to(buffer := io.BytesIO(), value)
    return buffer.getvalue()


def dump_to(file: Any, value: Any) -> None:
    """A second pickle follows if fields were stored by their place, so that `load` notices a new order."""
    writer = _Writer(file, 5)
    writer.layouts = {}
    writer.dump(value)
    if writer.layouts:
        pickle.dump(writer.layouts, file, 5)


def load(data: bytes) -> Any:
    """For the job's own process: imports the classes that the data names."""
    buffer = io.BytesIO(data)
    try:
        value = _Reader(buffer).load()
        layouts = _Reader(buffer).load() if buffer.tell() < len(data) else {}
    except Exception as error:
        raise ClassChanged(
            f"Stored records cannot be rebuilt ({type(error).__name__}: {error}). "
            "If a class that they hold was renamed, moved or changed, bring it back as it was, then resume."
        ) from error
    for kind, names in layouts.items():
        if _fields_by_place(kind)[: len(names)] != names:
            raise ClassChanged(
                f"Stored records hold a {kind.__name__} with the fields {', '.join(names)}, in that order, "
                "and would now get their values in other fields. Bring that order back, then resume."
            )
    return value


def why_unstorable(value: Any) -> str | None:
    try:
        pickle.loads(pickle.dumps(value, 5))
    except Exception as error:
        return f"{error}. Use plain data, or a class that is defined at the top level of a module."
    return None


class Pickled:
    """A value that is more than a flat dict, held as bytes so that nothing can change it."""

    __slots__ = ("_spare", "data")

    def __init__(self, value: Any) -> None:
        self.data = pickle.dumps(value, 5)
        # Reading it proves that it comes back, and gives the copy that is usually asked for next.
        self._spare = [pickle.loads(self.data)]

    def copy(self) -> Any:
        return self._spare.pop() if self._spare else pickle.loads(self.data)


def keep(value: Any) -> Any:
    """A copy that nothing else refers to, for `copy_of`. Raises if the value cannot be stored."""
    if type(value) is not dict:
        return value if type(value) in ATOMIC else Pickled(value)
    for item in value.values():
        if type(item) not in ATOMIC and (
            type(item) not in IMMUTABLE or type(item.tzinfo) not in _storable_zones
        ):
            kept = Pickled(value)
            if type(item) in IMMUTABLE:
                _storable_zones.add(type(item.tzinfo))
            return kept
    # A dict that the cycle collector ignores has no object as a key, which saves looking at them.
    return Pickled(value) if is_tracked(value) and not ATOMIC.issuperset(map(type, value)) else value.copy()


def are_flat(dicts: Collection[Any]) -> bool:
    """Whether `keep` would give a plain copy of each.

    It looks at all of them at once, which is far quicker.
    """
    items = get_referents(*dicts)
    width = max(1, len(items) // max(1, len(dicts)))
    # Roughly a field at a time, since its values are mostly of one type.
    return all(packed(items[offset::width]) is not None for offset in range(width))


def packed(values: Sequence[Any]) -> Any:
    """Texts as the lines of one, other immutable values as they are, and None if any is neither."""
    if values and type(values[0]) is str:
        with suppress(TypeError):
            return "\n".join(values)  # Three times as quick as asking each for its type.
    return values if _are_immutable(values) else None


def _are_immutable(values: Sequence[Any]) -> bool:
    if (kinds := set(map(type, values))) <= ATOMIC:
        return True
    moments = values if kinds.isdisjoint(ATOMIC) else [it for it in values if type(it) not in ATOMIC]
    return kinds <= IMMUTABLE and _storable_zones.issuperset(map(type, map(attrgetter("tzinfo"), moments)))


def copy_of(kept: Any) -> Any:
    """A new copy of what `keep` gave."""
    return kept if type(kept) in ATOMIC else kept.copy()


def copy(value: Any) -> Any:
    kept = keep(value)
    return kept.copy() if type(kept) is Pickled else kept
