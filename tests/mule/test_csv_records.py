"""CSV that goes straight into a job is read, and shaped, as in Mule."""

import json

import pytest

from tests.mule.apps import DB, LOG, aggregator, counts, job, log, statement, step, transform, variable

READ = '<file:read path="in.csv"/>'
WRITE = '<file:write path="out.txt" mode="APPEND"/>'


def written(apps, *steps, text="crate,colour\n1,red\n2,blue\n", read=READ):
    apps.file("in.csv", text)
    [result] = apps.run(read + job(*steps))
    assert result.ok
    return (apps.folder / "out.txt").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "crate, colour \n1,red\n",
        "a,b\n 1 , x \n,\na,b\nTotal,9\n",
        "a;b\n1;2\n",
        "a,a,\n1,2,3\n",
        '\n\na,b\n\n"1,5",x\\,y\r\n"two\nlines",z\n',
        "sep=;\n1\n",
    ],
)
def test_a_job_gets_the_rows_that_a_script_reads(apps, text):
    apps.file("in.csv", text)
    as_json = "output json indent=false --- "
    before = f"<foreach collection='#[output java --- payload]'>{log(f'#[{as_json}payload]')}</foreach>"
    said = apps.says(READ + before + job(step("s", log(f"#[{as_json}payload[0]]"))))
    assert said and said[: len(said) // 2] == said[len(said) // 2 :]


def test_a_header_keeps_its_spaces(apps):
    apps.file("in.csv", "crate, colour \n1,red\n")
    colour = log("#[payload[0].' colour ' default 'MISSING']")
    assert apps.says(READ + colour + job(step("s", colour))) == ["red", "red"]


def test_each_record_is_an_array_of_one_row(apps):
    group = aggregator(transform("payload", "json") + WRITE, 'streaming="true"')
    assert json.loads(written(apps, step("s", transform("payload", "json") + group))) == [
        [{"crate": "1", "colour": "red"}],
        [{"crate": "2", "colour": "blue"}],
    ]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("{c: payload.colour}", {"c": ["red"]}),
        ("{c: payload.colour[0], n: sizeOf(payload)}", {"c": "red", "n": 1}),
        ("payload map {n: $.crate as Number}", [{"n": 1}]),
        ("{row: payload}", {"row": [{"crate": "1", "colour": "red"}]}),
        # Mule would fail on each of these.
        ("{c: payload.colour, n: payload.crate as Number}", {"c": "red", "n": 1}),
        ("{c: payload.colour, u: upper(payload.colour default '')}", {"c": "red", "u": "RED"}),
        ("payload ++ {x: 1}", {"crate": "1", "colour": "red", "x": 1}),
        ("payload update {case .crate -> 0}", {"crate": 0, "colour": "red"}),
    ],
)
def test_a_script_gets_the_object_only_if_it_could_not_run_on_the_array(apps, script, expected):
    text = written(apps, step("s", transform(script, "json") + WRITE), text="crate,colour\n1,red\n")
    assert json.loads(text) == expected


def test_a_copied_column_can_be_indexed_later_and_is_its_value_where_no_array_will_do(apps):
    apps.file("in.csv", "crate,colour\n1,red\n2,blue\n")
    apps.sql("CREATE TABLE t (n, colour)")
    steps = (
        step(
            "copy", variable("colour", "payload.colour") + transform("{n: payload.crate, c: payload.colour}")
        ),
        step("use", log("#[vars.colour[0]] #[payload.n * 2]"), "acceptExpression=\"payload.c == 'blue'\""),
        step("one", statement('insert target="done"', "INSERT INTO t VALUES (:n, :c)", "payload")),
        step("all", aggregator(statement("bulk-insert", "INSERT INTO t VALUES (:n, :c)"))),
    )
    assert apps.says(READ + job(*steps), DB) == ["blue 4"]
    assert sorted(apps.sql("SELECT * FROM t")) == [("1", "red")] * 2 + [("2", "blue")] * 2


def test_a_record_that_is_written_as_it_is_is_csv_with_its_header(apps):
    read = '<file:read path="in.csv" outputMimeType="application/csv; separator=|"/>'
    assert written(apps, step("s", WRITE), text="a|b\n1|2\n", read=read) == "a|b\n1|2\n"


def test_a_mended_record_is_still_a_record_of_csv(apps):
    apps.file("in.csv", "n\n1\nx\n")
    apps.write(f'<flow name="main">{READ}{job(step("s", log("#[payload[0].n * 2]")))}</flow>')
    assert apps.hinny("run", "app")[0] == 3
    apps.hinny("failures", "last", "--output", "bad.csv")
    apps.file("bad.csv", (apps.folder / "bad.csv").read_text().replace("\nx,", "\n21,"))
    code, _, said = apps.hinny("retry", "last", "--with", "bad.csv")
    assert code == 0 and "42" in said


def test_a_row_that_does_not_fit_fails_alone_with_its_line(apps):
    apps.file("in.csv", 'a,b\n1,x\\,y\n2\n"3"z,4\n5,6\n')
    [result] = apps.run(READ + job(step("s", LOG)))
    assert counts(result) == (2, 2, 0) and [each.source.line for each in result.failures()] == [3, 4]


def test_an_input_line_can_name_any_character_as_the_quote(apps):
    apps.file("in.txt", 'a\n"x\\y,z"\n')
    script = r"""input payload application/csv quote='"', escape="\\" --- payload[0].a"""
    transform = (
        f"<ee:transform><ee:message><ee:set-payload>{script}</ee:set-payload></ee:message></ee:transform>"
    )
    assert apps.says('<file:read path="in.txt"/>' + transform + '<logger message="#[payload]"/>') == [
        "x\\y,z"
    ]
