"""The watermark for a source of the user's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import islice
from typing import Any

from hinny.masking import secrets
from hinny.model.durations import Duration
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Chunk, Loading, Source, current_loading
from hinny.watermarks.poll import log
from hinny.watermarks.watermark import Watermark


def _without_secrets(params: Mapping[str, Any]) -> dict[str, str]:
    """A new password is no new source. As text, since that is how the command gives a value."""
    names = (name for name in params if name in params and not secrets.is_secret_name(name))
    return {name: secrets.scrub(str(params[name])) for name in names}


class Watermarked(Source):
    """Gives the rows of `fetch(since)` that the job has not loaded before.

    `fetch` returns every row whose `field` is at or after `since`, in any order. `since` is `start` at first,
    which may be None.
    """

    def __init__(
        self,
        fetch: Callable[[Any], Iterable[Any]],
        field: str,
        *,
        start: Any = None,
        lookback: Duration | None = None,
        name: str | None = None,
    ) -> None:
        if not callable(fetch):
            raise UsageError("Watermarked takes a function, which is given `since` and returns the rows.")
        self._fetch, self._watermark = fetch, Watermark(field, start, lookback, name)

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        rows = map(deepcopy, self._rows(loading))  # A source may reuse or share what it yields.
        while values := list(islice(rows, 500)):
            yield Chunk(values)

    def __iter__(self) -> Iterator[Any]:
        return self._rows(current_loading.get() or Loading())

    def _rows(self, loading: Loading) -> Iterator[Any]:
        poll = self._watermark.poll(loading, owner=_without_secrets(loading.params))
        for row in self._fetch(poll.since):
            if poll.is_new(self._value(row), row):
                yield row

        def warn_of_silence() -> None:
            log.warning(
                "The source gave no row from %s on, not even the one that set the watermark. If it was "
                "emptied or restored, set the watermark back: hinny watermark JOB --set VALUE",
                poll.since,
            )

        yield from poll.finish(warn_of_silence)

    def _value(self, row: Any) -> Any:
        field = self._watermark.field
        try:
            return row[field] if isinstance(row, Mapping) else getattr(row, field)
        except (KeyError, AttributeError):
            has = (
                f"has {', '.join(map(str, row))}"
                if isinstance(row, Mapping)
                else f"is a {type(row).__name__}"
            )
            raise InputError(f"A row has no field {field!r} for the watermark. It {has}.") from None
