"""An instance's params: as steps get them, as they are shown, and as they are stored without secrets."""

from __future__ import annotations

import fnmatch
import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from hinny import pickling
from hinny.masking import secrets
from hinny.masking.masker import Masker
from hinny.model.errors import Misconfigured, UsageError
from hinny.store.summary import Summary


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value, default=str, ensure_ascii=False)
    except (TypeError, ValueError):
        return json.dumps(repr(value))


def shown(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: secrets.scrub_value(json.loads(_as_json(value)), name) for name, value in params.items()}


def _withheld(params: Mapping[str, Any]) -> list[str]:
    return [name for name, value in shown(params).items() if value != json.loads(_as_json(params[name]))]


def _hash(summary: Summary, value: Any) -> str:
    text = value if isinstance(value, str) else _as_json(value)
    return hashlib.pbkdf2_hmac("sha256", ascii(text).encode(), summary.uid.encode(), 5000).hex()[:32]


def note(summary: Summary, params: Mapping[str, Any], defaults: Collection[str]) -> bytes:
    """Enters them in the summary, and returns them encoded for the log. A default need not be storable."""
    withheld = _withheld(params)
    summary.params, summary.default_params = shown(params), list(defaults)
    summary.secret_hashes |= {name: _hash(summary, params[name]) for name in withheld}
    kept = {name: value for name, value in params.items() if name not in withheld}
    for name in list(kept):
        if why := pickling.why_unstorable(kept[name]):
            if name not in defaults:
                raise UsageError(f"The params cannot be stored: {why}")
            del kept[name]
    return pickling.dump((kept, withheld))


def stored(encoded: bytes, given: Mapping[str, Any], fallback: Mapping[str, Any]) -> Mapping[str, Any]:
    """Those that were stored, with the secret ones from `given` or else from `fallback`."""
    kept, withheld = pickling.load(encoded)
    known = {**fallback, **kept, **{name: given[name] for name in withheld if name in given}}
    secrets.register_params(known)
    missing = [name for name in withheld if name not in known]
    return _Incomplete(known, missing) if missing else known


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


def known(params: Mapping[str, Any]) -> dict[str, Any]:
    """Without the secrets that were not given again."""
    return {name: params[name] for name in params if name in params}


def _resolved(value: object, folder: str) -> str | None:
    if not isinstance(value, str) or "\0" in value or len(value) > 4096:
        return None
    return value if "://" in value else os.path.realpath(os.path.join(folder, os.path.expanduser(value)))


def naming(summary: Summary, files: Collection[str]) -> list[str]:
    """The params that name one of these files: by its path, the end of it, its folder or a pattern."""
    paths = [path for file in files if (path := _resolved(file, summary.folder))]

    def names_a_file(value: Any) -> bool:
        if not value or (own := _resolved(value, summary.folder)) is None:
            return False
        ends = (os.sep + value, "/" + value)
        return any(
            own in (path, os.path.dirname(path)) or path.endswith(ends) or fnmatch.fnmatchcase(path, own)
            for path in paths
        )

    return [name for name, value in summary.params.items() if names_a_file(value)]


def difference(
    summary: Summary, params: Mapping[str, Any], defaults: Collection[str], ignoring: Collection[str] = ()
) -> str:
    """Names a param that the instance has otherwise, or is empty. Only params that someone gave count."""
    theirs, ours = summary.params, shown(params)

    def told(name: str, side: dict[str, Any]) -> Any:
        return Masker(summary.redact, [theirs, ours]).params({name: side[name]})[name]

    for name in {**theirs, **ours}:
        if name in ignoring or (name in defaults and (name in summary.default_params or name not in theirs)):
            continue
        if name not in ours or name not in theirs:
            if name not in summary.default_params:
                return f"{name}={told(name, theirs)}" if name in theirs else f"no param {name}"
        elif name in summary.secret_hashes:
            if summary.secret_hashes[name] != _hash(summary, params[name]):
                return f"another value of the secret param {name}"
        # Version 0.1 took fewer names for a secret's, and some others, and kept no hash.
        elif str(theirs[name]) not in (str(ours[name]), str(params[name]), secrets.MASK):
            there, here = _resolved(theirs[name], summary.folder), _resolved(ours[name], os.getcwd())
            if there is None or there != here:
                was, now = told(name, theirs), told(name, ours)
                return (
                    f"another value of the hidden param {name}" if was == now else f"{name}={was}, not {now}"
                )
    return ""
