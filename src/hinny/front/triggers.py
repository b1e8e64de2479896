"""What a job declares about when it runs, which `hinny serve` acts on, and whom it notifies."""

from __future__ import annotations

import inspect
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from hinny.front import functions
from hinny.front.options import whole_number
from hinny.masking import secrets
from hinny.model.durations import Duration, seconds
from hinny.model.errors import InputError, UsageError
from hinny.model.notice import Heartbeat, Notice

if TYPE_CHECKING:
    from hinny.front.cron import Cron

T = TypeVar("T")
Place = str | os.PathLike[str]
Params = Mapping[str, Any]
MAX_BYTES = 16 * 2**20


def _interval(value: Duration) -> float:
    if (length := seconds(value, "every")) < 0.01:
        raise UsageError(f"every={value!r} is too short. The least is 10 ms.")
    return length


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A fixed frequency, or a cron expression. Nothing fires within `start_delay` of starting."""

    every: Duration | None = None
    cron: str | None = None
    #: None is the machine's.
    timezone: str | None = None
    start_delay: Duration = 0
    #: A function gets the time of each tick.
    params: Params | Callable[[datetime], Params] = field(default_factory=dict, repr=False)
    #: No tick is skipped: each one that was missed is made, in order.
    catch_up: bool = False

    def __post_init__(self) -> None:
        if (self.every is None) == (self.cron is None):
            raise UsageError('A schedule takes either every=, such as "10m", or cron=, such as "0 2 * * *".')
        if self.every is not None and self.timezone is not None and not callable(self.params):
            raise UsageError("timezone= goes with cron=. A fixed frequency is the same in every zone.")
        if callable(self.params):
            functions.check_hook(self.params, "params", "tick's time")
        seconds(self.start_delay, "start_delay")
        self.after(0, 0)
        self._time_of(0)

    def __str__(self) -> str:
        if self.every is not None:
            return f"every {self.every}{'s' if isinstance(self.every, int | float) else ''}"
        return f"cron {self.cron}{f' in {self.timezone}' if self.timezone else ''}"

    @cached_property
    def _cron(self) -> Cron:
        from hinny.front.cron import Cron

        return Cron(str(self.cron), self.timezone)

    def _time_of(self, tick: float) -> datetime:
        from hinny.front.cron import time_zone

        return datetime.fromtimestamp(round(tick, 3), UTC).astimezone(time_zone(self.timezone))

    def params_at(self, tick: float) -> Params:
        params = self.params(self._time_of(tick)) if callable(self.params) else self.params
        if not isinstance(params, Mapping):
            raise UsageError(f"A schedule's params are a dict, not {type(params).__name__}.")
        return params

    def after(self, now: float, last: float) -> float | None:
        """The first time later than `now`, if any. A fixed frequency counts on from `last`."""
        if self.every is None:
            return self._cron.after(now)
        interval = _interval(self.every)
        return last + (math.floor((now - last) / interval + 1e-4) + 1) * interval


@dataclass(frozen=True, kw_only=True)
class Watch:
    """A folder, or a pattern such as "in/*.csv" or "in/**/*", local or on an SFTP server."""

    url: Place = field(repr=False)
    #: Where a file goes once its instances have completed, and where if one has not. None leaves it.
    archive: Place | None = field(default=None, repr=False)
    errors: Place | None = field(default=None, repr=False)
    every: Duration = "2s"
    #: How long a file must stay as it is before it counts as whole.
    settle: Duration = "10s"
    #: The ending of a marker to wait for instead: with ".done", tx.csv needs tx.csv.done or tx.done.
    done: str | None = None
    #: Whether the sender ends the last line, so that a file which ends within one is not whole.
    last_line_break: bool = True
    params: Params = field(default_factory=dict, repr=False)
    #: Those of `files.read`: SFTP's, and the format's.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        _interval(self.every)
        seconds(self.settle, "settle")
        if self.done is not None and not (isinstance(self.done, str) and re.fullmatch(r"[\w.-]+", self.done)):
            raise UsageError(f'done={self.done!r}: give the ending of the marker\'s name, such as ".done".')


@dataclass(frozen=True, kw_only=True)
class Subscription:
    """A queue on a broker."""

    url: str = field(repr=False)
    queue: str
    #: The most messages in one firing.
    batch: int = 1
    #: That of the messages' bodies. By default their content type tells, or else they are JSON.
    format: str | None = None
    params: Params = field(default_factory=dict, repr=False)
    #: Those of the queue connector.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.queue, str) or not self.queue:
            raise UsageError('Name the queue to listen to, as in job.listen(url, queue="orders").')
        whole_number(self.batch, "batch", 1, 10_000)


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """An HTTP address. In `path`, {name} stands for one segment, and a final /* for any rest."""

    path: str
    port: int = 8081
    host: str = "127.0.0.1"
    #: None takes $HINNY_LISTEN_TOKEN, or else one that is made and kept in the home. False asks for none.
    token: str | Literal[False] | None = field(default=None, repr=False)
    #: Empty allows all.
    methods: tuple[str, ...] = ("POST",)
    max_bytes: int = MAX_BYTES
    #: That of the body. By default its content type tells.
    format: str | None = None
    params: Params = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        whole_number(self.port, "port", 0, 65535)
        whole_number(self.max_bytes, "max_bytes")
        if not isinstance(self.host, str) or not self.host:
            raise UsageError(f'host={self.host!r}: give an address, such as "127.0.0.1".')
        if not isinstance(self.path, str):
            raise UsageError(f'path={self.path!r}: give text, such as "/orders".')
        if self.token is not None and self.token is not False:
            if not isinstance(self.token, str) or not self.token.strip():
                raise UsageError("token= is text that callers must send. To ask for none, pass token=False.")
            secrets.register(self.token)


Declaration = Schedule | Watch | Subscription | Endpoint


class Triggered:
    """The part of `Job` that declares triggers. `params` go to each instance that a trigger starts."""

    name: str
    input_function: Callable[..., Any] | None
    _resources: dict[str, Callable[[], Any]]

    def __init__(self) -> None:
        self.triggers: list[Declaration] = []
        self.recipients: list[Callable[[Notice], object]] = []
        self.heartbeats: list[Heartbeat] = []

    def input_for_watching(self) -> Callable[..., Any] | None:
        """A job that watches a folder, and has no input of its own, reads the file at `path`."""
        watch = next((each for each in self.triggers if isinstance(each, Watch)), None)

        def watched_file(path: Any) -> Any:
            assert watch
            return self.read_watched(watch, path)

        return watched_file if watch else None

    @staticmethod
    def read_watched(watch: Watch, file: Any) -> Any:
        from hinny.connectors import files
        from hinny.connectors.files.location import split_login

        login, reading = split_login(dict(watch.options))
        try:
            return files.read(file, **reading, **(login if isinstance(file, str) and "://" in file else {}))
        except UsageError as error:
            # Such as a PDF among the CSV files. The fault is the file's, not the job's.
            raise InputError(str(error)) from None

    def file_param(self, watch: Watch) -> str:
        """The param that takes a watched file: `path`, or else the input's first that has no other value."""
        if self.input_function is None:
            return "path"
        parameters = inspect.signature(self.input_function).parameters
        free = [name for name in parameters if name not in watch.params and name not in self._resources]
        if not free:
            raise UsageError(
                f"The job {self.name} watches a folder, so its input needs a parameter, such as path."
            )
        return (
            "path" if "path" in free or parameters[free[0]].kind == inspect.Parameter.VAR_KEYWORD else free[0]
        )

    def schedule(
        self,
        *,
        every: Duration | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        start_delay: Duration = 0,
        params: Params | Callable[[datetime], Params] | None = None,
        catch_up: bool = False,
    ) -> None:
        """Runs the job's input at a fixed frequency, or by a five-field or Quartz cron expression.

        `params` may be a function of the tick's time. With `catch_up`, each missed tick is made, in order.
        """
        self.triggers.append(
            Schedule(
                every=every,
                cron=cron,
                timezone=timezone,
                start_delay=start_delay,
                params=params or {},
                catch_up=catch_up,
            )
        )

    def watch(
        self,
        url: Place,
        *,
        archive: Place | None = None,
        errors: Place | None = None,
        every: Duration = Watch.every,
        settle: Duration = Watch.settle,
        done: str | None = None,
        last_line_break: bool = True,
        params: Params | None = None,
        **options: Any,
    ) -> None:
        """Starts an instance for each file that arrives. `options` are those of `files.read`.

        The job's input gets the file as a param. A job without an input reads it with `files.read`.
        """
        self.triggers.append(
            Watch(
                url=url,
                archive=archive,
                errors=errors,
                every=every,
                settle=settle,
                done=done,
                last_line_break=last_line_break,
                params=params or {},
                options=options,
            )
        )

    def listen(
        self,
        url: str | None = None,
        queue: str | None = None,
        *,
        format: str | None = None,
        params: Params | None = None,
        **options: Any,
    ) -> None:
        """Takes records from a broker's queue, or, without a broker's URL, over HTTP.

        A queue takes `batch`, and the options of the queue connector. HTTP takes `port`, `host` and `path`,
        or an http:// URL that holds them, and `token` and `max_bytes`.
        """
        if url is not None and not str(url).lower().startswith(("http:", "https:")):
            batch = options.pop("batch", 1)
            self.triggers.append(
                Subscription(
                    url=url,
                    queue=queue or "",
                    batch=batch,
                    format=format,
                    params=params or {},
                    options=options,
                )
            )
            return
        if queue is not None:
            raise UsageError("A queue needs its broker's URL, such as amqp://host or stomp://host.")
        known = ("port", "host", "path", "token", "max_bytes")
        if unknown := [name for name in options if name not in known]:
            raise UsageError(f"job.listen has no option {unknown[0]}=. Over HTTP it has: {', '.join(known)}.")
        where = {"path": f"/{self.name}", **(_address(url) if url else {}), **options}
        self.triggers.append(Endpoint(**where, format=format, params=params or {}))

    def notify(self, recipient: T | None = None, /, *, to: Any = None) -> T | None:
        """Tells a function, `http.webhook(url)` or a mailer when the job needs attention or has recovered.

        A mailer writes to the addresses in `to`. `http.heartbeat(url)` is called after each good run instead.
        """
        given, to = (to, None) if recipient is None else (recipient, to)
        if hasattr(given, "notices_to"):
            self.recipients.append(given.notices_to(to))
        elif to is None and isinstance(given, Heartbeat):
            self.heartbeats.append(given)
        elif to is None and callable(given):
            functions.check_hook(given, "notify", "Notice")
            self.recipients.append(given)
        else:
            raise UsageError(
                "job.notify takes a function, http.webhook(url), http.heartbeat(url), or a mailer with to=."
            )
        return recipient


def _address(url: str) -> dict[str, Any]:
    match = re.fullmatch(r"http://(\[[0-9a-f:]+\]|[\w.-]+):(\d+)(/[^?#]*)?", url, re.I)
    if not match:
        raise UsageError(
            "An address to listen at looks like http://127.0.0.1:8081/orders. For TLS, put a proxy in front."
        )
    return {"host": match[1].strip("[]"), "port": int(match[2]), **({"path": match[3]} if match[3] else {})}
