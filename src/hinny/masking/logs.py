"""Masks a log line with what the code that logs it is working on."""

import logging

from hinny.masking.masker import Masker
from hinny.model.call import current_call


def masked(line: logging.LogRecord, text: str) -> str:
    """`text` is the line, or a part of it."""
    if mask := getattr(current_call.get(), "masked", None):
        # In hinny's own lines the messages are masked already, and a short number is a count or a line.
        return str(mask(text, short=line.name != "hinny"))
    return Masker().text(text)
