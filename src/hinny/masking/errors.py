"""An error as text that may be shown."""

from decimal import ConversionSyntax, InvalidOperation

from hinny.masking.secrets import scrub
from hinny.model.errors import HinnyError


def text_of(error: BaseException) -> str:
    # Decimal("n/a") is the commonest failure of all, and its own message is a list of classes.
    if isinstance(error, InvalidOperation) and error.args == ([ConversionSyntax],):
        return "The text is not a number."
    return scrub(str(error))


def with_full_stop(text: str) -> str:
    return text if not text or text.endswith((".", "!", "?")) else f"{text}."


def as_sentence(error: BaseException) -> str:
    text = text_of(error)
    if isinstance(error, HinnyError) and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
