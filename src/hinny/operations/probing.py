"""Tries the logins and places of a job, for `hinny check --connect`. Nothing is read or written."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, NoReturn

from hinny.front.definition import JobDefinition
from hinny.front.triggers import Subscription, Watch
from hinny.masking.errors import as_sentence
from hinny.masking.secrets import register_params, scrub
from hinny.model.errors import HinnyError
from hinny.model.sink import Sink
from hinny.model.source import Loading, Source, current_loading
from hinny.operations import harmless

Probe = Callable[[], str | None]


class Probed(NamedTuple):
    job: str
    part: str
    outcome: Literal["ok", "failed", "not tried"]
    message: str


def _try(job: str, part: str, probe: Probe) -> Probed:
    try:
        reached = probe()
    except Exception as error:  # A source or sink may be the user's own.
        said = str(error) if isinstance(error, HinnyError) else as_sentence(error)
        return Probed(job, part, "failed", scrub(said))
    if reached is None:
        return Probed(job, part, "not tried", "it has nothing that can be tried without running it")
    return Probed(job, part, "ok", scrub(reached))


class _WouldRead(BaseException):
    pass


def _refuse_to_read(chunks: object) -> NoReturn:
    raise _WouldRead


def probe_each(job: str, probes: Mapping[str, Probe]) -> Iterator[Probed]:
    return (_try(job, part, probe) for part, probe in probes.items())


def probe_job(job: JobDefinition, params: Mapping[str, Any]) -> Iterator[Probed]:
    plan, (read, resources) = job.plan(), job.input_function()
    register_params(params)

    def probe_input() -> str | None:
        # An input that goes through a source's rows is stopped before the first.
        token = current_loading.set(Loading(follow=_refuse_to_read))
        try:
            source = plan.input and plan.input(params)()
        except _WouldRead:
            return None
        finally:
            current_loading.reset(token)
        return source.probe() if isinstance(source, Source) else None

    if read and (why := harmless.why_not_call(read, resources, params)):
        yield Probed(job.name, "input", "not tried", why)
    elif read:
        yield _try(job.name, "input", probe_input)
    for trigger in job.triggers:
        yield from probe_each(job.name, dict(_probes_of(trigger)))
    functions = [step.function.fn for step in plan.steps if step.function]
    parts: dict[str, Any] = {
        step.name: step.sink or (step.function and step.function.fn) for step in plan.steps
    }
    # Such as the database or the mailer that a step calls.
    for fn in (read, *functions, *plan.on_start, *plan.on_complete):
        named = harmless.globals_of(fn).items()
        parts |= {f"{name} (client)": it for name, it in named if not isinstance(it, Source | Sink)}
    yield from probe_each(job.name, {name: it.probe for name, it in parts.items() if _has_probe(it)})


def _has_probe(value: Any) -> bool:
    is_ours = type(value).__module__.startswith("hinny.connectors.")
    return isinstance(value, Sink) or (is_ours and hasattr(value, "probe"))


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
