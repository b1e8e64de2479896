"""Loads the file that defines a job, without running the job."""

from __future__ import annotations

import importlib.util
import logging
import sys
import threading
import zlib
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from hinny import pickling
from hinny.front.definition import JobDefinition
from hinny.model.errors import UsageError

is_importing: ContextVar[bool] = ContextVar("hinny.importing", default=False)
_loaded: dict[Path, ModuleType] = {}
_cut_short: set[Path] = set()
_lock = threading.RLock()

_GUARD = 'Put that call under `if __name__ == "__main__":`.'


class Defined(BaseException):
    """Ends the import of a file at a `job.run()` that no `if __name__` guards."""

    def __init__(self, arguments: list[str]) -> None:
        self.arguments = arguments


def _module_name(path: Path) -> tuple[str, Path]:
    """The name under which `import` would find it, and the folder to look in."""
    parts, root = [path.stem], path.parent
    while (root / "__init__.py").exists() and root.name.isidentifier():
        parts, root = [root.name, *parts], root.parent
    name = ".".join(parts)
    if name in sys.modules or parts[0] in sys.stdlib_module_names or "." in path.stem:
        name = f"hinny_job_{zlib.crc32(bytes(path)):08x}"
    return name, root


def _load_module(given: str | Path) -> ModuleType:
    """Raises whatever the file raises. A file is run once in a process."""
    path = Path(given).resolve()
    with _lock:
        if path not in _loaded:
            if not path.is_file():
                hint = f" Did you mean {given}.py?" if Path(f"{given}.py").is_file() else ""
                raise UsageError(f"There is no file {given}.{hint}")
            _loaded[path] = _already_imported(path) or _execute(path)
            pickling.job_modules.append(_loaded[path])
        return _loaded[path]


def _already_imported(path: Path) -> ModuleType | None:
    modules = list(sys.modules.values())
    return next(
        (each for each in modules if getattr(each, "__dict__", {}).get("__file__") == str(path)), None
    )


def _execute(path: Path) -> ModuleType:
    name, root = _module_name(path)
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{path} is not a Python file.")
    for folder in {str(root), str(path.parent)} - set(sys.path):
        # Last, if the file's own name would hide a standard module.
        sys.path.insert(
            len(sys.path) if path.stem in sys.stdlib_module_names or folder != str(root) else 0, folder
        )
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    token = is_importing.set(True)
    try:
        spec.loader.exec_module(module)
    except Defined as call:
        _cut_short.add(path)
        if call.arguments:
            logging.getLogger("hinny").warning(
                "%s runs its job itself. hinny does not make that call, and does not use its %s. %s",
                path.name,
                " or ".join(call.arguments),
                _GUARD,
            )
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        is_importing.reset(token)
    return module


def load_jobs(path: str | Path) -> dict[str, JobDefinition]:
    """The jobs at the top level of a file, by the names of their variables."""
    return {
        name: value for name, value in vars(_load_module(path)).items() if isinstance(value, JobDefinition)
    }


def load_job(path: str | Path, name: str | None = None) -> JobDefinition:
    """`name` is the job's own or its variable's. It may be left out if the file has one job."""
    jobs = load_jobs(path)
    distinct = list(dict.fromkeys(jobs.values()))
    chosen = [job for job in distinct if name in (None, job.name)] or [
        jobs[key] for key in jobs if key == name
    ]
    if len(chosen) == 1:
        return chosen[0]
    names = ", ".join(job.name for job in distinct)
    if not distinct:
        raise UsageError(
            f"{path} defines no Job at its top level. If a function makes it, add a line: job = make_job()"
        )
    if chosen:
        raise UsageError(f"{path} defines several jobs: {names}. Choose one, as in {path}:{distinct[0].name}")
    is_cut_short = Path(path).resolve() in _cut_short
    hint = f" The file was read only up to its first run or submit. {_GUARD}" if is_cut_short else ""
    raise UsageError(f"{path} has no job {name}. It has: {names}.{hint}")
