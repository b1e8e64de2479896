import pytest

from hinny import dataweave

MONEY = """%dw 2.0
import leftPad from dw::core::Strings
type Amount = String {format: "0.00"}
var rates = {EUR: [1.1]}
fun code(n) = leftPad(n, 4, "0")
fun each(items: Array, f: (Any) -> Any) = items map f($)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "Money.dwl").write_text(MONEY, encoding="utf-8-sig")
    return lambda source: dataweave.compile(source, path=[tmp_path / "elsewhere", tmp_path])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import * from lib::Money --- [code(7), 1 as Amount, [1] each $ + 1]", ["0007", "1.00", [2]]),
        ("import code as c from lib::Money --- c(7)", "0007"),
        ("import lib::Money --- 2 as Money::Amount", "2.00"),
        ("lib::Money::code(7)", "0007"),
    ],
)
def test_a_users_module_is_found_on_the_path(run, source, expected):
    assert run(source)() == expected


def test_changing_a_result_does_not_change_the_module(run):
    script = run("lib::Money::rates")
    script()["EUR"].clear()
    assert len(script()["EUR"]) == 1


def test_a_file_with_a_body_is_called_as_main(run, tmp_path):
    (tmp_path / "Double.dwl").write_text("%dw 2.0\n---\npayload * 2")
    assert run("Double::main({payload: 4})")() == 8


def test_an_error_in_a_module_names_its_file(run, tmp_path):
    (tmp_path / "Bad.dwl").write_text("var a = 1\nfun f(x) = x +* 1")
    with pytest.raises(dataweave.CompileError, match=r"Bad\.dwl line 2, column 15"):
        run("import * from Bad --- 1")


def test_modules_that_import_each_other_are_refused(run, tmp_path):
    (tmp_path / "A.dwl").write_text("import * from B")
    (tmp_path / "B.dwl").write_text("import * from A")
    with pytest.raises(dataweave.Error, match="imports itself"):
        run("import * from A --- 1")


def test_without_a_path_no_file_is_read(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dataweave.CompileError, match=r"lib/Money\.dwl is not on the path"):
        dataweave.compile("lib::Money::code(7)")
