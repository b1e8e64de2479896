"""Tells someone who typed `python job.py` why nothing happened."""

from __future__ import annotations

import atexit
import linecache
import sys
from types import FrameType

_has_run = False


def expect_a_run(frame: FrameType) -> None:
    """`frame` has just made a job. A script with an `if __name__` part decides for itself whether to run."""
    is_script = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"
    lines = (
        linecache.getlines(frame.f_globals["__file__"]) if is_script and "__file__" in frame.f_globals else []
    )
    if lines and not any("__main__" in line for line in lines):
        atexit.unregister(_explain)
        atexit.register(_explain)


def note_a_run() -> None:
    global _has_run
    _has_run = True


def _explain() -> None:
    crashed = hasattr(sys, "last_value")
    if not (_has_run or crashed or sys.flags.inspect):
        file = sys.argv[0]
        print(f"{file} defines a job, but nothing ran it. Run it with: hinny run {file}", file=sys.stderr)
