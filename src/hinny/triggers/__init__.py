"""Running triggers. Each knows when to fire; a function of yours says what firing does.

    ScheduleTrigger(owner, Schedule(every=... or cron=...), fire, settings, jobs=, overlap=, busy=)
    FolderTrigger(owner, Watch(url=..., archive=..., errors=...), fire, settings, accept=, dispose=)
    QueueTrigger(owner, Subscription(url=..., queue=...), fire, settings)
    HttpTrigger(owner, Endpoint(path=..., port=...), fire, settings)

`owner` is a job's name, or another name that is the same after a restart, such as "app/flow". The trigger's
notes are kept under it. The declarations are those of `hinny.front.triggers`, and `settings` the engine's.
Making a trigger does no I/O. `hinny serve` calls `trigger.serve(stopping)` on a thread of its own.

`fire(firing)` finds what happened in `firing.data`:

    ScheduleTrigger   the time that was due, in seconds since the epoch
    FolderTrigger     a `files.File`, which `files.read` takes and `file.connect()` opens
    QueueTrigger      a list of `queue.Message`: one, unless `batch` says more
    HttpTrigger       an `HttpRequest`; `fire` returns the `Reply`

It starts any number of instances of any jobs with `firing.submit(plan, request)`, which works as
`engine.submit` does, and returns without waiting for them. The trigger does the rest:

- A firing that a crash cut short is made again, and a `submit` that had loaded gives its instance back.
- A file moves to `archive` once all its instances have completed, and to `errors` if one failed or `fire`
  raised. `dispose(file, went_well)` takes the place of both moves. If `fire` raised `Unavailable` or
  `Misconfigured`, the file stays and is tried again.
- A message is acknowledged when `fire` has returned and all has loaded. Otherwise the broker gets it back.
- Endpoints with the same host and port share a server. An error from `fire` is answered with 500.
- Of two processes on one home, one fires and the other stands by.
- Its last firing, and what goes wrong, become part of the health of the jobs in `trigger.jobs`.

To add a kind of trigger, subclass `Trigger`.
"""

from hinny.front.triggers import Endpoint, Schedule, Subscription, Watch
from hinny.triggers.base import Trigger
from hinny.triggers.firing import Firing
from hinny.triggers.folder import FolderTrigger
from hinny.triggers.http import HttpTrigger
from hinny.triggers.queue import QueueTrigger
from hinny.triggers.requests import HttpRequest, Reply
from hinny.triggers.schedule import ScheduleTrigger

__all__ = [
    "Endpoint",
    "Firing",
    "FolderTrigger",
    "HttpRequest",
    "HttpTrigger",
    "QueueTrigger",
    "Reply",
    "Schedule",
    "ScheduleTrigger",
    "Subscription",
    "Trigger",
    "Watch",
]
