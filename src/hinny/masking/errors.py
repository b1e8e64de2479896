"""An error as text that may be shown."""

from decimal import ConversionSyntax, InvalidOperation

from hinny.masking import secrets
from hinny.masking.masker import Masker
from hinny.model.errors import HinnyError


def text_of(error: BaseException) -> str:
    """Not yet masked."""
    # Decimal("n/a") is the commonest failure of all, and its own message is a list of classes.
    if isinstance(error, InvalidOperation) and error.args == ([ConversionSyntax],):
        return "The text is not a number."
    try:
        return str(error)
    except Exception:
        return "(its message cannot be shown)"


def with_full_stop(text: str) -> str:
    return text if not text or text.endswith((".", "!", "?")) else f"{text}."


def with_type(error: BaseException, text: str) -> str:
    if isinstance(error, HinnyError) and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def as_sentence(error: BaseException) -> str:
    """Without secrets. For an error that may quote a record, the engine has the job's masker."""
    secrets.note_environment()
    return with_type(error, Masker().text(text_of(error)))
