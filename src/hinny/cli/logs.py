"""Log lines on standard error, as text or JSON, with job, instance and record, and masked."""

from __future__ import annotations

import json
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from hinny.cli import output
from hinny.masking.logs import masked
from hinny.model.call import current_call

_PLACE = ("job", "instance", "step", "record")
#: Libraries that log every connection or request at INFO.
_TALKATIVE = ("paramiko", "pika", "stomp.py", "distributed", "httpx", "uvicorn")


def _place(line: logging.LogRecord) -> dict[str, Any]:
    """What the logging code was working on. `extra=` may say so too, under the same names."""
    place: dict[str, Any] = {}
    if call := current_call.get():
        record = call.record
        place = dict(
            zip(_PLACE, (call.job, call.instance_id, call.step, record and record.number), strict=True)
        )
    place |= {name: value for name in _PLACE if isinstance(value := getattr(line, name, None), str | int)}
    return {name: value for name, value in place.items() if value}


def _message_of(line: logging.LogRecord) -> str:
    """Python's own report of a wrong format would print the arguments past the masker."""
    try:
        return line.getMessage()
    except Exception as error:
        return f"{line.msg} cannot be filled with {line.args!r}: {error}"


class _Handler(logging.Handler):
    as_json = False
    #: Whether one process may run many instances, and no summary closes them.
    serving = False
    _writing = threading.RLock()

    def handle(self, record: logging.LogRecord) -> bool:
        """Without the handler's lock, since masking may wait for the store, whose holder may be logging."""
        self.emit(record)
        return True

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "tally", False) and not (self.as_json or self.serving):
            return
        try:
            record.msg, record.args = _message_of(record), None
            message, place = masked(record, logging.Formatter().format(record)), _place(record)
            line = (self._json if self.as_json else self._text)(record, message, place)
            with self._writing:
                # Looked up each time, since the progress bar replaces it.
                sys.stderr.write(line + "\n")
                sys.stderr.flush()
        except Exception:
            self.handleError(record)

    def _json(self, record: logging.LogRecord, message: str, place: dict[str, Any]) -> str:
        at = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")
        level = record.levelname.lower()
        return json.dumps({"time": at, "level": level, "logger": record.name, "message": message, **place})

    def _text(self, record: logging.LogRecord, message: str, place: dict[str, Any]) -> str:
        at = datetime.fromtimestamp(record.created).strftime(
            "%Y-%m-%d %H:%M:%S" if self.serving else "%H:%M:%S"
        )
        where = [place[name] for name in ("job", "instance") if self.serving and name in place]
        if len(where) == 2 and where[1].startswith(where[0]):
            del where[0]
        # The engine's own lines about a record name it themselves.
        if "record" in place and not message.startswith(f"Record {place['record']} "):
            where.append(f"{place.get('step', '')} record {place['record']}".strip())
        label = f" [{' '.join(where)}]" if where else ""
        # Indented, so that no data can pass for a log line of its own.
        return output.text(f"{at} {record.levelname}{label} {message}", lines=True).replace("\n", "\n  ")


_handler = _Handler()


def set_up(log_format: str = "text", level: str = "info", *, serving: bool = False) -> None:
    """May be called again. With `serving`, text lines carry the date and the instance, and tallies show."""
    _handler.as_json, _handler.serving = log_format == "json", serving
    root = logging.getLogger()
    root.addHandler(_handler)
    root.setLevel(level.upper())
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(max(logging.WARNING, root.level))


def are_json() -> bool:
    return _handler.as_json


def fatal(message: str) -> None:
    """The command's last words."""
    if _handler.as_json:
        _handler.handle(logging.LogRecord("hinny", logging.ERROR, "", 0, message, None, None))
    else:
        output.warn(f"Error: {message}")


def _mask_line(line: logging.LogRecord) -> bool:
    line.msg, line.args = output.text(masked(line, _message_of(line)), lines=True), None
    if line.exc_info:
        line.exc_text = masked(line, logging.Formatter().formatException(line.exc_info))
    return True


@contextmanager
def yielding_to_user() -> Iterator[None]:
    """Wraps the loading of a job's file. If that sets up logging, its handlers take the place of ours."""
    root = logging.getLogger()
    was_ours = _handler in root.handlers
    if not _handler.as_json:
        root.removeHandler(_handler)
    try:
        yield
    finally:
        for handler in root.handlers:
            if handler is not _handler:
                handler.addFilter(_mask_line)
        if was_ours and not root.handlers:
            root.addHandler(_handler)
