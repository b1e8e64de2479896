"""Tries the logins and places of a job, for `hinny check --connect`. Nothing is read or written."""

from __future__ import annotations

import contextvars
import posixpath
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import FrameType
from typing import Any, Literal, NamedTuple, NoReturn, cast

from hinny.front.definition import JobDefinition
from hinny.front.triggers import Subscription, Watch
from hinny.masking.errors import as_sentence
from hinny.masking.secrets import register_params, scrub
from hinny.model.call import Call, current_call
from hinny.model.errors import UsageError
from hinny.model.sink import Sink
from hinny.model.source import Loading, Source, current_loading
from hinny.model.step import Plan

Probe = Callable[[], str | None]
#: What an input may use to name its source.
_PURE = {"builtins", "datetime", "decimal", "re", "time", "zoneinfo", "_abc", "_sre"}
_ABOUT_PATHS = {
    "fspath",
    "getcwd",
    "stat",
    "lstat",
    "readlink",
    "intern",
    "_path_normpath",
    "_path_splitroot_ex",
}
_LIBRARY = {name for name in sys.stdlib_module_names if "importlib" not in name}


class Probed(NamedTuple):
    job: str
    part: str
    outcome: Literal["ok", "failed", "not tried"]
    message: str


class _NotTried(BaseException):
    """No `Exception`, so that the user's input does not catch it and go on."""


def _try(job: str, part: str, probe: Probe) -> Probed:
    try:
        reached = probe()
    except _NotTried as why:
        return Probed(job, part, "not tried", str(why))
    except Exception as error:  # A source or sink may be the user's own.
        return Probed(job, part, "failed", as_sentence(error))
    if reached is None:
        return Probed(job, part, "not tried", "it has nothing that can be tried without running it")
    return Probed(job, part, "ok", scrub(reached))


def _end_the_input(*_: object) -> NoReturn:
    raise _NotTried("it reads or writes before it gives a source")


class _NoCall:
    """A connector or a resource looks at the current call before it acts, as it must for a trial."""

    __getattr__ = __bool__ = _end_the_input


def _end_at_an_effect(frame: FrameType | None, event: str, function: Any) -> None:
    """As a profiler, it sees each call into C, through which any effect of the user's own code must pass."""
    if event != "c_call" or function.__name__ in _ABOUT_PATHS:
        return
    owner = function.__self__
    if (function.__module__ or (owner if isinstance(owner, type) else type(owner)).__module__) in _PURE:
        return
    while frame and (package := str(frame.f_globals.get("__name__")).partition(".")[0]) in _LIBRARY:
        frame = frame.f_back
    if frame and package not in ("hinny", "importlib", "_frozen_importlib", "_frozen_importlib_external"):
        _end_the_input()


def _probe_input(plan: Plan, params: Mapping[str, Any]) -> str | None:
    """The input is called for its source, and is ended where it would do anything more."""
    assert plan.input
    try:
        opener = plan.input(params)
    except UsageError as error:
        if params:
            raise
        # The params may be known only when it runs, as a watched file is.
        raise _NotTried(error) from None
    context = contextvars.Context()
    context.run(current_call.set, cast(Call, _NoCall()))
    context.run(current_loading.set, Loading(follow=_end_the_input))
    profiler = sys.getprofile()
    sys.setprofile(_end_at_an_effect)
    try:
        source = context.run(opener)
    finally:
        sys.setprofile(profiler)
    return source.probe() if isinstance(source, Source) else None


def probe_each(job: str, probes: Mapping[str, Probe]) -> Iterator[Probed]:
    return (_try(job, part, probe) for part, probe in probes.items())


def probe_job(job: JobDefinition, params: Mapping[str, Any]) -> Iterator[Probed]:
    plan = job.plan()
    register_params(params)
    if job.input_function:
        yield _try(job.name, "input", partial(_probe_input, plan, params))
    for trigger in job.triggers:
        yield from probe_each(job.name, dict(_probes_of(trigger)))
    functions = [step.function.fn for step in plan.steps if step.function]
    parts: dict[str, Any] = {
        step.name: step.sink or (step.function and step.function.fn) for step in plan.steps
    }
    # Such as the database or the mailer that a step calls.
    for fn in (job.input_function, *functions, *plan.on_start, *plan.on_complete):
        named = getattr(fn, "__globals__", {}).items()
        parts |= {f"{name} (client)": it for name, it in named if _is_client(it)}
    yield from probe_each(job.name, {name: it.probe for name, it in parts.items() if _has_probe(it)})


def _has_probe(value: Any) -> bool:
    is_ours = type(value).__module__.startswith("hinny.connectors.")
    return isinstance(value, Sink) or (is_ours and hasattr(value, "probe"))


def _is_client(value: Any) -> bool:
    return _has_probe(value) and not (isinstance(value, Source | Sink) or callable(value))


def _probes_of(trigger: object) -> Iterator[tuple[str, Probe]]:
    if isinstance(trigger, Subscription):
        from hinny.connectors.queue import Broker

        yield f"queue {trigger.queue}", Broker(trigger.url, **trigger.options).probe
    elif isinstance(trigger, Watch):
        from hinny.connectors.files.location import locate, split_login

        login, _ = split_login(dict(trigger.options))
        folder = locate(trigger.url, **login)
        while folder.is_pattern:
            folder = folder.at(posixpath.dirname(folder.path))
        yield "watch", folder.try_folder
        for name, url in {"archive": trigger.archive, "errors": trigger.errors}.items():
            if url is not None:
                yield name, partial(locate(url, **login).try_folder, creates=True)
