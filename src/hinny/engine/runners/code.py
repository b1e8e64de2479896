"""The files that define a job, as they are hashed and sent to a cluster."""

from __future__ import annotations

import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path

from hinny.model.errors import Misconfigured

MOST_BYTES = 200_000_000
_OURS = Path(__file__).resolve().parents[2]


def root_of(path: Path) -> Path:
    """The folder from which the job's file and its neighbours are imported."""
    root = path if path.is_dir() else path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    return root


def files_of(path: Path) -> list[Path]:
    """A Python file and the user's own modules that are imported from beside it; else a whole application."""
    root = root_of(path)
    if path.suffix in (".jar", ".zip"):
        return [path]
    if path.suffix != ".py":
        found = (each for each in root.rglob("*") if each.is_file())
        hidden = (".", "target", "__pycache__")
        return sorted(each for each in found if not each.relative_to(root).parts[0].startswith(hidden))
    installed = [
        _OURS,
        *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")),
    ]
    names = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    imported = (Path(name).resolve() for name in names if isinstance(name, str) and name.endswith(".py"))
    own = (
        each
        for each in imported
        if each.is_relative_to(root) and not any(map(each.is_relative_to, installed))
    )
    return sorted({path, *own})


def read(root: Path, files: Iterable[Path]) -> dict[str, bytes]:
    contents, size = {}, 0
    for file in files:
        if (size := size + file.stat().st_size) > MOST_BYTES:
            raise Misconfigured(
                f"The job's files in {root} are over {MOST_BYTES // 10**6} MB. Keep its data elsewhere."
            )
        contents[file.relative_to(root).as_posix()] = file.read_bytes()
    return contents


def digest(contents: Mapping[str, bytes]) -> str:
    whole = hashlib.sha256()
    for name in sorted(contents):
        whole.update(name.encode() + b"\0" + hashlib.sha256(contents[name]).digest())
    return whole.hexdigest()
