"""Moves the folders of an application's author to those of this machine."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Mapping

from hinny.model.errors import Misconfigured, UsageError

_DRIVE = re.compile(r"[A-Za-z]:(/|$)")


def _spelled(path: str) -> str:
    path = re.sub(r"[\\/]+", "/", path.strip())
    return path[1:] if _DRIVE.match(path[1:]) and path[0] == "/" else path


class PathMap:
    def __init__(self, pairs: Mapping[str, str], folder: str, deployed: Mapping[str, str]) -> None:
        """Relative paths start from `folder`. `deployed` holds the pairs that apply without being given."""
        if not all(old.strip() and new.strip() for old, new in pairs.items()):
            raise UsageError("--map-path takes FROM=TO, with a folder on each side.")
        self.pairs, self.folder = dict(pairs), _spelled(folder)
        spelled = (
            (_spelled(old).rstrip("/"), _spelled(os.path.expanduser(new)))
            for old, new in {**deployed, **pairs}.items()
        )
        self._longest_first = sorted(spelled, key=lambda pair: -len(pair[0]))

    def resolve(self, path: str, base: str = "", *, is_local: bool = True) -> str:
        """`base` is the connector's working directory."""
        path = _spelled(path)
        if base and not (path.startswith("/") or _DRIVE.match(path)):
            path = f"{_spelled(base).rstrip('/')}/{path}"
        for old, new in self._longest_first:
            start, rest = path[: len(old)], path[len(old) :]
            # Windows does not tell upper case from lower.
            if rest[:1] in ("", "/") and (
                start == old or (_DRIVE.match(old) and start.lower() == old.lower())
            ):
                path = new + rest
                break
        if not is_local:
            return posixpath.normpath(path)
        if _DRIVE.match(path):
            if os.name != "nt":
                top = shlex.quote("/".join(path.split("/")[:2]) + "=FOLDER")
                raise Misconfigured(f"{path} is a path on Windows. Say where it is here: --map-path {top}")
            return path
        return posixpath.normpath(posixpath.join(self.folder, path))
