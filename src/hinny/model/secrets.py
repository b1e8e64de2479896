"""Keeps passwords out of the store, the logs and error messages."""

import re
from urllib.parse import quote

MASK = "***"

# Masking a shorter secret wherever it occurs would garble ordinary words.
_SHORTEST = 6
_URL_PASSWORD = re.compile(r"(://[^\s/:]*:)(?!\d+(?:[/?#\s]|$))[^\s]+?(@[^\s@/]*(?:/|\s|$))")
_URL_OPTION = re.compile(r"([?&;](?:password|passwd|pwd|secret|\w*token|api_?key)=)[^\s&;'\"]+", re.I)
_SECRET_NAME = re.compile(r"(^|[_.-])(password|passwd|pwd|passphrase|secret|token|api_?key)$", re.I)

_known: tuple[str, ...] = ()


def register(*secrets: str | None) -> None:
    """Has `scrub` mask these values from now on. A connector calls it with each credential it is given."""
    global _known
    long_enough = [secret for secret in secrets if secret and len(secret) >= _SHORTEST]
    spellings = {*long_enough, *(quote(secret, safe="") for secret in long_enough)}
    if not spellings.issubset(_known):
        _known = tuple(sorted(spellings.union(_known), key=len, reverse=True))


def scrub(text: str) -> str:
    """The text without registered secrets, and without the passwords of any URLs in it."""
    for secret in _known:
        if secret in text:
            text = text.replace(secret, MASK)
    if "://" in text:
        text = _URL_OPTION.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}\2", text))
    return text


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None
