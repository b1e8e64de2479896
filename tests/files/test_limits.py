"""Each stated limit, just below and just past it, in a process whose memory and time are capped."""

import gzip
import subprocess
import sys
import zipfile

import pytest

from hinny.connectors import files
from hinny.formats.limits import MAX_COLUMNS, MAX_DEPTH, MAX_RECORD, MAX_RECORD_ELEMENTS, MAX_RECORD_LINES
from hinny.model.errors import BadRecord
from hinny.model.source import Loading

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from hinny import HinnyError
from hinny.connectors import files
try:
    print("records:", sum(1 for _ in files.read(sys.argv[1], **eval(sys.argv[2]))))
except HinnyError as error:
    print(error)
"""
FIXED = {"format": "fixed", "fields": {"a": (1, MAX_RECORD)}}
ONE, TOO_LONG = "records: 1\n", "16,777,216 characters"


def read_capped(path, **options):
    return subprocess.check_output([sys.executable, "-c", CAPPED, path, repr(options)], text=True)


def table(columns):
    return ",".join(f"c{n}" for n in range(columns)) + "\n" + ",".join("1" * columns) + "\n"


def nested(levels):
    return '{"a":' * levels + "1" + "}" * levels


CASES = {
    "longest line.csv": (lambda: "a,b\r\n1," + "x" * (MAX_RECORD - 2) + "\r\n", ONE),
    "longer line.csv": (lambda: "a,b\n1," + "x" * (MAX_RECORD - 1) + "\n", TOO_LONG),
    "most columns.csv": (lambda: table(MAX_COLUMNS), ONE),
    "more columns.csv": (lambda: table(MAX_COLUMNS + 1), "100,000 columns"),
    "millions of names.csv": (lambda: "a;,|\t" * (MAX_RECORD // 5), "100,000 columns"),
    "millions of cells.csv": (lambda: "a,b\n" + "ab," * (MAX_RECORD // 3), "line 2 has more than 100,000"),
    "commas in quotes.csv": (lambda: 'a,b\n1,"\n' + 'x,""' * 10**6 + '"\n', ONE),
    "most lines.csv": (lambda: 'a,b\n1,"' + "x\n" * (MAX_RECORD_LINES - 1) + '"\n', ONE),
    "more lines.csv": (lambda: 'a,b\n1,"' + "x\n" * MAX_RECORD_LINES + '"\n', "500,000 lines"),
    "millions of lines.csv": (lambda: 'a,b\n1,"' + "x\n" * (MAX_RECORD // 2) + '"\n', "500,000 lines"),
    "longest.json": (lambda: '["' + "x" * (MAX_RECORD - 2) + '"]', ONE),
    "longer.json": (lambda: '["' + "x" * (MAX_RECORD - 1) + '"]', TOO_LONG),
    "millions of numbers.json": (lambda: "[[" + "1.1," * (MAX_RECORD // 2) + "1]]", TOO_LONG),
    "longest.txt": (lambda: "x" * MAX_RECORD + "\n", ONE),
    "longer.txt": (lambda: "x" * (MAX_RECORD + 1) + "\n", TOO_LONG),
    "longer.jsonl": (lambda: '"' + "x" * (MAX_RECORD - 1) + '"\n', TOO_LONG),
    "deepest.jsonl": (lambda: nested(MAX_DEPTH), ONE),
    "deeper.jsonl": (lambda: nested(MAX_DEPTH + 1), "100 levels"),
    "bottomless.json": (lambda: "[" * MAX_RECORD, "100 levels"),
    "long.xml": (lambda: "<a>" + "x" * (MAX_RECORD - 1000) + "</a>", ONE),
    "longer.xml": (lambda: "<a>" + "x" * MAX_RECORD + "</a>", TOO_LONG),
    "deepest.xml": (lambda: "<a>" * MAX_DEPTH + "x" + "</a>" * MAX_DEPTH, ONE),
    "deeper.xml": (lambda: "<a>" * (MAX_DEPTH + 1), "100 levels"),
    "more elements.xml": (lambda: "<a>" + "<b/>" * MAX_RECORD_ELEMENTS + "</a>", "1,000,000 elements"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_file_is_read_up_to_a_limit_and_refused_past_it(name, tmp_path):
    make, expected = CASES[name]
    (tmp_path / name).write_bytes(make().encode())
    options = {"xml": {"record_path": "/a"}, "txt": FIXED}.get(name[-3:], {})
    assert expected in read_capped(tmp_path / name, **options)


def test_gzip_that_unpacks_to_one_endless_line_is_refused(tmp_path):
    (tmp_path / "tx.csv.gz").write_bytes(gzip.compress(b"x" * 2**24) * 200)
    assert TOO_LONG in read_capped(tmp_path / "tx.csv.gz")


@pytest.mark.parametrize(("megabytes", "expected"), [(63, ONE), (64, "200 times")])
def test_a_workbook_may_unpack_only_so_far(tmp_path, megabytes, expected):
    files.save(path := tmp_path / "tx.xlsx", [{"a": "x", "b": "y"}])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("padding", bytes(megabytes * 2**20))
    assert expected in read_capped(path)


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_a_table_is_written_up_to_the_most_columns(tmp_path, name):
    files.save(tmp_path / name, [{f"c{n}": "x" for n in range(16_384)}])
    with pytest.raises(BadRecord, match="16,384"):
        files.save(tmp_path / name, [{f"c{n}": "x" for n in range(16_385)}])
    assert [len(row) for row in files.read(tmp_path / name)] == [16_384]


def test_a_cell_is_written_whole_or_refused(tmp_path):
    files.save(tmp_path / "out.xlsx", [{"a": "x" * 32_767}])
    with pytest.raises(BadRecord, match="32,767"):
        files.save(tmp_path / "out.xlsx", [{"a": "x" * 32_768}])
    assert list(files.read(tmp_path / "out.xlsx")) == [{"a": "x" * 32_767}]


@pytest.mark.parametrize(("megabytes", "expected"), [(64, "records: 64"), (65, "200 times")])
def test_a_zip_archive_may_unpack_only_so_far(tmp_path, megabytes, expected):
    with zipfile.ZipFile(tmp_path / "tx.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(megabytes):
            archive.writestr(f"{number}.jsonl", "1".ljust(2**20))
    assert expected in read_capped(tmp_path / "tx.zip", member="*")


@pytest.mark.parametrize(
    "name", ["a.csv", "quoted.csv", "a.json", "a.jsonl", "a.xml", "a.xlsx", "a.parquet", "a.txt"]
)
def test_a_chunk_holds_about_a_megabyte_or_one_record(tmp_path, name):
    sizes = [30_000] * 80 + [3_000_000] * 3 * ("xlsx" not in name) + [10] * 3
    options = {"format": "fixed", "fields": {"id": (1, 3), "text": (4, 3_000_003)}} if "txt" in name else {}
    text = "x\n" if "quoted" in name else "xy"
    payloads = [
        {"id": n, "text": (text.ljust(100, "z") * (size // 100 + 1))[:size]} for n, size in enumerate(sizes)
    ]
    if options:
        (tmp_path / name).write_text("".join(f"{each['id']:3}{each['text']}\n" for each in payloads))
    else:
        files.save(tmp_path / name, payloads)
    chunks = [
        [len(each["text"]) for each in chunk.payloads()]
        for chunk in files.read(tmp_path / name, **options).chunks(Loading())
    ]
    assert [size for chunk in chunks for size in chunk] == sizes
    assert all(sum(chunk) <= max(2**20, max(chunk) + 2**17) for chunk in chunks)


def workbook_with(path, cell, method=zipfile.ZIP_DEFLATED):
    """`cell` is the XML in place of the text of its one record's first cell."""
    files.save(path, [{"a": "x", "b": "y"}])
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    with zipfile.ZipFile(path, "w", method) as book:
        for name, content in parts.items():
            book.writestr(name, content.replace(b"<t>x</t>", cell))
    return path


def test_a_cell_in_many_pieces_is_read_in_time(tmp_path):
    assert ONE in read_capped(workbook_with(tmp_path / "tx.xlsx", (b"<t>" + b"x" * 80 + b"</t>") * 200_000))


def test_a_workbook_whose_packing_has_no_bound_is_refused(tmp_path):
    assert "than deflate" in read_capped(workbook_with(tmp_path / "tx.xlsx", b"<t>x</t>", zipfile.ZIP_BZIP2))
