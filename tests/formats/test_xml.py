from xml.etree import ElementTree

import pytest

from hinny.formats import limits
from hinny.model.errors import InputError
from tests.formats.reading import outcomes, records, written

ROWS = "<tx><id>01</id></tx><tx><id>é</id></tx>"
TWO = [{"id": "01"}, {"id": "é"}]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (f"<all>{ROWS}</all>", {}),
        (f'\n<?xml version="1.0"?><!DOCTYPE all SYSTEM "absent.dtd"><all xmlns="urn:x">{ROWS}</all>', {}),
        (f"<all>{ROWS}</all>".encode("utf-16"), {}),
        (f'<?xml version="1.0" encoding="windows-1252"?><all>{ROWS}</all>'.encode("cp1252"), {}),
        (f"<all>{ROWS}</all>".encode("cp1252"), {"encoding": "cp1252"}),
        (f"<export><made>today</made><head><by>x</by></head><all>{ROWS}</all></export>", {}),
        (f"<export><old><x/><x/></old><all>{ROWS}</all></export>", {"record_path": "all/tx"}),
        (f"<all>{ROWS}</all>", {"record_path": "/all/tx"}),
        (f"<all>{ROWS}</all>".replace("tx>", "b:tx>"), {"record_path": "tx"}),
    ],
)
def test_the_records_of_an_xml_file_are_found(data, options):
    assert records(data, "xml", **options) == TWO


@pytest.mark.parametrize("frame", ["%s", "<all>%s</all>", "<export><all>%s</all></export>"])
def test_a_lone_record_is_read_like_one_of_many(frame):
    assert records(frame % "<tx><id>1</id><to><city>X</city></to></tx>", "xml") == [
        {"id": "1", "to": {"city": "X"}}
    ]
    assert records(frame % "<tx><id>1</id></tx>", "xml") == [{"id": "1"}]


def test_an_element_becomes_a_dict():
    data = """<all>
      <tx id="7"><tag>a</tag><tag>b</tag><sum unit="EUR">5</sum><no/><nil xsi:nil="true"/></tx>
      <tx><memo><![CDATA[<b>]]> &amp; &#233;</memo></tx>
    </all>"""
    assert outcomes(data, "xml") == [
        (
            2,
            {"@id": "7", "tag": ["a", "b"], "sum": {"@unit": "EUR", "#text": "5"}, "no": "", "nil": None},
            None,
        ),
        (3, {"memo": "<b> & é"}, None),
    ]


def test_an_empty_list_has_no_records():
    assert records("<all/>", "xml") == records("<all>\n</all>", "xml", record_path="all/tx") == []


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (f"<all>{ROWS}</all>", {"record_path": "all/row"}, "matches nothing. The file has: /all, /all/tx"),
        (f"<all>{ROWS}<fee/><fee/></all>", {}, "record_path='/all/tx' or '/all/fee'"),
        (f"<all><order><id>1</id>{ROWS}</order></all>", {}, "not clear which elements"),
        (f"<all>{ROWS}\n<tx>", {}, "line 2: not XML"),
        ('<!DOCTYPE a [<!ENTITY e "text">]><a><b>&e;</b></a>', {}, "entity &e; is refused"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]><a><b>&e;</b></a>', {}, "entity &e; is refused"),
        ('<!DOCTYPE a SYSTEM "absent.dtd"><a><b>&e;</b></a>', {}, "entity &e; is refused"),
        ('<?xml version="1.0" encoding="shift_jis"?><a/>', {}, "encoding="),
        ("<a>" * 1000, {}, "100 levels"),
        ("<a><b>" + "x" * 400_000 + "</b><b/></a>", {}, "longer than"),
        ("<a><b>" + "x" * 900_000, {}, "longer than"),
        ('<a b="' + "x" * 900_000 + '"/>', {}, "longer than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_xml_file_that_cannot_be_read_says_why(data, options, message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD", 300_000)
    with pytest.raises(InputError, match=message):
        records(data, "xml", **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_what_is_written_is_xml_and_comes_back(encoding):
    payloads = [{"@id": '"\n<', "memo": "</tx>&\r\né", "tag": ["a", "b"], "to": {"city": None}}] * 2
    data = written(payloads, "xml", record_path="export/all/tx", encoding=encoding)
    assert [tx.findtext("memo") for tx in ElementTree.fromstring(data).iter("tx")] == ["</tx>&\r\né"] * 2
    assert records(data, "xml") == payloads


@pytest.mark.parametrize(
    "data",
    [
        f"<order><customer>Ann</customer>{ROWS}</order>",
        f'<order id="7">{ROWS}</order>',
        f"<order><id>7</id><lines>{ROWS}</lines></order>",
        '<export><link to="a"/><link to="b"/><order><id>1</id></order></export>',
        "<export><sender>x</sender><orders><order><id>1</id></order></orders></export>",
        "<orders><count>0</count></orders>",
    ],
)
def test_elements_that_may_be_a_part_of_one_record_or_of_none_are_not_taken_for_the_records(data):
    with pytest.raises(InputError, match="record_path="):
        records(data, "xml")


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("<orders><count>1</count><order><id>1</id></order></orders>", [{"id": "1"}]),
        ("<orders><order><tag>a</tag><tag>b</tag></order></orders>", [{"tag": ["a", "b"]}]),
        ('<all><tx id="1"/></all>', [{"@id": "1"}]),
        (f'<catalog vendor="Acme">{ROWS}</catalog>', TWO),
        ("<rss><channel><title>Quiet</title></channel></rss>", []),
        ('<feed xmlns="http://www.w3.org/2005/Atom"><link href="a"/><link href="b"/></feed>', []),
        (f"<feed>{ROWS}</feed>", TWO),
    ],
)
def test_a_day_with_one_record_or_none_is_read_like_any_other(data, expected):
    assert records(data, "xml") == expected
