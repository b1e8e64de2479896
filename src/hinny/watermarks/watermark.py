"""A watermark as a source defines it, and what it belongs to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hinny.model.durations import Duration, seconds
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Loading
from hinny.watermarks.clock import Clock
from hinny.watermarks.digests import digest
from hinny.watermarks.poll import Poll
from hinny.watermarks.positions import position
from hinny.watermarks.stored import Keys


@dataclass(frozen=True)
class Watermark:
    """What a source's watermark follows. `name` tells it from the job's other watermarks."""

    field: str
    start: Any = None
    #: A source passes on what its user gave, where None asks for the default of 15 minutes.
    lookback: Duration | None = 0
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.field, str) or not self.field:
            raise UsageError(f"A watermark names a column or field, not {self.field!r}.")
        if self.lookback is not None:
            seconds(self.lookback, "lookback")
        if self.start is not None:
            try:
                position(self.start)
            except InputError as error:
                raise UsageError(f"start={error}") from None

    def poll(
        self, loading: Loading, source: object = None, *, owner: object = None, clock: Clock | None = None
    ) -> Poll:
        """`source` says which rows are read and `owner` whose, so that no others can take this mark.

        `clock` is the source's own, read before its rows are.
        """
        loading.incremental = True
        state, keys, is_named = loading.state, Keys.of(self.name), self.name is not None
        claimed = vars(loading).setdefault("_watermarks", set())
        if keys.mark in claimed:
            raise UsageError(
                "Two sources in this job would share one watermark, and each would skip the other's rows. "
                "Give each a name of its own: watermark_name= for a connector, name= for Watermarked."
            )
        claimed.add(keys.mark)
        claims = {keys.source: digest([self.field.lower(), None if is_named else source])}
        if owner is not None and not is_named:
            claims[keys.owner] = digest(owner)
        for key, claim in claims.items():
            if state.get(key, claim) != claim:
                other = "source, query, column or parameters" if key == keys.source else "server or params"
                raise UsageError(
                    f"This job's watermark, {state.get(keys.mark)}, was reached with another {other}, and "
                    "may hide rows of this one. To keep a watermark for each, name them: watermark_name= "
                    "for a connector, name= for Watermarked. If it holds for this one too: hinny watermark "
                    "JOB --confirm. To load every row again: hinny watermark JOB --set none."
                )
        return Poll(state, keys, claims, self.field, self.start, self.lookback, clock or Clock())
