import errno
import io
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from hinny.connectors import files
from hinny.connectors.files.local import LocalFiles
from hinny.connectors.files.sftp import SftpFiles
from hinny.connectors.files.sink import _OpenFile
from hinny.model.errors import BadRecord, Misconfigured, Unavailable, UsageError
from tests.files.sinks import instance, names, rows, run


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_the_old_file_stays_until_the_new_one_is_whole(folder, url, name):
    (folder / name).write_text("old")
    (folder / name).chmod(0o600)
    sink = files.write(url(folder / name))
    opened = sink.open(instance())
    opened.write(rows(1, 2), ())
    assert (folder / name).read_text() == "old"
    opened.abort()
    assert ((folder / name).read_text(), os.listdir(folder)) == ("old", [name])
    run(sink, instance(), rows(1, 2))
    assert (list(files.read(folder / name)), os.listdir(folder)) == (rows(1, 2), [name])
    assert (folder / name).stat().st_mode & 0o777 == 0o600


def test_a_link_keeps_pointing_at_the_file(folder, url):
    (folder / "real.csv").write_text("old")
    (folder / "link.csv").symlink_to("real.csv")
    files.save(url(folder / "link.csv"), rows(1))
    assert (folder / "link.csv").is_symlink()
    assert (folder / "real.csv").read_text() == "id\n1\n"


@pytest.mark.parametrize(("id_", "place"), [("daily-01", "daily-01"), ("../x", "..%2Fx"), ("..", "%2E%2E")])
def test_the_instance_id_is_one_part_of_the_name(folder, url, id_, place):
    run(files.write(url(folder / "{instance_id}" / "out.csv")), instance(id_), rows(1))
    assert names(folder) == [f"{place}/out.csv"]


def test_a_job_that_reads_only_what_is_new_may_not_overwrite_unasked():
    delta = instance(incremental=True)
    with pytest.raises(UsageError, match=r"\{instance_id\} in the name, or pass if_exists="):
        files.write("out.csv").check(delta)
    files.write("out.csv").check(instance())
    files.write("out-{instance_id}.csv").check(delta)
    files.write("out.csv", if_exists="replace").check(delta)


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("out.csv", {"id": "2", "\ud800": "x"}, "cannot be written in utf-8"),
        ("out.csv", dict.fromkeys(range(20_000)), "16,384 columns"),
        ("out.csv", "text", "is not a row"),
        ("out.csv", {"id": "\ud800"}, "cannot be written in utf-8"),
        ("out.json", {"id": float("inf")}, "no way to write"),
        ("out.jsonl", {"id": object()}, "type object"),
        ("out.xml", {"id": "\0"}, "cannot hold"),
        ("out.xml", {"a b": "2"}, "cannot be a name"),
        ("out.xlsx", {"id": "x" * 40_000}, "32,767"),
    ],
)
def test_a_payload_that_the_format_cannot_hold_fails_alone(folder, name, bad, message):
    payloads = [*rows(1), bad, *rows(3)]
    first, second, third = run(files.write(folder / name), instance(), payloads)
    assert (first, type(second), third) == (None, BadRecord, None)
    assert message in str(second)
    with pytest.raises(BadRecord, match="Payload 2: "):
        files.save(folder / name, payloads[:2])
    assert list(files.read(folder / name)) == rows(1, 3)


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz"])
def test_if_exists_error_spares_another_file_but_not_the_instances_own(folder, url, name):
    sink, first = files.write(url(folder / name), if_exists="error"), instance()
    run(sink, first, rows(1))
    run(sink, first, rows(1, 2))
    with pytest.raises(Misconfigured, match="exists already"):
        run(sink, instance("two"), rows(3))
    assert list(files.read(folder / name)) == rows(1, 2)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.csv.gz"])
def test_each_instance_appends_once_however_often_its_sink_runs(folder, url, name):
    sink = files.write(url(folder / name), if_exists="append")
    first, second, third = instance("one"), instance("two"), instance("three")
    run(sink, first, rows(1))
    run(sink, first, rows(1))
    run(sink, second, rows(3))
    run(sink, third, rows(3))
    run(sink, first, rows(1, 2))
    run(sink, second, rows(3, 4))
    run(sink, instance("empty"), [])
    assert list(files.read_back(folder / name)) == rows(1, 2, 3, 4, 3)


class DyingNotes(dict):
    """Ends the run just before or just after its nth value is stored, and stores nothing more."""

    steps = 0

    def __setitem__(self, key, value):
        self.step()
        super().__setitem__(key, value)
        self.step()

    def step(self):
        if self.steps == 1:
            raise KeyboardInterrupt
        self.steps -= 1


@pytest.mark.parametrize("steps", [1, 2, 3, 4])
def test_appending_may_be_cut_off_at_any_point(folder, steps):
    (folder / "out.csv").write_text("id\n0\n")
    sink, context = files.write(folder / "out.csv", if_exists="append"), instance(notes=DyingNotes())
    for payloads in (rows(1), rows(1, 2)):
        context.notes.steps = steps
        with pytest.raises(KeyboardInterrupt):
            run(sink, context, payloads)
        context.notes.steps = 0
        run(sink, context, payloads)
        assert list(files.read(folder / "out.csv")) == rows(0) + payloads


@pytest.mark.parametrize("steps", range(1, 7))
@pytest.mark.parametrize("has_appended", [False, True])
@pytest.mark.parametrize("other", ["an earlier one grows", "a twin is earlier", "a twin is later"])
def test_an_append_that_was_cut_off_arrives_once_whatever_others_add(
    folder, monkeypatch, steps, has_appended, other
):
    sink, own = files.write(folder / "out.csv", if_exists="append"), instance(notes=DyingNotes())
    earlier, twin, same = instance("earlier"), instance("twin"), rows(5, 6)
    run(sink, earlier, rows(1))
    if other == "a twin is earlier":
        run(sink, twin, same)
    if has_appended:
        run(sink, own, rows(6))
    own.notes.steps = steps
    # A process that is killed deletes nothing.
    with monkeypatch.context() as killed, pytest.raises(KeyboardInterrupt):
        killed.setattr(LocalFiles, "delete", lambda *_: None)
        run(sink, own, same)
    own.notes.steps = 0
    if other == "a twin is later":
        run(sink, twin, rows(2) + same)
    else:
        run(sink, earlier, rows(1, 2))
    run(sink, own, same)
    found = sorted(int(row["id"]) for row in files.read(folder / "out.csv"))
    assert found == ([1, 2, 5, 5, 6, 6] if "twin" in other else [1, 2, 5, 6])


@pytest.mark.parametrize("earlier", [[], [1]])
@pytest.mark.parametrize("has_moved", [False, True])
@pytest.mark.parametrize("is_killed", [False, True])
def test_an_append_whose_move_failed_is_told_from_the_same_rows_of_another(
    folder, url, monkeypatch, earlier, has_moved, is_killed
):
    sink, own = files.write(url(folder / "out.csv"), if_exists="append"), instance()
    if earlier:
        run(sink, instance("earlier"), rows(*earlier))
    kind = LocalFiles if url is str else SftpFiles
    rename = kind._rename

    def fail(*arguments):
        if has_moved:
            rename(*arguments)
        raise Unavailable("The connection is lost.")

    with monkeypatch.context() as broken, pytest.raises(Unavailable):
        broken.setattr(kind, "_rename", fail)
        if is_killed:
            broken.setattr(_OpenFile, "_clear_away", lambda *_: None)
        run(sink, own, rows(5))
    run(sink, instance("twin"), rows(5))
    run(sink, own, rows(5))
    assert (list(files.read(folder / "out.csv")), os.listdir(folder)) == (rows(*earlier, 5, 5), ["out.csv"])


def test_instances_that_append_at_once_lose_nothing(folder):
    (folder / "out.csv").write_text("id\n")
    sink = files.write(folder / "out.csv", if_exists="append")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: run(sink, instance(str(n)), rows(n)), range(10)))
    assert sorted(row["id"] for row in files.read(folder / "out.csv")) == list("0123456789")


def test_appended_rows_follow_the_files_own_layout(folder):
    (folder / "out.csv").write_bytes(b"b;a\r\n1;2")
    files.save(folder / "out.csv", [{"a": 4, "b": 3}], if_exists="append")
    assert (folder / "out.csv").read_bytes() == b"b;a\r\n1;2\r\n3;4\r\n"


def test_a_key_for_which_the_file_has_no_column_fails_its_record(folder):
    (folder / "out.csv").write_text("id\n")
    with pytest.raises(BadRecord, match="no column for 'more'"):
        files.save(folder / "out.csv", [{"id": 1, "more": 2}], if_exists="append")


def test_a_file_that_was_edited_is_not_appended_to_twice(folder):
    sink, context = files.write(folder / "out.csv", if_exists="append"), instance()
    run(sink, context, rows(1, 2))
    (folder / "out.csv").write_text("id\n1\n")
    with pytest.raises(Misconfigured, match="was edited"):
        run(sink, context, rows(1, 2, 3))


def test_a_full_disk_is_an_outage_and_leaves_the_old_file(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (folder / "out.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Unavailable, match="disk is full"):
        files.save(folder / "out.csv", rows(1))
    assert ((folder / "out.csv").read_text(), names(folder)) == ("old", ["out.csv"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("out.csv", {"if_exists": "skip"}),
        ("out.json", {"if_exists": "append"}),
        ("out.csv", {"if_exists": "append", "encoding": "utf-16"}),
        ("out.csv", {"colums": ["a"]}),
    ],
)
def test_a_wrong_option_is_refused_when_the_sink_is_made(name, options):
    with pytest.raises(UsageError):
        files.write(name, **options)


@pytest.mark.parametrize("format", ["csv", "tsv", "json", "jsonl", "xml", "xlsx"])
def test_what_is_dumped_to_a_stream_is_read_back_as_it_was(folder, format):
    payloads = [{"a": text, "b": "", "c": "-5"} for text in ["=1+1", "'=1", "'x", "@a", "a;b", "Total"]]
    stream = io.BytesIO()
    assert files.dump(iter(payloads), stream, format) == 6
    (folder / f"out.{format}").write_bytes(stream.getvalue())
    found = list(files.read_back(folder / f"out.{format}"))
    assert [{**payload, "b": payload["b"] or ""} for payload in found] == payloads
