"""Keeps passwords out of the store, the logs and error messages."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"

# Masking a shorter secret wherever it occurs would garble ordinary words.
_SHORTEST = 6
_WORD = re.compile("[a-z]{,12}")
_NAMES = (
    r"pass(?:word|wd|phrase)\d?|pwd|secret|token|credentials?|authorization"
    r"|(?:api|secret|private|access)[_-]?key"
)
_SECRET_NAME = re.compile(rf"(?:{_NAMES}|(?<![a-z])(?:pass|pw))$", re.I)
# People do not escape their passwords, so one may hold any character.
_URL_PASSWORD = re.compile(
    r"""(://[^\s/:\[]{,256}: | \boracle://\w+/)
    (?: (?!\d+(?:[/?#\s]|$)) [^\s@]{1,4096}+
      | \d+ [?#] [^\s/=@]{,256}                 # What looks like a port,
      | (?!\d+\b|\s) [^\n/@"<>]{1,64}             # or has spaces in it.
      | (?=@\S{,256}@)
    ) (?: @ [^\s"<>=@]{,256} (?=@) ){,16} (?=@)""",
    re.X,
)
# Where the text is nothing but a URL, as a param is, the password ends at the last @.
_WHOLE_URL = re.compile(r'^("?[\w+]+://[^\s/:\[]*:)(?!\d+\b|\s|\*\*\*@).+(?=@[^\s@]*$)')
# Only on the web is what follows a port likely to be a path with an @ in it.
_LIKE_A_PORT = re.compile(r"((?<!http)(?<!https)://[^\s/:\[@]{,256}:)\d+/[^\s/=@]{,256}(?=@)")
# A web address's user, when it has no password, is an API key.
_URL_KEY = re.compile(r"(https?://)[\w.%~-]{1,4096}(?=@)")
_URL_OPTION = re.compile(
    rf"([?&;][\w-]{{,32}}(?:{_NAMES}|signature)=|[?&](?:key|sig)=)[^\s&\"]*[^\s&\"'\\]", re.I
)
# Such as libpq's "host=db password=...", and ODBC's.
_DSN_PASSWORD = re.compile(
    r"(\b(?:host|server|user|uid|dbname|dsn)=\S[^\n]{,256}?[ ;](?:password|pwd)=)"
    r"(?:'[^'\n]*'|[^\s;\"]*[^\s;\"\\])",
    re.I,
)
_CREDENTIAL = re.compile("pass|pwd|secret|token|key|auth|login|credential|bearer", re.I)
_STRING = re.compile(r"""(["']{3}|["'])(?:\\.|.)*?(?:\1|$)""")

_known: tuple[str, ...] = ()


def register(*secrets: str | None) -> None:
    """Has `scrub` mask these values from now on. A connector calls it with each credential it is given."""
    global _known
    spellings = {
        each for secret in secrets if secret and len(secret) >= _SHORTEST for each in _spellings(secret)
    }
    if not spellings.issubset(_known):
        _known = tuple(sorted(spellings.union(_known), key=len, reverse=True))


def _spellings(secret: str) -> list[str]:
    """As a URL, a repr or JSON would write it."""
    raw = secret.encode(errors="backslashreplace")
    quoted = (repr(secret), repr(raw)[1:], json.dumps(secret), json.dumps(secret, ensure_ascii=False))
    return [secret, quote(raw, safe=""), quote(raw), quote_plus(raw), *(each[1:-1] for each in quoted)]


def scrub(text: str) -> str:
    """The text without registered secrets, and without the passwords of any URLs in it."""
    for secret in _known:
        if secret not in text:
            continue
        if _WORD.fullmatch(secret):
            # As a whole word, since "***ql://" would give the password "postgres" away.
            text = re.sub(f"(?<![a-z]){secret}(?![a-z])", MASK, text)
        else:
            text = text.replace(secret, MASK)
    masked = rf"\1{MASK}"
    if "://" in text:
        if "@" in text:
            for pattern in (_WHOLE_URL, _URL_PASSWORD, _LIKE_A_PORT, _URL_KEY):
                text = pattern.sub(masked, text)
        text = _URL_OPTION.sub(masked, text)
    if "=" in text and ("password=" in (lowered := text.lower()) or "pwd=" in lowered):
        text = _DSN_PASSWORD.sub(masked, text)
    return text


def scrub_source(line: str) -> str:
    """For a line of the user's code, which may spell out a password that nothing has registered."""
    return scrub(_STRING.sub(repr(MASK), line) if _CREDENTIAL.search(line) else line)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def register_params(params: Mapping[str, Any]) -> None:
    register(*(str(params[name]) for name in params if is_secret_name(name) and name in params))


def scrub_value(value: Any, name: str = "") -> Any:
    """A JSON value without secrets, at any depth."""
    if is_secret_name(name):
        return MASK
    if isinstance(value, dict):
        return {key: scrub_value(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [scrub_value(item) for item in value]
    return scrub(value) if isinstance(value, str) else value
