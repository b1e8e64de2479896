"""Knows passwords and tokens: those that hinny was given, and those that a name or a URL gives away."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from hinny.masking.text import MASK as MASK
from hinny.masking.text import SHORT, mask_pairs, pairs

_WORD = re.compile("[a-z]{,12}")
_NAMES = (
    r"pass(?:word|wd|phrase)|pwd|secret|token|credentials?|authorization"
    r"|(?:api|secret|private|access|account|subscription)[_-]?key"
)
_SECRET_NAME = re.compile(
    rf"(?:{_NAMES}|(?<![a-z])(?<!first.)(?<!second.)(?<!last.)(?:pass|pw))"
    r"(?:[_.-]?(?:\d+|prod|production|live|dev|test|staging|old|new))?$",
    re.I,
)
# Such a name says too little, as in `token_url`, `sort_key` and `password_eu`, so its value decides.
_DOUBTFUL_NAME = re.compile(rf"{_NAMES}|pass|cookie|(?:auth|key|sig|signature)$", re.I)
_PATH = r"[~.]*/[\w./-]*|[A-Z]:\\.*"
_ORDINARY = re.compile(rf"[\d .:-]*|.*://.*|.*\.\w{{2,7}}|{_PATH}")
_WORDS = re.compile(r"[A-Z]?[a-z]{1,12}(?:[ _./-][a-z]{1,12})*\d?")
# Words may well be a password, unless the name says that they are something about one.
_OF_A_PASSWORD = re.compile(r"pass(?:word|wd|phrase)(?!.*(?:policy|field|column|name|file|mode|type)$)", re.I)
# In each of these, what follows the first group is the secret.
_IN_A_URL = [
    # Where the text is nothing but a URL, as a param is, the password ends at the last @.
    re.compile(r'^("?[\w+]+://[^\s/:\[]*:)(?!\d+\b|\s|\*\*\*@).+(?=@[^\s@]*$)'),
    # People do not escape their passwords, so one may hold any character.
    re.compile(
        r"""(://[^\s/:\[]{,256}: | \boracle://\w+/)
        (?: (?!\d+(?:[/?#\s]|$)) [^\s@]{1,4096}+
          | \d+ [?#] [^\s/=@]{,256}                 # What looks like a port,
          | (?!\d+\b|\s) [^\n/@"<>]{1,64}             # or has spaces in it.
          | (?=@\S{,256}@)
        ) (?: @ [^\s"<>=@]{,256} (?=@) ){,16} (?=@)""",
        re.X,
    ),
    # Only on the web is what follows a port likely to be a path with an @ in it.
    re.compile(r"((?<!http)(?<!https)://[^\s/:\[@]{,256}:)\d+/[^\s/=@]{,256}(?=@)"),
    # A web address's user, when it has no password, is an API key.
    re.compile(r"(https?://)[\w.%~-]{1,4096}(?=@)"),
]
_IN_OPTIONS = [
    # Those of a URL, and those of a connection string such as "AccountName=a;AccountKey=b".
    re.compile(
        rf"((?:^|[?&;] ?)[\w-]{{,32}}(?:{_NAMES}|signature)=|\bAccountKey="
        r"|[?&](?:key|sig)=(?![a-z_]{,12}(?![\w%-])|\d{1,5}\b))"
        r"""(?:\{[^{}]*\}|(?:(?!;[\w ]{1,32}=)[^\s&"])*[^\s&;"'\\])""",
        re.I,
    ),
    # Such as libpq's "host=db password=...".
    re.compile(
        r"(\b(?:host|server|user|uid|dbname|dsn)=\S[^\n]{,256}?[ ;](?:password|pwd)=)"
        r"(?:'[^'\n]*'|[^\s;\"]*[^\s;\"\\])",
        re.I,
    ),
]
_IN_A_HEADER = [re.compile(r"(\bBearer |Authorization: (?:\w+ )?)(?![a-z]+\b)[\w.~+/=-]{8,}")]
_CREDENTIAL = re.compile("pass|pwd|secret|token|key|auth|login|credential|bearer", re.I)
_STRING = re.compile(r"""(["']{3}|["'])(?:\\.|.)*?(?:\1|$)""")

_lock = threading.Lock()
#: Spellings, longest first: of the secrets that hinny was given; and of those with the ones that it found.
_given: tuple[str, ...] = ()
_known: tuple[str, ...] = ()
_has_looked = False


def register(*secrets: str | None) -> None:
    """Has these values masked from now on. A connector calls it with each credential that it is given."""
    _add(secrets, are_given=True)


def _add(secrets: tuple[str | None, ...], *, are_given: bool) -> None:
    global _given, _known
    new = {each for secret in secrets if secret and len(secret) >= SHORT for each in _spellings(secret)}
    with _lock:
        if not new.issubset(_known):
            _known = tuple(sorted(new.union(_known), key=len, reverse=True))
        if are_given and not new.issubset(_given):
            _given = tuple(sorted(new.union(_given), key=len, reverse=True))


def _spellings(secret: str) -> list[str]:
    """As a URL, a repr or JSON would write it."""
    raw = secret.encode(errors="backslashreplace")
    quoted = (repr(secret), repr(raw)[1:], json.dumps(secret), json.dumps(secret, ensure_ascii=False))
    in_urls = (quote(raw, safe=""), quote(raw), quote_plus(raw))
    return [secret, repr(f'"{secret}')[2:-1], *in_urls, *(each[1:-1] for each in quoted)]


@lru_cache(1024)
def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def _is_secret(name: str, value: Any) -> bool:
    if is_secret_name(name):
        return True
    if not isinstance(value, str) or len(value) < (20 if name.lower().endswith("key") else SHORT):
        return False
    if not _DOUBTFUL_NAME.search(name) or _ORDINARY.fullmatch(value):
        return False
    return bool(_OF_A_PASSWORD.search(name) or not _WORDS.fullmatch(value))


def _patterns(text: str) -> list[re.Pattern[str]]:
    """Only those that may match, since most text is passed over by this alone."""
    found = _IN_A_URL if "://" in text and "@" in text else []
    found = found + _IN_OPTIONS if "=" in text else found
    return found + _IN_A_HEADER if "Bearer " in text or "Authorization: " in text else found


def _note_inside(text: str) -> None:
    """A message may quote the password of a URL without the rest of it."""
    found = [it[0].removeprefix(it[1]) for pattern in _patterns(text) for it in pattern.finditer(text)]
    found += [text[start:end] for start, end in pairs(text, is_secret_name)]
    _add((*found, *map(unquote, found)), are_given=False)


@lru_cache(1024)
def _note_variable(name: str, value: str) -> None:
    if _is_secret(name, value) and not re.fullmatch(_PATH, value):
        _add((value,), are_given=False)
    _note_inside(value)


def note_environment() -> None:
    """Called again whenever the user's code may have changed it, as by reading a .env file."""
    global _has_looked
    for name, value in os.environ.copy().items():
        _note_variable(name, value)
    _has_looked = True


def _texts(value: Any, name: str, is_secret: bool = False, depth: int = 20) -> Iterator[tuple[str, bool]]:
    is_secret = is_secret or _is_secret(name, value)
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else (("", each) for each in value):
            yield from _texts(item, str(key), is_secret, depth - 1) if depth else ()
    else:
        yield str(value), is_secret


def register_params(params: Mapping[str, Any]) -> None:
    note_environment()
    for text, is_secret in _texts({name: params[name] for name in params if name in params}, ""):
        if is_secret:
            # A header's value begins with its scheme.
            register(text, re.sub("^(Bearer|Basic|Token) ", "", text, flags=re.I))
        _note_inside(text)


def _without(text: str, secrets: tuple[str, ...]) -> str:
    for secret in secrets:
        if secret not in text:
            continue
        if _WORD.fullmatch(secret):
            # As a whole word, since "***ql://" would give the password "postgres" away.
            text = re.sub(f"(?<![a-z]){secret}(?![a-z])", MASK, text)
        else:
            text = text.replace(secret, MASK)
    for pattern in _patterns(text):
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def scrub(text: str) -> str:
    """Without registered secrets and the passwords of URLs.

    It does not depend on the environment, so what it gives may be stored and compared, as a target is.
    """
    return _without(text, _given)


def hide(text: str) -> str:
    """For what is shown: also without the secrets that were found in the environment and inside params."""
    if not _has_looked:
        note_environment()
    return _without(text, _known)


def holds_known(text: str) -> bool:
    return any(secret in text for secret in _known)


def scrub_source(line: str) -> str:
    """For a line of the user's code, which may spell out a password that nothing has registered."""
    return scrub(_STRING.sub(repr(MASK), line) if _CREDENTIAL.search(line) else line)


def scrub_value(value: Any, name: str = "", clean: Callable[[str], str] = scrub) -> Any:
    """A JSON value without secrets, and without what has a secret's name, at any depth."""
    if _is_secret(name, value):
        return MASK
    if isinstance(value, dict):
        return {key: scrub_value(item, key, clean) for key, item in value.items()}
    if isinstance(value, list):
        return [scrub_value(item, "", clean) for item in value]
    return mask_pairs(clean(value), is_secret_name) if isinstance(value, str) else value
