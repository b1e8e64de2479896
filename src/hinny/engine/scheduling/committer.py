"""Decides when the log is committed, and answers for it to the code that runs in this process."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from hinny.engine.execution.control import Control
from hinny.store.block import Block
from hinny.store.log import InstanceLog, OpenGroup
from hinny.store.summary import Summary

#: Seconds between commits while records move. At most this much work is repeated after a crash.
COMMIT_EVERY = 0.05


class Committer:
    """The coordinator commits by the clock. As the `Port`, it lets any thread commit what cannot wait."""

    def __init__(self, log: InstanceLog, control: Control) -> None:
        self._log, self._control = log, control
        self._committed_at, self._took = time.monotonic(), 0.0

    @property
    def seconds_since(self) -> float:
        return time.monotonic() - self._committed_at

    def is_due(self, *, sink_is_idle: bool, coordinator_is_idle: bool) -> bool:
        """Sooner for an idle sink, as long as commits take no more than a sixth of the time."""
        since = self.seconds_since
        return since >= COMMIT_EVERY or (sink_is_idle and (coordinator_is_idle or since >= 5 * self._took))

    def commit(self) -> None:
        with self._log.lock:
            started = time.monotonic()
            self._log.summary.limit_exceeded |= self._control.allowance < 0
            self._log.commit()
            self._committed_at = time.monotonic()
            self._took = self._committed_at - started

    # The port

    @property
    def summary(self) -> Summary:
        return self._log.summary

    def block(self, number: int) -> Block:
        return self._log.block(number)

    def each_block(self) -> Iterator[Block]:
        return self._log.each_block()

    def confirm(self) -> None:
        self._log.confirm()

    def can_save(self) -> bool:
        return True

    def save(self, block: Block) -> None:
        self._log.add_entry(block.entry())

    def mark_records(self, step: int, block: Block) -> None:
        self.save(block)
        self.commit()

    def mark_group(self, group: OpenGroup) -> None:
        self._log.put_group(group)
        self.commit()

    def change(self, step: int, **fields: Any) -> None:
        with self._log.lock:
            vars(self.summary.steps[step]).update(fields)
            self.commit()
