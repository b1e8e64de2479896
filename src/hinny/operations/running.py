"""Runs a job for a command or a program, with what its health and its recipients need to know of that."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from hinny import engine
from hinny.engine import Handle, Request, Settings
from hinny.front import dates
from hinny.front.definition import JobDefinition
from hinny.front.reports import Reports
from hinny.model.errors import HinnyError, StoreError, UsageError
from hinny.model.result import AlreadyDone, JobFailed, Result
from hinny.operations import targets
from hinny.operations.health import NOTICES
from hinny.operations.instances import standing
from hinny.operations.notices import Notifier
from hinny.store.home import Home
from hinny.store.homes import open_home

#: The key, in a job's state, of the file from which `hinny serve` last loaded it.
FILE = "hinny file"


@contextmanager
def notifying(job: JobDefinition | None, home: Home) -> Iterator[Callable[[Result], Result]]:
    """Gives a function to pass each result through. Without a job, nobody is told."""
    notifier = Notifier(job, home.location) if job else None

    def ended(result: Result) -> Result:
        if notifier:
            notifier.ended(result)
        return result

    with notifier.watching() if notifier else ExitStack():
        yield ended


@contextmanager
def noting_errors(home: Home, job: str) -> Iterator[None]:
    """An error that leaves no instance makes the job need attention, until a later run completes."""
    try:
        yield
    except (AlreadyDone, JobFailed, StoreError):
        raise
    except Exception as error:
        with suppress(StoreError):
            # A refusal names the instance that is in the way, and is over once that is.
            left = [each for each in [*home.unsettled(), *home.open_instances(job)] if each.job == job]
            named = (it.id for it in left if re.search(rf"(?<![\w-]){re.escape(it.id)}(?![\w-])", str(error)))
            what = "Its last run was refused." if isinstance(error, UsageError) else "Its last run failed."
            Reports(home.location, [job]).note("run", what, error, instance=next(named, None))
        raise


def note_ending(home: Home, result: Result, request: Request | None = None) -> Result:
    """A run by hand that completes also makes up for a tick that failed."""
    with suppress(StoreError):
        reports = Reports(home.location, [result.job])
        reports.ended(result)
        if result.status.is_completed and not result.trial:
            own = [f"tick-{dates.instance_id(result.job, request.params)}"] if request else []
            reports.clear("import", *reports.ids("run-"), *own)
    return result


def run(job: JobDefinition, request: Request, settings: Settings) -> Result:
    if request.is_trial:
        return engine.run(job.plan(), request, settings)
    with open_home(settings.home) as home, notifying(job, home) as ended, noting_errors(home, job.name):
        return ended(note_ending(home, engine.run(job.plan(), request, settings), request))


def submit(job: JobDefinition, request: Request, settings: Settings) -> Handle:
    if request.is_trial:
        return engine.submit(job.plan(), request, settings)
    with open_home(settings.home) as home:
        notifier = Notifier(job, location := home.location)
        with ExitStack() as unless_loaded:
            unless_loaded.callback(notifier.finish)
            with noting_errors(home, job.name):
                handle = engine.submit(job.plan(), request, settings)
            if not handle.is_loaded:
                notifier.ended(note_ending(home, handle.result(), request))
                return handle
            unless_loaded.pop_all()
        if not (notifier.is_wanted or Reports(location, [job.name]).ids("")):
            return handle

    def rest() -> Result:
        result = handle.result()
        with suppress(StoreError), open_home(location) as home:
            notifier.ended(note_ending(home, result, request))
            # Of many that wait in line, the last looks for all that have no news.
            is_told = home.state_value(job.name, NOTICES, {}).get("since")
            is_news = job.heartbeats if result.ok else not is_told
            last = [] if is_news else home.open_instances(job.name)[-1:]
            if not any(home.lease(each).is_held() for each in last):
                notifier.finish()
        return result

    return Handle(handle.id, rest, handle.stop)


# A job's file that cannot be loaded


def jobs_in(home: Home, target: str) -> list[str]:
    """The jobs that were last loaded from FILE[:JOB], or from a Mule application."""
    path, name = targets.path_of(target), targets.split(target)[1]

    def files_of(job: str) -> Iterator[str | None]:
        yield home.state_value(job, FILE)
        newest = next(home.instances(job), None)
        if newest and (reference := standing(home, newest).summary.job_reference):
            yield reference.arguments[0]

    found = [job for job in home.jobs() if path in files_of(job)]
    # What follows the colon may also be the name of a variable.
    return [name] if name and name in found else found


def note_import_error(home: Home, jobs: Sequence[str], error: Exception) -> None:
    Reports(home.location, jobs).note("import", "Its file cannot be loaded.", error)


@contextmanager
def importing(target: str, settings: Settings) -> Iterator[None]:
    """If the file is broken or gone, the jobs that it had need attention."""
    try:
        yield
    except HinnyError as error:
        with suppress(StoreError), open_home(settings.home) as home:
            note_import_error(home, jobs_in(home, target), error)
        raise


def load(target: str, settings: Settings) -> JobDefinition:
    # First all of it, since a name that it lacks is the caller's mistake and not the file's.
    with importing(target, settings):
        targets.load_file(targets.split(target)[0])
    job = targets.load_named_job(target)
    Reports(settings.home, [job.name, targets.path_of(target)]).clear("import")
    return job
