import pickle
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal, localcontext

import pytest

from hinny import Job, dataweave
from hinny.model.errors import HinnyError, Unavailable
from hinny.model.record import Record, StepError


class Headers(dict):
    def __getitem__(self, name):
        return super().__getitem__(name.lower())


def test_scripts_serve_as_a_jobs_steps_and_accept():
    job, seen = Job("woven", max_failed_records=-1), []
    double = dataweave.compile("{n: payload.n * vars.factor}", name="double.dwl")
    job.step(double, accept=dataweave.compile("payload.n != 2"))
    job.step(seen.append, name="collect")
    result = job.run([{"n": "1.5"}, {"n": 2}, {"n": "a"}], vars={"factor": 2})
    assert seen == [{"n": 3}, {"n": 2}]
    [failure] = result.failures()
    assert failure.errors[0].step == "double"
    assert '`*` with String ("a") and Number (2)' in failure.errors[0].message


def test_a_record_gives_vars_and_its_last_error():
    record = Record(vars={"a": 1}, errors=[StepError("check", "KeyError", "no id")])
    script = dataweave.compile("[vars.a, error.description, error.errorType.identifier]")
    assert script(None, record=record) == [1, "no id", "KeyError"]
    assert script(None) == [None, None, None]


def test_results_are_plain_values():
    script = dataweave.compile(
        """{d: "01/02/2020" as Date {format: "dd/MM/yyyy"}, n: 0.1 + 0.2, k: keysOf({a: 1}), r: 1 to 2,
        b: "a" as Binary {encoding: "UTF-8"}, o: {a: 1, a: 2}, t: typeOf(1)}"""
    )
    expected = {"d": date(2020, 2, 1), "n": Decimal("0.3"), "k": ["a"], "r": [1, 2], "b": b"a"}
    assert repr(script()) == repr(expected | {"o": {"a": 2}, "t": "Number"})
    assert pickle.loads(pickle.dumps(script))() == script()
    assert type(dataweave.compile("(1 to 200000) map $")()) is list


def test_evaluate_keeps_formats_for_a_later_writer():
    value = dataweave.compile('{d: |2020-02-01| as Date {format: "dd/MM"}}').evaluate()
    assert dataweave.render(pickle.loads(pickle.dumps(value)), "text/csv") == "d\n01/02\n"


def test_arithmetic_is_exact_for_floats_and_in_any_decimal_context():
    with localcontext(prec=2):
        assert dataweave.compile("payload * 3 + 1000")(0.1) == Decimal("1000.3")


def test_positional_calls_take_only_what_the_script_uses():
    script = dataweave.compile("app.name ++ payload", names=("payload", "vars", "app"))
    assert script.uses == ("payload", "app")
    assert script.run("!", {"name": "shop"}) == "shop!"


def test_a_name_that_the_host_does_not_offer_is_refused():
    with pytest.raises(dataweave.CompileError, match="Did you mean `payload`"):
        dataweave.compile("paylod.id", names=["payload"])
    with pytest.raises(dataweave.Error, match="Unable to resolve `paylod`"):
        dataweave.compile("paylod.id")({})


@pytest.mark.parametrize(
    "source",
    ['p("a")', 'Mule::p("a")', 'dw::Mule::p("a")', 'import p as q from Mule --- q("a")'],
)
def test_host_functions_go_by_their_name_or_module(source):
    assert dataweave.compile(source, functions=dict.fromkeys(["p", "Mule::p"], str.upper))() == "A"


def test_a_host_functions_exception_passes_through_try_and_default():
    def lookup(flow, payload):
        raise Unavailable("down")

    script = dataweave.compile(
        'dw::Runtime::try(() -> lookup("f", 1) default 0)', functions={"lookup": lookup}
    )
    with pytest.raises(Unavailable):
        script()
    with pytest.raises(dataweave.CompileError, match="takes 2 arguments"):
        dataweave.compile('lookup("f")', functions={"lookup": lookup})


def test_selectors_ask_a_mapping_in_its_own_way_and_change_nothing():
    script = dataweave.compile('[payload.ETag, payload["ETAG"], payload.etag?, payload.none, [payload].ETag]')
    assert script(Headers(etag="x")) == ["x", "x", True, None, ["x"]]
    counts = defaultdict(int)
    assert dataweave.compile("payload.a")(counts) is None and not counts


def test_a_script_sees_a_dataclasss_fields_and_nothing_of_other_objects():
    @dataclass
    class Row:
        id: int
        _secret: str

    assert dataweave.compile('[payload.id, payload."_secret", payload."__class__"]')(Row(1, "s")) == [
        1,
        None,
        None,
    ]
    for source in ['payload."__class__"', "payload.args", "payload(1)", "payload as String"]:
        with pytest.raises(dataweave.Error):
            dataweave.compile(source)(ValueError("x"))


def test_no_text_of_a_script_becomes_python():
    text = "'); import os #\\\"\n{}"
    quoted = dataweave.render(text)
    script = dataweave.compile(f"var lambda = {quoted} --- {{{quoted}: lambda, marker: '$(lambda)'}}")
    assert script() == {text: text, "marker": text}
    code = script.evaluate.__code__
    assert not any(
        word in repr([code.co_consts, code.co_names, code.co_varnames]) for word in ["os", "marker"]
    )


@pytest.mark.parametrize(
    ("header", "mime"),
    [
        ("", None),
        ("%dw 2.0 output application/java ---", "application/java"),
        ("output applicaton/java ---", "application/java"),
        ("output application/jsn ---", "application/json"),
        ("output json indent=false ---", "application/json"),
        ("output text/csv header=false,separator=';'---", "application/csv"),
        ("output application/json; charset=UTF-8 ---", "application/json"),
    ],
)
def test_the_output_type_is_read_from_a_header_of_one_line(header, mime):
    script = dataweave.compile(f"{header} payload")
    assert (script.mime, script(1)) == (mime, 1)


def test_writer_properties_can_depend_on_the_inputs():
    script = dataweave.compile("output csv header=vars.first --- payload", names=["payload", "vars"])
    assert script.properties([], {"first": False}) == {"header": False}
    assert [script.render([{"a": 1}], vars={"first": first}) for first in (True, False)] == ["a\n1\n", "1\n"]


@pytest.mark.parametrize(
    "inside",
    [
        "a[0]",
        '"]"',
        "'$(a[\"]\"])'",
        "a splitBy /]/",
        "a / b[0] / 2",
        "a /* ] */",
        "output json --- [1]",
        "a[1] &&",
    ],
)
def test_the_end_of_an_embedded_expression_is_found(inside):
    assert dataweave.expression_end(f"it's #[{inside}] and #[b]", 5) == 7 + len(inside)


def test_an_embedded_expression_must_be_closed():
    with pytest.raises(dataweave.CompileError, match="never closed"):
        dataweave.expression_end("#[a[0]")


def test_values_are_shown_as_the_logger_shows_them():
    value = {"a": [1, Decimal("2.5"), None, True], "b": "x"}
    assert dataweave.to_text(value) == "{a=[1, 2.5, null, true], b=x}"
    assert dataweave.to_text({"a": 1}, "application/json") == '{\n  "a": 1\n}'
    assert dataweave.to_text("text", "application/json") == "text"


def test_threads_share_a_script():
    script = dataweave.compile("fun total(n) = if (n == 0) 0 else n + total(n - 1) --- total(payload)")
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(script, range(200))) == [n * (n + 1) // 2 for n in range(200)]


def test_errors_are_hinnys_and_survive_pickling():
    with pytest.raises(HinnyError) as raised:
        dataweave.compile("1 +")
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_update_leaves_the_hosts_dict_alone_and_each_case_sees_it_as_it_was():
    row = {"a": 1, "b": 2, "c": 3}
    script = dataweave.compile("payload update {case .c -> [$, $$] case .a -> payload.c case .c -> 0}")
    assert list(script(row).items()) == [("a", 3), ("b", 2), ("c", [3, 2])]
    assert row == {"a": 1, "b": 2, "c": 3}
