"""What a job declares about when it runs. `hinny serve` acts on it."""

from __future__ import annotations


class Triggered:
    """The part of `Job` that declares triggers."""

    def __init__(self) -> None:
        self.triggers: list[object] = []
