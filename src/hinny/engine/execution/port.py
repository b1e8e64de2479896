"""All that running code asks of the store.

In the coordinator's process the instance's log answers. A worker process cannot write, so there a step that
must is moved to the coordinator.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from hinny.store.block import Block
from hinny.store.log import OpenGroup
from hinny.store.summary import Summary


class Port(Protocol):
    """Any thread may call it. What returns from `change` and the two that mark is on disk."""

    @property
    def summary(self) -> Summary:
        """To read. In a worker process it is a copy."""

    def block(self, number: int) -> Block:
        """A copy of its own, as it is stored."""

    def each_block(self) -> Iterator[Block]: ...

    def confirm(self) -> None:
        """Before a group is sent: raises if another process has taken the instance over."""

    def can_save(self) -> bool: ...

    def save(self, block: Block) -> None:
        """Takes the block's entry from the middle of a step, for the next commit."""

    def mark_records(self, step: int, block: Block) -> None: ...

    def mark_group(self, group: OpenGroup) -> None: ...

    def change(self, step: int, **fields: Any) -> None:
        """Sets fields of the step's state."""
