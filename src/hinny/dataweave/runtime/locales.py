"""The names and separators of the locales that patterns may ask for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hinny.dataweave.errors import Error


class Names(NamedTuple):
    months: list[str]
    short_months: list[str]
    days: list[str]
    short_days: list[str]


_NAMES = {
    "en": (
        "January February March April May June July August September October November December",
        "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec",
        "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
        "Mon Tue Wed Thu Fri Sat Sun",
    ),
    "de": (
        "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
        "Jan. Feb. März Apr. Mai Juni Juli Aug. Sept. Okt. Nov. Dez.",
        "Montag Dienstag Mittwoch Donnerstag Freitag Samstag Sonntag",
        "Mo. Di. Mi. Do. Fr. Sa. So.",
    ),
    "es": (
        "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
        "ene feb mar abr may jun jul ago sept oct nov dic",
        "lunes martes miércoles jueves viernes sábado domingo",
        "lun mar mié jue vie sáb dom",
    ),
    "fr": (
        "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
        "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.",
        "lundi mardi mercredi jeudi vendredi samedi dimanche",
        "lun. mar. mer. jeu. ven. sam. dim.",
    ),
    "it": (
        "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
        "gen feb mar apr mag giu lug ago set ott nov dic",
        "lunedì martedì mercoledì giovedì venerdì sabato domenica",
        "lun mar mer gio ven sab dom",
    ),
    "nl": (
        "januari februari maart april mei juni juli augustus september oktober november december",
        "jan feb mrt apr mei jun jul aug sep okt nov dec",
        "maandag dinsdag woensdag donderdag vrijdag zaterdag zondag",
        "ma di wo do vr za zo",
    ),
    "pt": (
        "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
        "jan. fev. mar. abr. mai. jun. jul. ago. set. out. nov. dez.",
        "segunda-feira terça-feira quarta-feira quinta-feira sexta-feira sábado domingo",
        "seg. ter. qua. qui. sex. sáb. dom.",
    ),
}
_NAMES["en-gb"] = (_NAMES["en"][0], _NAMES["en"][1].replace("Sep", "Sept"), *_NAMES["en"][2:])
# Java does not understand a tag like de_DE, and falls back on a locale whose names are all short.
_NAMES["root"] = (_NAMES["en"][1], _NAMES["en"][1], _NAMES["en"][3], _NAMES["en"][3])
_HALVES = {"en-gb": ["am", "pm"], "es": ["a.\xa0m.", "p.\xa0m."], "nl": ["a.m.", "p.m."]}
_SEPARATORS = {
    **dict.fromkeys(("root", "en", "en-gb", "en-au", "en-ca", "es-mx", "es-us", "ja", "zh"), ".,"),
    **dict.fromkeys(("de", "es", "it", "nl", "pt"), ",."),
    "fr": ",\u202f",
    "de-ch": ".’",
}
_HOMES = ("en-us", "de-de", "es-es", "fr-fr", "it-it", "nl-nl", "pt-br", "ja-jp", "zh-cn")


def _tag(locale: str | None, known: Mapping[str, Any]) -> str:
    tag = (locale or "en").lower()
    tag = "root" if "_" in tag or tag == "us" else tag[:2] if tag in _HOMES else tag
    if tag not in known:
        raise Error(f"The locale {locale!r} is not supported here. These are: {', '.join(sorted(known))}.")
    return tag


def names(locale: str | None) -> Names:
    return Names(*(words.split() for words in _NAMES[_tag(locale, _NAMES)]))


def halves_of_day(locale: str | None) -> list[str]:
    return _HALVES.get(_tag(locale, _NAMES), ["AM", "PM"])


def week_starts_on_sunday(locale: str | None) -> bool:
    """The country decides, and without one it does."""
    return (locale or "").lower().partition("-")[2] in ("", "us", "br")


def separators(locale: str | None) -> tuple[str, str]:
    """The decimal point and the grouping sign."""
    signs = _SEPARATORS[_tag(locale, _SEPARATORS)]
    return signs[0], signs[1]
