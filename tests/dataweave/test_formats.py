import io
import random
import tracemalloc
from decimal import Decimal
from itertools import count, islice

import pytest

from hinny import dataweave


class Counter:
    size = 0

    def write(self, chunk):
        self.size += len(chunk)


def test_map_and_filter_take_only_what_is_asked_of_an_endless_stream():
    script = dataweave.compile("payload filter isEven($) map {n: $, at: $$} flatMap [$.n, $.at]")
    assert list(islice(script(count(10)), 4)) == [10, 0, 12, 1]


@pytest.mark.parametrize(
    "source",
    [
        "output json --- {rows: payload map {id: $.id}}",
        "output csv --- payload map {id: $.id}",
        "output ndjson --- payload",
        "output xml --- rows: {(payload map {row: $})}",
        "output xml --- rows: {row: payload}",
    ],
)
@pytest.mark.parametrize("mime", ["text/csv", "application/json"])
def test_a_file_becomes_another_in_flat_memory(source, mime):
    script = dataweave.compile(source)

    def peak(size):
        data = io.BytesIO(dataweave.render(({"id": f"{n:0200}"} for n in range(size)), mime).encode())
        target = Counter()
        tracemalloc.start()
        try:
            script.write(target, dataweave.read(data, mime, lazy=True))
            assert target.size > 200 * size
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(12_000) < peak(3_000) + 500_000


@pytest.mark.parametrize(
    "source",
    [
        "[sizeOf(payload), sum(payload)]",
        "var all = payload map $ --- [sizeOf(all), sum(all)]",
        "fun both(a) = [sizeOf(a), sum(a)] --- both(payload)",
        "[0, 1] map (if ($ == 0) sizeOf(payload) else sum(payload))",
    ],
)
def test_a_stream_that_is_named_twice_is_whole_both_times(source):
    assert dataweave.compile(source)(iter([1, 2, 3])) == [3, 6]


@pytest.mark.parametrize("stream", [iter, lambda rows: (row for row in rows)])
def test_a_stream_that_is_reached_twice_through_an_object_is_an_error_and_not_empty(stream):
    with pytest.raises(dataweave.Error, match="only once"):
        dataweave.compile("[sizeOf(vars.rows), sum(vars.rows)]")(vars={"rows": stream([1, 2])})


@pytest.mark.parametrize(
    "properties", [{}, {"quoteValues": True}, {"quoteValues": True, "escape": '"'}, {"separator": "\t"}]
)
def test_any_text_survives_csv(properties):
    chance = random.Random(3)
    rows = [
        {name: "".join(chance.choices('a,"\\\n\t é', k=chance.randrange(6))) for name in "xy"}
        for _ in range(500)
    ]
    reading = {name: value for name, value in properties.items() if name != "quoteValues"}
    assert dataweave.read(dataweave.render(rows, "csv", properties), "csv", reading) == rows


def test_text_stays_text_in_xml():
    text = "<a>&amp;]]>\"'\n"
    script = dataweave.compile("output xml --- r: {a @(b: payload): payload, c: payload as CData}")
    document = dataweave.read(script.render(text), "application/xml")
    assert dataweave.compile("[payload.r.a, payload.r.a.@b, payload.r.c]")(document) == [text] * 3
    with pytest.raises(dataweave.Error, match="cannot be the name"):
        dataweave.render({"a><b": 1}, "xml")


def test_repeated_xml_elements_survive_a_step():
    document = dataweave.read("<r><a n='1'>x</a><a n='2'>y</a></r>", "xml")
    assert dataweave.compile("payload.*a.@n")(dataweave.compile("payload.r")(document)) == ["1", "2"]


def test_a_long_json_array_reads_like_a_short_one():
    text = "[" + '{"a": 1.10, "a": 2},' * 20_000 + "null]"
    rows = dataweave.read(text, "json")
    assert dataweave.compile("payload[-2].*a")(rows) == [Decimal("1.10"), 2]
    with pytest.raises(dataweave.Error, match="text follows"):
        dataweave.read(text + "]", "json")


def test_properties_and_the_encoding_come_from_the_mime_type():
    mime = 'text/csv; separator=";"; header=false; charset=ISO-8859-1'
    assert dataweave.read("é;b".encode("latin-1"), mime) == [{"column_0": "é", "column_1": "b"}]
    assert b"".join(dataweave.chunks([{"a": "é", "b": 1}], mime)) == b"\xe9;1\n"
    with pytest.raises(dataweave.Error, match="cannot be written in ISO-8859-1"):
        list(dataweave.chunks([{"a": "€"}], mime))


def test_a_doubled_quote_in_csv_is_a_quote():
    assert dataweave.read('a,b\n"x""y", "p, q"', "csv") == [{"a": 'x"y', "b": "p, q"}]


@pytest.mark.parametrize(
    ("text", "mime", "words"),
    [
        ('{"a":\n 1,}', "json", "line 2: not JSON"),
        ("[NaN]", "json", "NaN is not a number"),
        ("[" * 100_000, "json", "nested too deeply"),
        ('{}\n{"a"}', "ndjson", "line 2: not JSON"),
        ('a\n1\n"open', "csv", "line 3: a quote opens"),
        ("<a>\n<b></a>", "xml", "line 2: not XML"),
        ("<p:a/>", "xml", "prefix p is not declared"),
        ('<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>', "xml", "entity &e; is refused"),
        ("a: 1", "application/yaml", "not supported"),
    ],
    ids=lambda each: each[:20],
)
def test_bad_input_is_an_error_that_names_the_cause(text, mime, words):
    with pytest.raises(dataweave.Error, match=words):
        dataweave.read(text, mime)


def test_a_csv_with_another_separator_warns_that_it_is_one_column(caplog):
    assert dataweave.read("a;b\n1;2\n", "application/csv") == [{"a;b": "1;2"}]
    assert 'separator=";"' in caplog.text
    caplog.clear()
    dataweave.read("a;b\n1;2\n", "application/csv", {"separator": ";"})
    dataweave.read("a\n1;2\n", "application/csv")
    assert not caplog.text
