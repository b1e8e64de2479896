"""Reads the summary of format 1, which knew an instance's origin by its labels and kept state in notes."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from hinny.model.result import StartedBy
from hinny.model.step import LOAD


def summary(old: dict[str, Any], note: Callable[[str], Any]) -> dict[str, Any]:
    def noted(key: str, default: Any) -> Any:
        return json.loads(text) if (text := note(key)) else default

    steps: list[Any] = [{"name": LOAD}, *old.pop("steps")]
    for number, (step, counts) in enumerate(zip(steps, old.pop("step_counts"), strict=True)):
        step |= zip(("successful", "failed", "filtered", "seconds"), counts, strict=True)
        stream = noted(f"stream {number}", {})
        step |= {
            "uses_receipts": noted(f"receipts {number}", False),
            "sink_notes": noted(f"sink {number}", {}),
            "stream_id": stream.get("id"),
            "stream_marked": stream.get("marked", False),
            "stream_done": stream.get("done", False),
        }
    trigger = old["labels"].get("trigger", "").partition(" ")[0]
    by_trigger = {"": StartedBy.CALL, "watching": StartedBy.FOLDER}.get(trigger, StartedBy.MESSAGE)
    return old | {
        "steps": steps,
        "started_by": StartedBy.FLOW if "flow" in old["labels"] else by_trigger,
        "polls": old["incremental"] and not old["labels"],
        "reshaped": noted("reshaped", False),
        "limit": noted("limit", None),
        "targets_unknown": True,
        "files_unknown": bool(old["sources"]) and not old["incremental"],
    }
