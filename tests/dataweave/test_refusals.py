import pytest

from hinny import dataweave


def test_a_syntax_error_shows_the_line_with_a_caret():
    with pytest.raises(dataweave.CompileError) as raised:
        dataweave.compile("%dw 2.0\n---\n{a: 1 + , b: 2}", name="map.dwl")
    assert str(raised.value).split("\n") == [
        "map.dwl line 3, column 9: Expected a value, but found `,`.",
        "  {a: 1 + , b: 2}",
        "          ^",
    ]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("%dw 3.0\n---\n1", "must be DataWeave 2"),
        ("output application/xlsx --- 1", "application/xlsx is not supported"),
        ("output csv seperator=';' --- []", "`seperator` is not supported"),
        ("import * from dw::core::Types --- 1", "dw::core::Types is not supported"),
        ("import java!java::lang::System --- 1", "Java"),
        ("java!java::lang::System::exit(1)", "Java"),
        ('readUrl("classpath://a.json")', "reads only what it is given"),
        ('dw::Runtime::eval("a")', "has no `eval`"),
        ('dw::System::envVar("HOME")', "dw::System is not supported"),
        ('leftPad("a", 2)', "import leftPad from dw::core::Strings"),
        ("payload.type", "reserved word"),
        ("payload.^raw", "not supported"),
        ('"costs 5$"', "In text, write"),
        ("1 as Numbr", "Did you mean `Number`"),
        ("upper(1, 2)", "takes 1 argument"),
        ('"a" matches /(/', "not a valid regular expression"),
        ("[" * 65 + "]" * 65, "nested more than 64 levels"),
        ("-" + " -" * 100 + "a", "nested more than 64 levels"),
        ("(a: Any {b: " * 60, "levels|Expected"),
        ("1" * 1_000_001, "longer than 1,000,000"),
    ],
    ids=lambda each: each[:30],
)
def test_what_is_wrong_or_unsupported_is_refused_when_compiling(source, words):
    with pytest.raises(dataweave.CompileError, match=words):
        dataweave.compile(source)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("payload.a ++ payload.b", r'`\+\+` with String \("x"\) and Null'),
        ("payload.a as Number", r"Cannot coerce String \(x\) to Number"),
        ("payload.a.b", r'Cannot select `.b` from String \("x"\)'),
        ("fun f(n) = 1 + f(n) --- f(1)", "more than 256 calls deep"),
        ("fun f(n) = 1 + g(n) fun g(n) = f(n) --- f(1)", "Stack overflow"),
        ("var a = f() var b = 1 fun f() = b --- a", "`b` is used before it has a value"),
        ("10 pow 5000", "out of range"),
        ("(1 to 10000000000) orderBy $", "too long to hold"),
        ('dw::core::Strings::repeat("ab", 1000000000)', "which is the limit"),
        ('read("[1e999999999]", "json")', "out of range"),
        ('read("payload")', "Unable to resolve `payload`"),
        ('read("now()", "application/dw", {onlyData: true})', "more than literal values"),
    ],
)
def test_a_failure_names_the_operation_and_the_values(source, words):
    with pytest.raises(dataweave.Error, match=words):
        dataweave.compile(source)({"a": "x"})


def test_long_chains_are_not_nesting():
    assert dataweave.compile(" ++ ".join(["payload"] * 2000))("a") == "a" * 2000
    assert dataweave.compile(" default ".join(["payload"] * 500) + " default 1")() == 1
    ladder = "".join(f"if (payload == {n}) {-n} else " for n in range(500))
    assert dataweave.compile(ladder + "0")(499) == -499


@pytest.mark.parametrize(
    "shape", ["[{}]", "{{a: {}}}", "[1] map ({})", "(({}) default 1)", "if (true) {} else 0"]
)
def test_fifteen_levels_of_anything_compile(shape):
    source = "1"
    for _ in range(15):
        source = shape.format(source)
    assert "1" in dataweave.compile(source).render()
