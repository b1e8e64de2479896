"""Reads a new instance's input into its log."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import closing
from functools import partial

from hinny.engine.execution.failures import user_traceback
from hinny.engine.execution.pools import drive
from hinny.engine.lifecycle import blocks, params
from hinny.engine.lifecycle.request import Opener, Request
from hinny.engine.lifecycle.run import Run
from hinny.engine.lifecycle.state import JobState
from hinny.engine.lifecycle.tracing import Tracer
from hinny.masking.secrets import scrub
from hinny.model.errors import BadRecord, StoreError, UsageError
from hinny.model.result import Status
from hinny.model.source import Chunk, Loading
from hinny.model.step import LOAD
from hinny.store.block import Block

log = logging.getLogger("hinny")
_MOST_NAMED = 1000
#: The bytes of a block.
_WORTH_A_THREAD = 500_000


class Reader:
    """Reads an input once, and tells afterwards which files it came from.

    It belongs to the thread that loads.
    """

    def __init__(self, run: Run, loading: Loading) -> None:
        self._run, self.loading, self._tracer = run, loading, Tracer()
        #: The files that records came from, in order.
        self.files: dict[str, None] = {}
        #: Of the records that cannot be traced to a file, if any.
        self._others: hashlib._Hash | None = None

    def blocks(
        self, opener: Opener, limit: int | None = None, see: Callable[[Chunk], Chunk] = lambda it: it
    ) -> Generator[tuple[Chunk, bytes], None, None]:
        run, loading = self._run, self.loading
        plan, skip = run.plan, run.summary.skipped
        with (
            run.phase(LOAD) as call,
            closing(blocks.chunks_of(opener, loading, self._tracer, plan, skip, limit)) as chunks,
        ):
            went_well = False
            try:
                for chunk, encoded in blocks.cut(map(see, chunks), plan):
                    if chunk.file:
                        self.files[chunk.file] = None
                    if chunk.file not in loading.files:
                        self._others = self._others or hashlib.sha256()
                        self._others.update(encoded if loading.files else b"")
                    yield chunk, encoded
                    run.tick()
                went_well = True
            finally:
                chunks.close()
                drive(call.end_transactions(commit=went_well))
                run.context.resources.close()

    @property
    def reshaped(self) -> bool:
        return self._tracer.has_followed or self.loading.reshaped

    def hashes(self) -> dict[str, str]:
        """File names by the hash of their content. Records that only may come from files count together."""
        read = self.loading.files
        found = {read[name].hash: scrub(name) for name in self.files if name in read}
        if self._others and read and not found:
            self._others.update(" ".join(each.hash for each in read.values()).encode())
            found[self._others.hexdigest()] = scrub(next(reversed(read)))
        return found

    def can_be_read_again(self) -> bool:
        read = self.loading.files
        return bool(read) and not self._others and all(read[name].is_there() for name in self.files)


def store_block(run: Run, chunk: Chunk, encoded: bytes) -> None:
    stored = run.log.add_block(len(chunk.values), encoded)
    if chunk.errors:
        block, describe = Block(stored), run.context.describer.describe
        failures = {
            position: describe(
                BadRecord(message), 0, LOAD, block.first + position, [chunk.values[position]].copy
            )
            for position, message in chunk.errors.items()
        }
        block.fail(0, failures)
        run.log.add_entry(block.entry())


def _store_all(run: Run, each_block: Iterable[tuple[Chunk, bytes]]) -> None:
    """Another thread stores a large block while the next is read, since that hardly needs the GIL."""

    def store(size: int, encoded: bytes, done: Future[object]) -> None:
        try:
            done.set_result(run.log.add_block(size, encoded))
        except BaseException as error:
            done.set_exception(error)

    storing: Future[object] | None = None
    try:
        for chunk, encoded in each_block:
            if storing:
                storing.result()
            if chunk.errors or len(encoded) < _WORTH_A_THREAD:
                store_block(run, chunk, encoded)
            else:
                done = Future[object]()
                run.context.pool(LOAD, 1).submit(partial(store, len(chunk.values), encoded, done))
                storing = done
    finally:
        if storing:
            storing.result()


def load(
    run: Run, request: Request, opener: Opener, see: Callable[[Chunk], Chunk], *, is_contested: bool
) -> Exception | None:
    """Returns the input's error, if it had one. Raises `Halted`, and `UsageError` for a mistake in the job.

    If other instances may keep it from running, it is stored as set aside, so that a crash leaves it so.
    """
    summary = run.summary
    with JobState(run.home.location, summary.job, run.tick) as state:
        reader = Reader(run, loading := Loading(state, params=run.params))
        is_read = False
        try:
            with closing(reader.blocks(opener, request.limit, see)) as each_block:
                _store_all(run, each_block)
            is_read = True
            summary.sources = list(dict.fromkeys(map(scrub, [*loading.sources, *reader.files])))[:_MOST_NAMED]
            summary.polls = loading.incremental and not request.incremental
            summary.incremental |= loading.incremental
            if summary.loaded or not summary.polls:
                for number, step in run.context.steps.items():
                    if step.sink:
                        step.sink.check(run.context.sink_context(number))
        except StoreError:
            raise
        except UsageError:
            # A sink has refused an input that is spent, whose records must be kept.
            comes_again = reader.can_be_read_again() or state.changes or summary.incremental or request.keys
            summary.is_loaded = is_read and bool(summary.loaded) and not (comes_again or summary.trial)
            raise
        except Exception as error:
            run.log.forget_records()
            return error
        summary.passed_over = loading.passed_over
        summary.reshaped = reader.reshaped
        summary.files = reader.hashes()
        summary.path_params = params.naming(summary, loading.files)
        if summary.trial:
            state.changes = {}
        summary.from_files = reader.can_be_read_again() and not state.changes
        if summary.polls and not summary.loaded:
            state.save()
            return None
        state.take(request.keys, run.instance)
        if state.changes:
            state.note_in(run.log)
        summary.is_loaded, summary.set_aside = True, is_contested
        run.set_status(*(Status.STOPPED, "It was set aside.") if is_contested else (Status.QUEUED, None))
        if state.changes:
            state.copy_from(run.instance, run.log)
    return None


def explain(run: Run, error: Exception) -> str:
    """Notes why loading failed, and returns the instance's reason."""
    run.summary.load_error = run.context.describer.of_input(error)
    if trace := user_traceback(error, run.context.describer.masker.text):
        log.error("Loading failed:\n%s%s", trace, run.summary.load_error)
    return f"Loading failed, so no step ran. {run.summary.load_error}"
