import gzip
import io
import unicodedata
import zipfile

import pytest

from hinny import Job
from hinny.connectors import files
from hinny.model.errors import InputError, Misconfigured, UsageError
from hinny.model.source import Loading
from tests.files.sinks import instance, rows, run
from tests.http.calls import in_step

ONE, TWO = "id\n1\n", "id\n2\n"


def archive(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "members",
    [
        {"tx.csv": ONE},
        {"March/": "", "March/TX.CSV": ONE, "March/.DS_Store": "x", "__MACOSX/March/._TX.CSV": "x"},
        {"March\\tx.csv": ONE, "March\\Thumbs.db": "x", "~$tx.xlsx": "x"},
        {"./tx.jsonl": '{"id": "1"}'},
        {"tx.csv.gz": gzip.compress(ONE.encode())},
    ],
    ids=lambda members: list(members)[-1],
)
def test_an_archives_one_file_needs_no_option(folder, url, members):
    assert list(files.read(url(archive(folder / "feed.ZIP", members)))) == rows(1)


def test_members_are_chosen_by_name_or_pattern_and_named_in_origins(folder):
    path = archive(folder / "feed.zip", {"x/b.csv": TWO, "x/a.csv": ONE, "readme.pdf": "x"})
    with pytest.raises(InputError, match=r"holds readme.pdf, x/a.csv, x/b.csv. Pass member="):
        list(files.read(path))
    assert list(files.read(path, member="b.csv")) == list(files.read(path, member="x/b.csv")) == rows(2)
    chunks = files.read(path, member="*.csv").chunks(Loading())
    assert [str(chunk.origin(0)) for chunk in chunks] == [f"{path}/x/{name}.csv line 2" for name in "ab"]


def test_a_name_is_found_as_a_mac_writes_it(folder):
    name = unicodedata.normalize("NFD", "März.csv").encode()
    path = archive(folder / "feed.zip", {"x" * len(name): ONE, "b.csv": TWO})
    path.write_bytes(path.read_bytes().replace(b"x" * len(name), name))
    assert list(files.read(path, member="März.csv")) == rows(1)


@pytest.mark.parametrize(
    ("members", "change", "options", "message"),
    [
        ({}, bytes, {}, "holds no file"),
        ({"tx.dat": ONE}, bytes, {}, "Pass format="),
        ({"a.csv": ONE}, bytes, {"member": "b.csv"}, "no member='b.csv'. It holds a.csv"),
        ({"x/a.csv": ONE, "y/a.csv": TWO}, bytes, {"member": "a.csv"}, "more than once"),
        ({"a.csv": ONE}, lambda data: data[:-30], {}, "cut short"),
        ({"a.csv": ONE}, lambda data: data.replace(b"id\n1", b"id\n7"), {}, "damaged"),
        ({"a.csv": ONE}, lambda data: data.replace(b"\x03\x14\0\0\0", b"\x03\x14\0\1\0"), {}, "password"),
        (
            {"a.csv": ONE},
            lambda data: data.replace(b"\x03\x14\0\0\0\0", b"\x03\x14\0\0\0\x09"),
            {},
            "another method than deflate",
        ),
    ],
)
def test_an_archive_that_cannot_be_read_says_why(folder, members, change, options, message):
    path = archive(folder / "feed.zip", members, zipfile.ZIP_STORED)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        list(files.read(path, **options))


@pytest.mark.parametrize(
    ("name", "options", "member"),
    [
        *((f"out.{end}.zip", {}, f"out.{end}") for end in ("csv", "json", "jsonl", "xml", "xlsx", "parquet")),
        ("out-{instance_id}.zip", {"format": "csv"}, "out.csv"),
        ("out.csv.zip", {"member": None}, "out.csv"),
        ("out.zip", {"member": "März/tx.tsv"}, "März/tx.tsv"),
    ],
)
def test_an_archive_is_written_with_one_member(folder, url, name, options, member):
    run(files.write(url(folder / name), **options), instance(), rows(1, 2))
    (path,) = folder.iterdir()
    with zipfile.ZipFile(path) as file:
        assert (file.namelist(), file.testzip()) == ([member], None)
    assert list(files.read(path)) == rows(1, 2)


def test_an_archive_is_not_appended_to_or_replaced_against_the_users_word(folder):
    with pytest.raises(UsageError, match="zip archive"):
        files.write(folder / "out.csv.zip", if_exists="append")
    sink, first = files.write(folder / "out.csv.zip", if_exists="error"), instance()
    run(sink, first, rows(1))
    run(sink, first, rows(1, 2))
    with pytest.raises(Misconfigured, match="exists already"):
        run(sink, instance("two"), rows(3))


def test_a_zipped_fixed_width_feed_tells_the_job_its_trailer_and_becomes_parquet(folder):
    path = archive(folder / "feed.zip", {"feed.dat": "H0301\nA0010\nB0020\nT0030\n"})
    fields = {"ref": (1, 1), "cents": (2, 5)}
    (job := Job("feed")).aggregator(files.write(folder / "out.parquet"))
    result = job.run(
        files.read(path, format="fixed", fields=fields, header=1, footer=1, columns={"cents": int})
    )
    assert [(each.kind, each.text) for each in result.passed_over] == [
        ("header", "H0301"),
        ("footer", "T0030"),
    ]
    assert list(files.read(folder / "out.parquet")) == [{"ref": "A", "cents": 10}, {"ref": "B", "cents": 20}]


class Trickle(io.RawIOBase):
    """Like a socket, it cannot seek, and gives little at a time."""

    def __init__(self, data):
        self.source = io.BytesIO(data)

    def readinto(self, buffer):
        return self.source.readinto(memoryview(buffer)[:3])


@pytest.mark.parametrize("kind", [io.BytesIO, Trickle])
@pytest.mark.parametrize("member", [None, "tx"])
@pytest.mark.parametrize("format", ["csv", "json", "xml", "parquet"])
def test_an_open_stream_is_read_as_often_as_needed_and_stays_open(kind, member, format):
    files.dump(rows(1, 2), data := io.BytesIO(), format)
    data = archive(io.BytesIO(), {member: data.getvalue()}) if member else data
    source = files.read(stream := kind(data.getvalue()), format=format)
    assert list(zip(source, source, strict=True)) == [(row, row) for row in rows(1, 2)]
    assert not stream.closed


def test_an_open_file_is_read_from_where_it_stands_in_the_format_of_its_name(folder):
    (folder / "tx.csv").write_text('"junk\n' + ONE)
    with open(folder / "tx.csv", "rb") as stream:
        stream.readline()
        assert list(files.read(stream)) == rows(1)


def test_a_stream_that_would_give_nothing_is_refused():
    with pytest.raises(UsageError, match='"rb"'):
        files.read(io.StringIO(ONE), format="csv")
    with pytest.raises(UsageError, match="format="):
        files.read(io.BytesIO())
    files.dump(rows(1), stream := io.BytesIO(), "csv")
    with pytest.raises(InputError, match=r"seek\(0\)"):
        list(files.read(stream, format="csv"))
    stream.close()
    with pytest.raises(InputError, match="was closed"):
        list(files.read(stream, format="csv"))


def test_saving_an_archive_in_a_trial_writes_nothing(folder):
    with in_step() as call:
        call.trial = True
        assert files.save(folder / "out.zip", rows(1, 2), member="tx.csv") == 2
    assert not list(folder.iterdir())


def test_the_same_records_give_the_same_archive(folder):
    files.save(path := folder / "out.csv.zip", rows(1, 2))
    with zipfile.ZipFile(path) as file:
        assert file.getinfo("out.csv").date_time == (1980, 1, 1, 0, 0, 0)
