"""Turns endings and errors into messages and exit codes."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from hinny.cli import logs
from hinny.model.errors import HinnyError, UsageError
from hinny.model.result import InputNotProcessed, JobFailed, Result, Status

FAILED, USAGE, WITH_FAILURES, UNFINISHED = 1, 2, 3, 4

_CODES = {
    Status.COMPLETED: 0,
    Status.COMPLETED_WITH_FAILURES: WITH_FAILURES,
    Status.FAILED: FAILED,
    Status.CANCELLED: FAILED,
}
_BEST_TO_WORST = (0, WITH_FAILURES, UNFINISHED, FAILED)


def exit_code(results: Iterable[Result]) -> int:
    """That of the worst."""
    return max((_CODES.get(each.status, UNFINISHED) for each in results), key=_BEST_TO_WORST.index, default=0)


def _code_of(error: Exception) -> int:
    if isinstance(error, InputNotProcessed):
        return UNFINISHED
    if isinstance(error, JobFailed):
        return exit_code([error.result]) or FAILED
    return USAGE if isinstance(error, UsageError) else FAILED


@contextmanager
def reported() -> Iterator[None]:
    """Only a fault in hinny itself gets our traceback."""
    try:
        yield
    except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
        raise
    except KeyboardInterrupt:
        logs.fatal("Interrupted.")
        sys.exit(UNFINISHED)
    except (HinnyError, OSError) as error:
        logs.fatal(str(error))
        sys.exit(_code_of(error))
    except Exception:
        logs.fatal(f"hinny did not expect this.\n{traceback.format_exc().rstrip()}")
        sys.exit(FAILED)
