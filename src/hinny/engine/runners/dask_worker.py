"""What runs on a Dask worker: it unpacks the job's code, checks it, and keeps a `Worker` for each run."""

from __future__ import annotations

import sys
import tempfile
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue

from hinny.engine.execution.control import Halt, Restart
from hinny.engine.runners import code
from hinny.engine.runners.worker import Assignment, Order, Report, Worker
from hinny.masking.errors import as_sentence
from hinny.model.errors import Misconfigured
from hinny.model.result import Status
from hinny.store.home import FORMAT

#: A run whose coordinator was killed says no goodbye.
_IDLE_SECONDS = 3600


@dataclass(frozen=True)
class Parcel:
    """What each worker is sent once for a run."""

    assignment: Assignment
    files: dict[str, bytes]
    #: The job's own file or folder, among `files`.
    main: str
    digest: str
    store_format: int


_lock = threading.Lock()
_folders: dict[str, tempfile.TemporaryDirectory[str]] = {}
_workers: dict[str, Worker] = {}
_last_used: dict[str, float] = {}


def hold(parcel: Parcel) -> Parcel:
    """As a task, it has Dask bring the parcel to each worker once."""
    return parcel


def run_order(run: str, parcel: Parcel, order: Order) -> Report:
    try:
        worker = _worker(run, parcel)
    except (Exception, SystemExit) as error:
        why = Halt(Status.INTERRUPTED, f"A Dask worker cannot load the job. {as_sentence(error)}")
        return Report(order.blocks[0].number, None, None, why, [])
    reports: SimpleQueue[Report] = SimpleQueue()
    with _lock:
        worker.take(order, reports.put)
    return reports.get()


def halt(run: str, epoch: int, why: Halt | Restart) -> None:
    if worker := _workers.get(run):
        worker.halt(epoch, why)


def close(run: str) -> list[str]:
    _last_used.pop(run, None)
    worker = _workers.pop(run, None)
    return worker.close() if worker else []


def _worker(run: str, parcel: Parcel) -> Worker:
    with _lock:
        _last_used[run] = now = time.monotonic()
        if run not in _workers:
            for idle in [other for other, used in _last_used.items() if now - used > _IDLE_SECONDS]:
                close(idle)
            if parcel.store_format != FORMAT:
                raise Misconfigured("It has another version of hinny. Install the same one everywhere.")
            reference = parcel.assignment.reference
            arguments = (str(_unpack(parcel) / parcel.main), *reference.arguments[1:])
            _workers[run] = Worker(
                replace(parcel.assignment, reference=replace(reference, arguments=arguments))
            )
        return _workers[run]


def _unpack(parcel: Parcel) -> Path:
    is_new = parcel.digest not in _folders
    if is_new:
        _folders[parcel.digest] = tempfile.TemporaryDirectory(prefix="hinny-job-")
    root = Path(_folders[parcel.digest].name).resolve()
    for name, content in parcel.files.items() if is_new else ():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    if code.digest(code.read(root, (root / name for name in parcel.files))) != parcel.digest:
        del _folders[parcel.digest]
        raise Misconfigured("Its copy of the job's code does not have the hash of the coordinator's.")
    _prefer(root, parcel)
    return root


def _prefer(root: Path, parcel: Parcel) -> None:
    """Forgets the modules of these names that came from elsewhere, such as the job's earlier version."""
    for file in parcel.files:
        name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        is_ours = file.endswith(".py") and name.partition(".")[0] not in sys.stdlib_module_names
        if is_ours and getattr(sys.modules.get(name), "__file__", None) != str(root / file):
            sys.modules.pop(name, None)
    sys.path[:] = [str(root), *(folder for folder in sys.path if folder != str(root))]
