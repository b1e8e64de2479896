import pytest

from hinny.model.source import Loading
from hinny.triggers.bodies import Bodies, Body


@pytest.mark.parametrize(
    ("data", "content_type"),
    [
        ("name\nJosé".encode("cp1252"), 'Text/CSV; charset="windows-1252"'),
        ("name\nJosé".encode("utf-8-sig"), "text/csv; charset=iso-8859-1"),
        ('{"name": "José"}'.encode("utf-16"), None),
    ],
)
def test_a_body_is_decoded_as_its_mark_or_its_content_type_says(data, content_type):
    assert list(Bodies([Body("the request", data, content_type)])) == [{"name": "José"}]


@pytest.mark.parametrize("content_type", ["text/csv", "text/csv; charset=unheard-of"])
def test_a_body_in_another_encoding_is_a_problem(content_type):
    assert "encoding" in Body("the request", "name\nJosé".encode("cp1252"), content_type).problem()


def test_a_bodys_title_is_named():
    list(Bodies([Body("the request", b"March\nid,n\n1,2", "text/csv")]).chunks(loading := Loading()))
    assert loading.passed_over == [("the request", 1, "title", "March")]
