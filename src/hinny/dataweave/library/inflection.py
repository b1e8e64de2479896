"""English plurals, by rule of thumb. The first rule that fits applies."""

import re

_UNCOUNTABLE = {"equipment", "information", "rice", "money", "species", "series", "fish", "sheep", "news"}
_IRREGULAR = {"person": "people", "man": "men", "woman": "women", "child": "children", "ox": "oxen"}
_IRREGULAR |= {"mouse": "mice", "louse": "lice", "quiz": "quizzes", "move": "moves", "movie": "movies"}
_IRREGULAR |= {"foot": "feet", "tooth": "teeth", "goose": "geese"}
_SINGULARS = {many: one for one, many in _IRREGULAR.items()}
_TO_PLURAL = [
    (r"(matr|vert|ind)[ie]x$", r"\1ices"),
    (r"(octop|vir)us$", r"\1i"),
    (r"(ax|test|s)is$", r"\1es"),
    (r"(x|ch|ss|sh|alias|status|bus|buffalo|tomato)$", r"\1es"),
    (r"([^aeiouy]|qu)y$", r"\1ies"),
    (r"([^f])fe$|([lr])f$", r"\1\2ves"),
    (r"([ti])um$", r"\1a"),
    (r"s?$", "s"),
]
_TO_SINGULAR = [
    (r"(matr)ices$", r"\1ix"),
    (r"(vert|ind)ices$", r"\1ex"),
    (r"(octop|vir)i$", r"\1us"),
    (r"(analys|bas|diagnos|synops|thes|cris|test|\bax)es$", r"\1is"),
    (r"(shoe|[th]ive)s$", r"\1"),
    (r"(x|ch|ss|sh|alias|status|bus|o)es$", r"\1"),
    (r"([^aeiouy]|qu)ies$", r"\1y"),
    (r"([lr])ves$", r"\1f"),
    (r"([^f])ves$", r"\1fe"),
    (r"([ti])a$", r"\1um"),
    (r"(?<!s)s$", ""),
]


def _inflect(word: str, irregular: dict[str, str], rules: list[tuple[str, str]]) -> str:
    lower = word.lower()
    if not word or lower in _UNCOUNTABLE or lower in irregular.values():
        return word
    if lower in irregular:
        return word[0] + irregular[lower][1:]
    for ending, replacement in rules:
        changed, count = re.subn(ending, replacement, word, count=1, flags=re.I)
        if count:
            return changed
    return word


def plural(word: str) -> str:
    return _inflect(word, _IRREGULAR, _TO_PLURAL)


def singular(word: str) -> str:
    return _inflect(word, _SINGULARS, _TO_SINGULAR)
