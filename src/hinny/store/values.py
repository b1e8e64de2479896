"""Turns values into bytes and back, with their types."""

from __future__ import annotations

import io
import os
import pickle
import sys
import zlib
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import ModuleType
from typing import Any

import lz4.block

from hinny.model.errors import Misconfigured, StoreError

IMMUTABLE: frozenset[type] = frozenset(
    {str, int, float, bool, type(None), bytes, Decimal, date, datetime, time, timedelta}
)

#: Job files loaded by name. A class that one of them stored while it ran as a script is found here.
job_modules: list[ModuleType] = []

_WORTH_COMPRESSING = 1000
_known_to_come_back: set[type] = set(IMMUTABLE)
_SCRIPT = os.path.splitext(os.path.basename(getattr(sys.modules.get("__main__"), "__file__", None) or ""))[0]


class _Writer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Some objects can be written but not read, which must show now and not after a crash.
        if type(value) not in _known_to_come_back:
            pickle.loads(pickle.dumps(value, 5))
            _known_to_come_back.add(type(value))
        return NotImplemented


class _ScriptReader(pickle.Unpickler):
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
    buffer = io.BytesIO()
    _Writer(buffer, 5).dump(value)
    return buffer.getvalue()


def load(data: bytes) -> Any:
    """For the job's own process: imports the classes that the data names."""
    try:
        return _ScriptReader(io.BytesIO(data)).load()
    except Exception as error:
        raise Misconfigured(
            f"Stored records cannot be rebuilt ({type(error).__name__}: {error}). "
            "If a class that they hold was renamed or moved, bring its old name back, then resume."
        ) from error


def copy(value: Any) -> Any:
    """A deep copy, as the store would give it back."""
    if type(value) in IMMUTABLE:
        return value
    if type(value) is dict and IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    return load(dump(value))


def why_unstorable(value: Any) -> str | None:
    try:
        dump(value)
    except Exception as error:
        return f"{error}. Use plain data, or a class that is defined at the top level of a module."
    return None


def compress(data: bytes) -> bytes:
    """A CRC-32 of the rest, then 0 and the data, or 1 and an LZ4 block."""
    packed: bytes = b"\0" + data if len(data) < _WORTH_COMPRESSING else b"\1" + lz4.block.compress(data)
    return zlib.crc32(packed).to_bytes(4) + packed


def decompress(stored: bytes, where: object) -> bytes:
    if (
        not isinstance(stored, bytes)
        or len(stored) < 5
        or zlib.crc32(stored[4:]) != int.from_bytes(stored[:4])
    ):
        raise StoreError(f"{where} is damaged: a checksum does not match.")
    data: bytes = lz4.block.decompress(stored[5:]) if stored[4] else stored[5:]
    return data
