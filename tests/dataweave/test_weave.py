from pathlib import Path

import pytest
from click.testing import CliRunner

from hinny.cli.weave import weave


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("id,n\n1,5\n2,x\n")
    return lambda *words, **options: CliRunner().invoke(weave, words, **options)


def test_a_script_file_reads_named_inputs_and_the_modules_beside_it(run):
    Path("maps").mkdir()
    Path("maps/Tag.dwl").write_text('fun tag(x) = p("env") ++ x')
    Path("maps/main.dwl").write_text("output csv --- payload map {id: Tag::tag($.id), name: names[$.id]}")
    Path("names.json").write_text('{"1": "Ada"}')
    result = run("maps/main.dwl", "-i", "rows.csv", "-i", "names=names.json", "-D", "env=t")
    assert (result.exit_code, result.stdout) == (0, "id,name\nt1,Ada\nt2,\n")


def test_the_input_line_says_how_to_read_standard_input(run):
    assert (
        run('input payload csv separator=";" --- sum(payload.b)', "-i", "-", input="a;b\n1;2\n3;4").stdout
        == "6"
    )


def test_a_failure_leaves_the_older_output_alone(run):
    assert run("output csv --- payload map {id: $.id}", "-i", "rows.csv", "-o", "out.csv").exit_code == 0
    result = run("payload map $.n * 2", "-i", "rows.csv", "-o", "out.csv")
    assert result.exit_code == 1 and 'String ("x")' in result.stderr
    assert Path("out.csv").read_text() == "id\n1\n2\n"
    assert sorted(path.name for path in Path().iterdir()) == ["out.csv", "rows.csv"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["1 +"], "line 1, column 4"),
        (["gone.dwl"], "gone.dwl cannot be read"),
        (["payload"], "-i payload=FILE"),
        (["payload", "-i", "gone.csv"], "gone.csv: No such file"),
        (["payload", "-i", "rows.csv", "-i", "rows.csv"], "Two inputs are named payload"),
    ],
)
def test_a_wrong_call_exits_2(run, words, message):
    result = run(*words)
    assert result.exit_code == 2 and message in result.stderr
