"""Takes a mended source file: finds which of an instance's records it changes, removes and adds."""

from __future__ import annotations

import pickle
import shlex
import tempfile
from collections.abc import Iterator, Set
from contextlib import ExitStack
from itertools import islice
from typing import Any

from hinny.engine.lifecycle import blocks, comparing, loading, retry
from hinny.engine.lifecycle.comparing import Row
from hinny.engine.lifecycle.request import REMOVED, Opener
from hinny.engine.lifecycle.run import Run
from hinny.model.errors import RunRefused, UsageError
from hinny.model.source import Chunk, Loading
from hinny.store.entries import WRITTEN


class _Spool:
    """A list on disk, since every record may have changed."""

    def __init__(self, run: Run, stack: ExitStack) -> None:
        self._file = stack.enter_context(tempfile.TemporaryFile(dir=run.home.scratch))  # noqa: SIM115
        self.count = 0

    def add(self, item: Any) -> None:
        pickle.dump(item, self._file, 5)
        self.count += 1

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self.count))


class MendedSource:
    """It belongs to the coordinator.

    Making it reads the whole file, and may refuse it; nothing is changed yet.
    """

    def __init__(self, run: Run, opener: Opener, stack: ExitStack) -> None:
        self._run, self._reader = run, loading.Reader(run, Loading(params=run.params))
        self._old, self._new, self._chunks = (_Spool(run, stack) for _ in range(3))
        #: `on_start` is still to see the input, and must see the file as it is now and nothing else.
        self._is_loaded_anew = (
            bool(run.plan.on_start[run.summary.starts_done :]) and not run.summary.has_begun
        )
        self._unparsed: dict[int, str] = {}
        done, example, describer = 0, 0, run.context.describer
        try:
            for is_new, row in comparing.unmatched(comparing.rows_of(run.log), self._rows(opener)):
                if is_new and row.number in self._unparsed:
                    why = describer.masker.unparsed(self._unparsed[row.number], row.input)
                    raise UsageError(f"The mended file has a row that cannot be parsed. {why}")
                if is_new or row.is_open:
                    (self._new if is_new else self._old).add(row)
                else:
                    done, example = done + 1, example or row.number
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(describer.of_input(error)) from None
        hashes = self._reader.hashes().keys()
        if done and hashes and hashes <= run.summary.files.keys() and self._count == run.summary.loaded:
            # The file is the same, and only the way of reading it has changed.
            self._old, self._new, done = _Spool(run, stack), _Spool(run, stack), 0
            for old, new in zip(comparing.rows_of(run.log), self._rows(opener), strict=True):
                if old.is_open:
                    self._old.add(old)
                    self._new.add(new)
        if done:
            self._refuse(
                f"it has changed or lost {done:,} of the records that are done, such as record {example}"
            )
        self._is_paired = self._old.count == self._new.count
        self._check_partly_written()
        self._check_others(hashes)

    def _check_others(self, hashes: Set[str]) -> None:
        """Earlier instances were weighed when this one began, but only against the files that it had then."""
        run, own = self._run, self._run.summary
        is_weighed = own.fresh or run.plan.same_input != "refuse"
        new_files = set() if is_weighed else hashes - own.files.keys()
        for instance in (*run.home.with_files(own.job, new_files), *run.home.after(run.instance)):
            if not (other := run.home.summary(instance)).added or other.trial or other.uid == own.uid:
                continue
            has_the_file = hashes & other.files.keys() and other.params_but_path == own.params_but_path
            if instance.number < run.instance.number:
                if has_the_file and other.targets == own.targets:
                    self._refuse(f"{other.id} has loaded it, and wrote {other.added:,} of its records")
            elif has_the_file or (self._new.count and not self._is_paired):
                self._refuse(f"{other.id} may have written its {self._new.count:,} new records since")

    def _rows(self, opener: Opener) -> Iterator[Row]:
        self._count = 0
        for chunk, encoded in self._reader.blocks(opener):
            first, self._count = self._count + 1, self._count + len(chunk.values)
            self._unparsed |= {first + position: why for position, why in chunk.errors.items()}
            if self._is_loaded_anew:
                self._chunks.add((chunk, encoded))
            yield from map(Row, range(first, self._count + 1), chunk.payloads())

    def _refuse(self, why: str) -> None:
        summary = self._run.summary
        raise RunRefused(
            f"The file cannot be taken for the input of {summary.id}, mended: {why}. Change only the failed "
            f"and pending records, or mend them in the file from `hinny failures {shlex.quote(summary.id)} "
            "--output FILE`. To load this one whole, run the job with --fresh, which writes up to "
            f"{summary.added:,} records a second time."
        )

    def _check_partly_written(self) -> None:
        """A record that one step has added must stay the same record, or its new self would be added too."""
        log, partners = self._run.log, iter(self._new if self._is_paired else ())
        adding = [number for number in retry.unrepeatable(self._run) if self._run.summary.steps[number].adds]
        for row in self._old if adding and self._new.count else ():
            partner, block = next(partners, None), log.block(log.block_of(row.number))
            is_added = any(WRITTEN[block.outcomes[step][row.number - block.first]] for step in adding)
            if is_added and (partner is None or partner.number != row.number):
                self._refuse(f"record {row.number} is partly written, and has both changed and moved")

    def changes(self) -> Iterator[tuple[int, Any]]:
        """(number, new input) for each record that is to start again."""
        partners = iter(self._new if self._is_paired else ())
        for row in () if self._is_loaded_anew else self._old:
            partner = next(partners, None)
            yield row.number, partner.input if partner else REMOVED

    def add_new_records(self) -> int:
        """Those that take no old record's place go to the end of the instance. The file counts as loaded."""
        run, rows = self._run, iter(() if self._is_paired else self._new)
        chunks = iter(lambda: Chunk([row.input for row in islice(rows, run.summary.block_size)]), Chunk([]))
        if self._is_loaded_anew:
            run.log.forget_records()
        before, run.summary.passed_over = run.summary.loaded, self._reader.loading.passed_over
        for chunk, encoded in self._chunks if self._is_loaded_anew else blocks.cut(chunks, run.plan):
            run.reopen()
            loading.store_block(run, chunk, encoded)
        run.summary.files |= self._reader.hashes()
        run.home.note_files(run.instance, run.summary.files)
        return run.summary.loaded - before
