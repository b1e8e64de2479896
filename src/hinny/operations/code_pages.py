"""Tells in which code page Excel saved a failures file, from the text that hinny wrote into it."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from hinny.operations.retyping import Unfit

#: Reads any byte as one character, so that nothing is decided yet.
UNDECIDED = "latin-1"
_PAGES = (*(f"cp{number}" for number in (*range(1250, 1259), 874, 932, 936, 949, 950)), "mac_roman", "cp850")


def _readings(text: str, pages: Iterable[str]) -> dict[str, str]:
    found = {}
    for page in pages:
        with suppress(UnicodeDecodeError):
            found[page] = text.encode(UNDECIDED).decode(page)
    return found


class CodePage:
    """Call `learn` for every row before `decode`."""

    def __init__(self) -> None:
        self._votes = Counter(dict.fromkeys(_PAGES, 0))

    def learn(self, texts: Iterable[str], written: str) -> None:
        """A code page gets a vote for each text in which it gives back only letters that were written."""
        letters = set(written)
        for text in (text for text in texts if not text.isascii()):
            for page, reading in _readings(text, _PAGES).items():
                self._votes[page] += all(letter.isascii() or letter in letters for letter in reading)

    def decode(self, text: str) -> str:
        """What the text is in every code page that the file can be in."""
        if text.isascii():
            return text
        most = max(self._votes.values())
        readings = set(
            _readings(text, (page for page, votes in self._votes.items() if votes == most)).values()
        )
        if len(readings) != 1:
            raise Unfit(
                "the file is not in UTF-8, and does not show which letters were typed. "
                'Save it as "CSV UTF-8" or .xlsx, or pass its encoding, such as --encoding cp1252.'
            )
        return readings.pop()
