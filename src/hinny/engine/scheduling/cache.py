"""The blocks that are between two tasks. All others wait in the log."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence

from hinny.store.block import Block
from hinny.store.log import InstanceLog

#: Encoded bytes. Decoded, rows take several times as much, and frames about the same.
_MOST_BYTES, _MOST_BYTES_OF_FRAMES = 6_000_000, 24_000_000
#: A block counts for this much, however small it is.
_LEAST_WEIGHT = 10_000


class BlockCache:
    """It belongs to the coordinator. Whoever takes a block has it alone, and adds its entry before `keep`."""

    def __init__(self, log: InstanceLog, *, has_frames: bool) -> None:
        self.most_bytes = _MOST_BYTES_OF_FRAMES if has_frames else _MOST_BYTES
        self._log = log
        self._blocks: OrderedDict[int, tuple[Block, int]] = OrderedDict()
        self._bytes = 0

    def take(self, numbers: Sequence[int]) -> list[Block]:
        missing = [number for number in numbers if number not in self._blocks]
        read = iter(self._log.blocks(missing) if missing else ())
        return [self._remove(number) if number in self._blocks else next(read) for number in numbers]

    def keep(self, block: Block) -> None:
        weight = max(block.weight, _LEAST_WEIGHT)
        self._blocks[block.number] = block, weight
        self._bytes += weight
        while self._bytes > self.most_bytes and len(self._blocks) > 2:
            self._remove(next(iter(self._blocks)))

    def _remove(self, number: int) -> Block:
        block, weight = self._blocks.pop(number)
        self._bytes -= weight
        return block

    def clear(self) -> None:
        self._blocks.clear()
        self._bytes = 0
