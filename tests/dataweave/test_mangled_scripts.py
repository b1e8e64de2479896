"""Whatever a script holds, the outcome is a result or a `dataweave.Error`."""

import itertools
import pickle
import random
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest

from hinny import dataweave
from hinny.dataweave import library
from hinny.dataweave.runtime.overloads import Builtin
from tests.dataweave.answers import cases

TOKEN = re.compile(r"\w+|\s+|.", re.S)
SIGNS = [*"()[]{}\"'`$|/\\.,:;@#?!*&^~<>=-+%\0é😀", "---", "->", "::", "..", "$(", "/*", "1e9999", "\ud800"]


def mangle(script, pool, chance):
    tokens = TOKEN.findall(script)
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        at = chance.randrange(min(6, len(tokens) - 1), len(tokens))
        other = chance.choice(pool if chance.random() < 0.7 else SIGNS)
        tokens[at] = chance.choice(["", other, other, f"{other} {tokens[at]}", tokens[at] * 2])
    return "".join(tokens)


@pytest.mark.parametrize("seed", range(4))
def test_a_mangled_script_gives_a_result_or_an_error(seed):
    chance, known = random.Random(seed), cases()
    # A large number in the wrong place makes a valid script that is merely slow.
    known = [case for case in known if not re.search(r"\d{6}|\de\d|wait", case.script)]
    pool = [token for case in known for token in TOKEN.findall(case.script) if token.strip()]
    results = errors = 0
    for case in chance.choices(known, k=1500):
        script = mangle(case.script, pool, chance)
        try:
            compiled = dataweave.compile(script)
            compiled.render(case.payload())
            pickle.dumps(compiled(case.payload()))
            results += 1
        except dataweave.Error:
            errors += 1
        except Exception as error:
            pytest.fail(f"{error!r} from {script!r}")
    assert results > 50 and errors > 500


def odd_values():
    made = dataweave.compile(
        """[/a(b)?/, |P1M|, |Z|, keysOf({a: 1})[0], String, 1 to 3, {a: 1, a: [2]}, (a) -> a, (a, b) -> true,
        "1" as Number {format: "#"}, read("<a b='1'/>", "xml").a]"""
    ).evaluate()
    moments = [date.max, datetime(2020, 1, 1), datetime.min.replace(tzinfo=UTC), time(1), timedelta(1)]
    scalars = [
        None,
        True,
        0,
        -2,
        Decimal("2.5"),
        1.5,
        float("nan"),
        "",
        "a",
        "7",
        "\ud800",
        b"\xff",
        object(),
    ]
    return [*made, *moments, *scalars, [], [None, "a"], [[1], {"a": 1}], (1,), {}, {"a": None}, {1: 2}]


def built_in_functions():
    modules = [library.CORE, *map(library.module, library._MODULES)]
    return [each for module in modules for each in module.values() if isinstance(each, Builtin)]


def test_every_function_answers_any_values_with_a_result_or_an_error(caplog):
    # pytest-xdist cannot send back a captured log that holds a lone surrogate.
    caplog.set_level("CRITICAL", "hinny.dataweave")
    chance, values, escapes, calls = random.Random(1), odd_values(), {}, 0
    for function in built_in_functions():
        # These two would take as long as a date, taken as a number, tells them to.
        for count in function.arities - {0} if function.name not in ("wait", "to") else ():
            script = dataweave.compile(f"vars.f({', '.join('abcd'[:count])})")
            choices = [chance.choices(values, k=count) for _ in range(400)]
            for arguments in itertools.product(values, repeat=count) if count < 2 else choices:
                calls += 1
                try:
                    with suppress(dataweave.Error):
                        script.render(vars={"f": function}, **dict(zip("abcd", arguments, strict=False)))
                except Exception as error:
                    escapes[function.name, type(error)] = arguments, error
    assert not escapes, "\n".join(map(str, escapes.items()))
    assert calls > 50_000


@pytest.mark.parametrize(
    "shape",
    [
        *(f"a {sign} b" for sign in ["+", "-", "*", "/", "<", "==", "~=", ">>", "<<", "and", "default"]),
        *(
            "a[b]",
            "a[b]!",
            "a[*b]",
            "a[&b]",
            "a[@b]",
            "a[?(b)]",
            "{(a): b}",
            "{(a), k @((b)): 1}",
            '"$(a)$(b)"',
        ),
        *(
            "[a.k, b..k]",
            "[a.@k, b.*k]",
            "a update {case [b]! -> 1}",
            "a match {case [h ~ t] -> h case (b) -> 1}",
        ),
        *(f"a as {name} {{format: b}}" for name in ["String", "Number", "Date", "DateTime", "Time"]),
        *(
            f"a as {name} {{unit: b, encoding: b}}"
            for name in ["Binary", "Number", "DateTime", "Period", "Key"]
        ),
        *(f"output {name} --- {{r: {{k @(x: a): b}}}}" for name in ["xml", "dw", "urlencoded", "json"]),
        *("output csv --- [a, {k: b}]", "output csv separator=a, quote=b --- [{k: 1}]"),
    ],
)
def test_every_operator_answers_any_values_with_a_result_or_an_error(shape):
    script, escapes = dataweave.compile(shape), {}
    for a, b in itertools.product(odd_values(), repeat=2):
        try:
            with suppress(dataweave.Error):
                b"".join(script.chunks(a=a, b=b))
        except Exception as error:
            escapes[type(error)] = a, b, error
    assert not escapes, str(escapes)
