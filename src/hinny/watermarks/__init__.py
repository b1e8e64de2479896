"""Watermarks: how a source gives only what is new since the job's last load.

A connector makes a `Watermark` when it is defined. To read, it opens a `Poll`, asks its service for the rows
from `poll.since` on (inclusive, in any order; more do no harm), and passes on those that the poll calls new.
After the last it calls `poll.finish()`, and passes on the rows which that returns.
"""

from hinny.watermarks.clock import Clock
from hinny.watermarks.operating import confirm, marks, read, rewind
from hinny.watermarks.poll import Poll
from hinny.watermarks.positions import position
from hinny.watermarks.source import Watermarked
from hinny.watermarks.watermark import Watermark

__all__ = ["Clock", "Poll", "Watermark", "Watermarked", "confirm", "marks", "position", "read", "rewind"]
