"""Collects a user's functions into the plan that the engine runs."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, get_args, overload

from hinny.front import functions, inputs, script
from hinny.front.options import (
    AggregatorOptions,
    RecordStepOptions,
    StepOptions,
    new_step,
    one_of,
    refuse_unknown,
    whole_number,
    with_functions,
)
from hinny.front.triggers import Triggered
from hinny.model.call import current_call
from hinny.model.durations import Duration, seconds
from hinny.model.errors import UsageError
from hinny.model.result import Result
from hinny.model.sink import Sink, SinkContext
from hinny.model.step import FailureLimit, JobReference, Plan, SameInput, SchedulingStrategy, Step

if TYPE_CHECKING:
    from hinny.front.keys import Key

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
A = TypeVar("A", bound=Callable[..., Any] | Sink)

MOST_STEPS = 120
#: The records in a block, and in a group, of a job that has a frame step.
FRAME_ROWS = 20_000


class JobDefinition(Triggered):
    """All of `Job` but running it."""

    def __init__(
        self,
        name: str,
        block_size: int | None = None,
        max_concurrency: int = 4,
        max_failed_records: int | str = 0,
        scheduling_strategy: SchedulingStrategy = "ordered_sequential",
        *,
        outage_wait: Duration = "5m",
        keep: Duration | None = "30d",
        audit_payloads: bool = False,
        redact: Iterable[str] = (),
        same_input: SameInput = "refuse",
    ) -> None:
        super().__init__()
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise UsageError(f'A job needs a name, such as Job("nightly"), not {name!r}.')
        self.name = name
        self._options: dict[str, Any] = {
            "block_size": Plan.block_size if block_size is None else whole_number(block_size, "block_size"),
            "blocks_grow": block_size is None,
            "max_concurrency": whole_number(max_concurrency, "max_concurrency"),
            "limit": FailureLimit(max_failed_records),
            "scheduling_strategy": one_of(
                scheduling_strategy, get_args(SchedulingStrategy), "scheduling_strategy"
            ),
            "outage_wait": seconds(outage_wait, "outage_wait"),
            "keep": None if keep is None else seconds(keep, "keep"),
            "audit_payloads": audit_payloads,
            "redact": (redact,) if isinstance(redact, str) else tuple(redact),
            "same_input": one_of(same_input, get_args(SameInput), "same_input"),
        }
        self._steps: list[Step] = []
        #: The steps whose groups may be made larger for frames.
        self._of_free_size: set[str] = set()
        self.input_function: Callable[..., Any] | None = None
        self._on_start: list[Callable[[Result], Any]] = []
        self._on_complete: list[Callable[[Result], Any]] = []
        self._openers: dict[str, Callable[[], Any]] = {}
        self._resources: dict[str, Callable[[], Any]] = {}
        self._modules = list(_modules_being_run(sys._getframe()))
        #: Calls such as job.step(name="x") whose decorator has not been given a function.
        self._unapplied: list[str] = []
        script.expect_a_run(sys._getframe(1))

    def __setattr__(self, name: str, value: object) -> None:
        if name != "name" and name in JobDefinition.__init__.__annotations__:
            raise UsageError(f"Setting job.{name} would change nothing. Write Job(..., {name}=...).")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"Job({self.name!r})"

    def input(self, fn: F) -> F:
        """Marks the function that returns or yields the records. Its parameters are the job's params."""
        if self.input_function is not None:
            raise UsageError(
                f"The job {self.name} already has an input, {functions.name_of(self.input_function)}."
            )
        if not callable(fn) or functions.is_async(fn) or inspect.isasyncgenfunction(fn):
            hint = " Write job.input(lambda: ...), or job.run(records)." if isinstance(fn, Iterable) else ""
            raise UsageError(f"A job's input is a plain function that returns or yields the records.{hint}")
        self.input_function = fn
        return fn

    @overload
    def step(self, fn: F, **options: Unpack[RecordStepOptions]) -> F: ...
    @overload
    def step(self, fn: None = None, **options: Unpack[RecordStepOptions]) -> Callable[[F], F]: ...
    def step(self, fn: Any = None, **options: Any) -> Any:
        """Adds a step that takes one payload. What it returns becomes the payload; None keeps it.

        With `frame=True` it takes and returns a Polars DataFrame of one block.
        """
        return self._add("step", fn, options, RecordStepOptions)

    @overload
    def filter(self, fn: F, **options: Unpack[StepOptions]) -> F: ...
    @overload
    def filter(self, fn: None = None, **options: Unpack[StepOptions]) -> Callable[[F], F]: ...
    def filter(self, fn: Any = None, **options: Any) -> Any:
        """Adds a step that ends the records for which `fn` is false."""
        return self._add("filter", fn, options, StepOptions)

    @overload
    def aggregator(self, fn: A, **options: Unpack[AggregatorOptions]) -> A: ...
    @overload
    def aggregator(self, fn: None = None, **options: Unpack[AggregatorOptions]) -> Callable[[A], A]: ...
    def aggregator(self, fn: Any = None, **options: Any) -> Any:
        """Adds a sink, or a step that takes `size` payloads at once, or with `streaming=True` all of them."""
        return self._add("aggregator", fn, options, AggregatorOptions)

    def distinct(self, key: Key, *, name: str | None = None) -> None:
        """Adds a step that ends each record whose key an earlier one had: a field, several, or a function."""
        from hinny.front.built_in import Distinct

        self.aggregator(Distinct(key), name=name)

    def barrier(self, *, name: str | None = None) -> None:
        """No record goes on until all have arrived. If the failure limit is exceeded before it, none does."""
        from hinny.front.built_in import Barrier

        self.aggregator(Barrier(), name=name)

    def _add(self, kind: str, target: Any, options: dict[str, Any], known: type) -> Any:
        refuse_unknown(options, known, f"job.{kind}")
        if target is None:
            self._unapplied.append(call := f"job.{kind}({', '.join(f'{each}=...' for each in options)})")

            def decorate(decorated: Any) -> Any:
                if call in self._unapplied:
                    self._unapplied.remove(call)
                return self._add(kind, decorated, options, known)

            return decorate
        if len(self._steps) == MOST_STEPS:
            raise UsageError(f"A job has at most {MOST_STEPS} steps.")
        self._steps.append(
            new_step(kind, target, self._name_step(kind, target, options.get("name")), options)
        )
        if isinstance(target, Sink) and target.takes_tables and options.get("size") is None:
            self._of_free_size.add(self._steps[-1].name)
        return target

    def _name_step(self, kind: str, target: Any, given: object) -> str:
        if given is not None and (not isinstance(given, str) or not given.strip()):
            raise UsageError(f"name={given!r}: a step's name is text.")
        name = given or (target.name if isinstance(target, Sink) else functions.name_of(target))
        place = len(self._steps) + 1
        if name == "<lambda>":
            return f"{kind}_{place}"
        if any(step.name == name for step in self._steps):
            if given or inspect.isfunction(target):
                raise UsageError(
                    f"The job {self.name} has two steps named {name}. Give one another name=. "
                    "To redefine a step in a notebook, make the Job again."
                )
            return f"{name}_{place}"
        return str(name)

    @overload
    def resource(self, fn: Callable[[], Iterator[T]]) -> Callable[[], T]: ...
    @overload
    def resource(self, fn: Callable[[], Any]) -> Callable[[], Any]: ...
    def resource(self, fn: Callable[[], Any]) -> Callable[[], Any]:
        """Marks a generator that opens something, yields it and closes it, once for each worker thread.

        A step gets it by a parameter of the same name, or by calling what this returns.
        """
        functions.check_resource(fn)

        @functools.wraps(fn)
        def current() -> Any:
            if (call := current_call.get()) is None:
                raise UsageError(f"The resource {fn.__name__} is open only while the job runs.")
            return call.resource(fn)

        self._openers[fn.__name__], self._resources[fn.__name__] = fn, current
        return current

    def on_start(self, fn: F) -> F:
        """Marks a function that gets the `Result` after loading, and before the first step."""
        functions.check_hook(fn, "on_start")
        self._on_start.append(fn)
        return fn

    def on_complete(self, fn: F) -> F:
        """Marks a function that gets the `Result` when an instance completes or fails."""
        functions.check_hook(fn, "on_complete")
        self._on_complete.append(fn)
        return fn

    def plan(self) -> Plan:
        """The job as the engine takes it. Raises `UsageError` if it is wrongly defined."""
        script.note_a_run()
        for call in self._unapplied:
            raise UsageError(f"{call} was given no function. Put @ before it, or pass the function to it.")
        steps = tuple(with_functions(step, self._openers) for step in self._steps)
        options = self._options
        if any(step.frame for step in steps):
            steps = tuple(
                replace(it, size=FRAME_ROWS) if it.name in self._of_free_size else it for it in steps
            )
            options = options | (
                {"block_size": FRAME_ROWS, "blocks_grow": False} if options["blocks_grow"] else {}
            )
        used = [function for step in steps for function in (step.function, step.accept) if function]
        _refuse_a_shared_file(steps)
        are_read = any(
            (
                *self._on_start,
                *self._on_complete,
                *(it.sink for it in steps),
                *(it.takes_record for it in used),
            )
        )
        read = self.input_function or self.input_for_watching()
        return Plan(
            name=self.name,
            steps=steps,
            input=read
            and functools.partial(
                inputs.bind, read, self._resources, are_read_elsewhere=are_read or not self.input_function
            ),
            defaults=inputs.defaults_of(self.input_function, self._resources) if self.input_function else {},
            on_start=tuple(self._on_start),
            on_complete=tuple(self._on_complete),
            reference=self._reference(),
            **options,
        )

    def _reference(self) -> JobReference | None:
        for names in self._modules:
            if any(value is self for value in list(names.values())):
                return JobReference("hinny.job:load_job", (str(Path(names["__file__"]).resolve()), self.name))
        return None


def _refuse_a_shared_file(steps: Sequence[Step]) -> None:
    seen: dict[str, str] = {}
    for step in steps:
        sink = step.sink
        if sink and step.kind == "streaming" and not sink.adds and isinstance(sink.target, str):
            other = seen.setdefault(sink.replaces(SinkContext()) or sink.target, step.name)
            if other != step.name:
                raise UsageError(
                    f"{other} and {step.name} both write {sink.target}, so one would undo the other."
                )


def _modules_being_run(frame: FrameType | None) -> Iterator[dict[str, Any]]:
    """The names of each file whose top level is being run, innermost first."""
    while frame:
        if frame.f_code.co_name == "<module>" and str(frame.f_globals.get("__file__")).endswith(".py"):
            yield frame.f_globals
        frame = frame.f_back
