import gzip
import os
import subprocess
import sys
import threading

import pytest

from hinny.connectors import files
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Loading
from tests.files.sinks import rows


@pytest.mark.parametrize("packing", ["", ".gz"])
@pytest.mark.parametrize("extension", ["csv", "TSV", "txt", "json", "jsonl", "xml", "xlsx", "parquet"])
def test_each_format_is_told_by_its_name(folder, url, extension, packing):
    payloads = [{"id": "007", "name": "Zoë"}, {"id": "008", "name": "a,\nb"}]
    path = folder / f"März 100%.{extension}{packing}"
    assert files.save(url(path), payloads) == 2
    assert path.read_bytes().startswith(b"\x1f\x8b") == bool(packing)
    assert list(files.read(url(path))) == payloads


def test_a_pattern_reads_files_in_order_and_each_record_knows_its_place(folder, url):
    (folder / "sub").mkdir()
    for name, text in {
        "b.csv": "id\n\n3\n",
        "a.csv": "id\n1\n2\n",
        "c.csv": "",
        "sub/d.csv": "id\n4",
    }.items():
        (folder / name).write_text(text)
    for name in (".hidden.csv", "~$lock.csv"):
        (folder / name).write_text("id\n9\n")
    loading = Loading()
    chunks = list(files.read(url(folder / "*.csv")).chunks(loading))
    places = [str(chunk.origin(at)) for chunk in chunks for at in range(len(chunk.values))]
    assert [os.path.basename(place) for place in places] == ["a.csv line 2", "a.csv line 3", "b.csv line 3"]
    assert list(map(os.path.basename, loading.sources)) == ["a.csv", "b.csv", "c.csv"]
    assert list(files.read(url(folder / "**/*.csv"))) == rows(1, 2, 3, 4)


def test_a_name_that_looks_like_a_pattern_is_read_as_it_is(folder, url):
    (folder / "tx[1].csv").write_text("id\n1\n")
    (folder / "tx1.csv").write_text("id\n2\n")
    assert list(files.read(url(folder / "tx[1].csv"))) == rows(1)


@pytest.mark.parametrize(
    ("name", "message"),
    [("tx.csv", "There is no file"), ("*.csv", "No file matches"), ("no/*.csv", "No file"), ("", "a folder")],
)
def test_nothing_to_read_is_an_error(folder, url, name, message):
    source = files.read(url(folder / name), format="csv")
    with pytest.raises(InputError, match=message):
        list(source)


def test_a_packed_file_that_is_cut_short_is_refused(folder):
    (folder / "tx.csv.gz").write_bytes(gzip.compress(b"id\n1\n2\n")[:-6])
    with pytest.raises(InputError, match="cut short"):
        list(files.read(folder / "tx.csv.gz"))


def test_a_file_that_grows_while_it_is_read_is_refused(folder):
    (folder / "tx.csv").write_text("id\n1\n")
    reading = iter(files.read(folder / "tx.csv"))
    next(reading)
    with open(folder / "tx.csv", "a") as file:
        file.write("2\n")
    with pytest.raises(InputError, match="changed while it was read"):
        list(reading)


def test_a_pipe_is_read(folder):
    os.mkfifo(folder / "pipe")
    threading.Thread(target=(folder / "pipe").write_text, args=['{"rows": [{"id": "1"}]}']).start()
    assert list(files.read(folder / "pipe", format="json")) == rows(1)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tx.dat", {}, "Pass format="),
        ("tx.xls", {}, "Save it as .xlsx"),
        ("*.csv", {"delimeter": ";"}, "Did you mean delimiter="),
        ("ftp://host/tx.csv", {}, "ftp:// is not supported"),
        ("sftp://host.example/tx.csv?pasword=x", {}, "no option pasword="),
        (None, {}, "named by a path"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_read(name, options, message):
    with pytest.raises(UsageError, match=message):
        files.read(name, **options)


def test_plain_csv_loads_no_heavy_library(folder):
    (folder / "tx.csv").write_text("id\n1\n")
    script = "import sys; from hinny.connectors import files; files.save('b.csv', files.read('tx.csv'))\n"
    loaded = subprocess.check_output([sys.executable, "-c", script + "print(*sys.modules)"], cwd=folder)
    assert not {b"paramiko", b"openpyxl", b"xlsxwriter", b"pyarrow"} & set(loaded.split())
