"""Fires for a queue's messages, and acknowledges them once their records are stored."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hinny.engine.launch import Settings
from hinny.model.errors import Misconfigured
from hinny.model.trigger import Subscription
from hinny.triggers.base import Trigger
from hinny.triggers.firing import Firing


class QueueTrigger(Trigger):
    def __init__(
        self,
        owner: str,
        subscription: Subscription,
        fire: Callable[[Firing[list[Any]]], object],
        settings: Settings,
    ) -> None:
        super().__init__(owner, f"queue {subscription.queue}", settings)
        self._subscription, self._fire = subscription, fire

    def step(self) -> float:
        raise Misconfigured("There is no queue connector yet.")
