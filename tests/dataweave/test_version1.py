"""DataWeave 1. No runtime has confirmed these: they follow MuleSoft's manual."""

import pickle
import random
from decimal import Decimal

import pytest

from hinny import dataweave

ORDER = {"id": 7, "type": "web", "none": None, "lines": [{"sku": "a", "n": 2}, {"sku": "b", "n": 0}]}
CASES = [
    ("payload.type when payload.id > 9 otherwise 'b' unless payload.none? otherwise 'c'", "c"),
    ("sizeOf payload.lines filter $.n > 0", 1),
    ("(sizeOf payload.lines) > 1 and not payload.id == 8", True),
    ("upper payload.type ++ 'x'", "WEBX"),
    ("payload.lines map $.sku ++ $$ joinBy '-'", "a0-b1"),
    ("payload.lines map (line, at) -> (line.sku): n: at", [{"a": {"n": 0}}, {"b": {"n": 1}}]),
    ("payload.lines.n reduce ((n, sum = 10) -> sum + n)", 12),
    (
        "{(a: 1) when false, (b: 2) unless false, ({c: 3, d: 4}) when true, max: 5}",
        {"b": 2, "c": 3, "d": 4, "max": 5},
    ),
    ("{(a: 1) when false otherwise (b: 2)}", {"b": 2}),
    ("a: 1, first-name: 2", {"a": 1, "first-name": 2}),
    ("[1 when false, 2 when false otherwise 3, (4) when true]", [3, 4]),
    ("using (a = 1, b = a + 1) [a, b] map $ * b", [2, 4]),
    ("[3..1] ++ [0..payload.id - 6]", [3, 2, 1, 0, 1]),
    (
        "using (s = 'abcd') [s[1..(sizeOf s) - 2], s[-1..0], s[0 to 1], s[1 + 1..-1]]",
        ["bc", "dcba", "ab", "cd"],
    ),
    ("payload..sku", ["a", "b"]),
    ("-payload.id + 1", -6),
    ("payload.id match {'7' -> 1, default -> 2}", 1),
    ("payload.type match {:number -> 1, m: /w(.+)/ -> m[1], default -> 3}", "eb"),
    ("payload.lines match {l is :empty -> 0, l when (sizeOf l) > 1 -> l[1].sku}", "b"),
    ("[payload.none is :null, '' is :empty, payload is :object, 2 is :odd]", [True, True, True, False]),
    ("[(typeOf payload.id) as :string, (typeOf []) == :array]", [":number", True]),
    ("payload.id as :object", {"id": 7}),
    ("payload.lines[0] as :object {class: 'a.Line'}", {"sku": "a", "n": 2}),
    ("[{a: 1}, {b: 2}] as :object", {"a": 1, "b": 2}),
    ("[{a: 1, b: 2} map $ + $$, {a: 1} as :array, sum {a: 1, b: 2}]", [[1, 3], [1], 3]),
    ("{a: 1, b: 2} filter $ > 1", {"b": 2}),
    ("[[1, 2] zip 0, [1] zip [2] zip [3]]", [[[1, 0], [2, 0]], [[1, 2, 3]]]),
    ("payload.none map $ default []", []),
    ("payload.none as :number default 0", 0),
    ("['2.7' as :number {class: 'java.lang.Integer'}, '2.7' as :number]", [2, Decimal("2.7")]),
    ("'31.01.26' as :date {format: 'dd.MM.yy'} as :string {format: 'yyyy'}", "2026"),
    ("(|2003-10-01| - |2002-09-23|) as :string", "P-1Y-8D"),
    ("now.year > 2000 and random < 1", True),
    ("'a-b' replace '-' with '+' replace /b/ with upper $[0]", "a+B"),
    ("%var min = 2\n%function twice(n) n * min\n%var f = (n) -> twice(n) + 1\n---\nf(3)", 7),
    ("%function down(n) [] when n == 0 otherwise down(n - 1) + n\n---\ndown(2)", [1, 2]),
    ("%var down = (n) -> 0 when n == 0 otherwise down(n - 1)\n---\ndown(2)", 0),
    ("%type money = :string {format: '0.00'}\n---\npayload.id as :money", "7.00"),
    (
        "using (sum = sum payload.lines.n, max = max [1, 3]) [sum, max - 1, max when true otherwise 0]",
        [2, 2, 3],
    ),
    ("[[1, 2] reduce ((n, sum = 0) -> sum + n), sum payload.lines.n, [[4]] map sum $]", [3, 2, [4]]),
    ("read('<a>1</a>', 'application/xml', {supportDtd: false, maxEntityCount: 1}).a", "1"),
]


@pytest.mark.parametrize(("source", "expected"), CASES)
def test_a_script_gives(source, expected):
    assert dataweave.compile(source, version=1)(ORDER) == expected


@pytest.mark.parametrize(
    "source",
    ["null map $", "null mapObject $", "null filter $", "upper null", "sizeOf null", "sizeOf([1]) > 0"],
)
def test_a_script_fails(source):
    with pytest.raises(dataweave.Error):
        dataweave.compile(source, version=1)()


@pytest.mark.parametrize(
    "source", ["if (true) 1 else 2", "isEmpty([])", "1 as String", "1 as :money", "1 when true"]
)
def test_what_only_version_2_has_is_refused(source):
    with pytest.raises(dataweave.CompileError):
        dataweave.compile(f"%dw 1.0\n---\n{source}")


def test_the_header_tells_the_version_and_has_the_writer_properties():
    script = dataweave.compile(
        '%dw 1.0\n%output application/json indent=false, skipNullOn="elements"\n---\n{a: null, b: 1}'
    )
    assert pickle.loads(pickle.dumps(script)).render() == '{"b": 1}'


def test_xml_has_hyphens_and_repeated_keys_that_values_remember():
    source = "%output application/xml indent=false, writeDeclaration=false\n%namespace my-ns urn:a\n---\n"
    source += "my-ns#all @(last-id: payload.r.@first-id): {(payload.r.*n), empty: {}}"
    text = dataweave.compile(source).render(dataweave.read('<r first-id="1"><n>a</n><n>b</n></r>', "xml"))
    assert text == '<my-ns:all xmlns:my-ns="urn:a" last-id="1"><n>a</n><n>b</n><empty></empty></my-ns:all>'


def test_xml_takes_both_of_the_manuals_words_for_closing_tags():
    for word in ("none", "never"):
        source = f'%output application/xml writeDeclaration=false, inlineCloseOn="{word}"\n---\na: ""'
        assert dataweave.compile(source).render() == "<a></a>"


def test_a_mangled_script_gives_a_result_or_an_error_of_its_own():
    pick, sources, ran = random.Random(1), [source for source, _ in CASES], 0
    for _ in range(1500):
        source, other = pick.choice(sources), pick.choice(sources)
        at, start = pick.randrange(len(source)), pick.randrange(len(other))
        try:
            mangled = (
                source[:at] + other[start : start + pick.randrange(8)] + source[at + pick.randrange(4) :]
            )
            dataweave.compile(mangled, version=1).render(ORDER)
            ran += 1
        except dataweave.Error:
            pass
    assert ran > 50


def test_conditions_without_otherwise_nest_in_little_time():
    source = "true"
    for _ in range(18):
        source = f"[(1) when ({source}) != null]"
    assert dataweave.compile(source, version=1)() == [1]
