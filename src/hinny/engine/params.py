"""An instance's params: as steps get them, as they are shown, and as they are stored without secrets."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from hinny.masking import secrets
from hinny.model.errors import Misconfigured, UsageError
from hinny.store import values
from hinny.store.instance import InstanceFile


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value, default=str, ensure_ascii=False)
    except (TypeError, ValueError):
        return json.dumps(repr(value))


def _holds_secret(name: str, value: Any) -> bool:
    text = _as_json(value)
    return secrets.is_secret_name(name) or secrets.scrub(text) != text


def register_secrets(params: Mapping[str, Any]) -> None:
    secrets.register(
        *(str(params[name]) for name in params if secrets.is_secret_name(name) and name in params)
    )


def shown(params: Mapping[str, Any]) -> dict[str, Any]:
    def show(name: str, value: Any) -> Any:
        if secrets.is_secret_name(name):
            return secrets.MASK
        if not _holds_secret(name, value):
            return json.loads(_as_json(value))
        return secrets.scrub(value if isinstance(value, str) else _as_json(value))

    return {name: show(name, value) for name, value in params.items()}


def encode(params: Mapping[str, Any]) -> bytes:
    withheld = [name for name, value in params.items() if _holds_secret(name, value)]
    kept = {name: value for name, value in params.items() if name not in withheld}
    if why := values.why_unstorable(kept):
        raise UsageError(f"The params cannot be stored: {why}")
    return values.dump((kept, withheld))


def stored(file: InstanceFile, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """`given` supplies those that were not stored because they hold a secret."""
    kept, withheld = values.load(file.encoded_note("params"))
    if others := [name for name in given if name not in withheld]:
        raise UsageError(f"An instance keeps its params. Only a secret one is given again, not {others[0]}.")
    register_secrets(given)
    missing = [name for name in withheld if name not in given]
    return _Incomplete({**kept, **given}, missing) if missing else {**kept, **given}


class _Incomplete(Mapping[str, Any]):
    """A missing secret is a fault only if something asks for it."""

    def __init__(self, known: dict[str, Any], missing: list[str]) -> None:
        self._known, self._missing = known, missing

    def __getitem__(self, name: str) -> Any:
        if name in self._missing:
            raise Misconfigured(
                f"The param {name} holds a secret and was not stored. Give it with -p {name}=..."
            )
        return self._known[name]

    def __contains__(self, name: object) -> bool:
        return name in self._known

    def __iter__(self) -> Iterator[str]:
        return iter([*self._known, *self._missing])

    def __len__(self) -> int:
        return len(self._known) + len(self._missing)
