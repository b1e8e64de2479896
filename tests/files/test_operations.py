import os

import pytest

from hinny.connectors import files
from hinny.model.errors import UsageError
from tests.files.sinks import names, rows


def make(folder, *files_):
    for name in files_:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"id\n{name}\n")


def test_a_listed_file_can_be_read_moved_and_deleted(folder, url):
    make(folder, "b.csv", "a.csv", "c.txt", ".hidden", "sub/d.csv")
    assert [file.name for file in files.list(url(folder))] == ["a.csv", "b.csv", "c.txt"]
    first, second = files.list(url(folder / "*.csv"))
    assert (first.size, int(first.mtime)) == (9, int((folder / "a.csv").stat().st_mtime))
    assert list(files.read(first)) == rows("a.csv")
    files.move(first, first.at(f"{folder}/done/"))
    assert (files.delete(second), files.delete(second)) == (1, 0)
    assert names(folder) == [".hidden", "c.txt", "done/a.csv", "sub/d.csv"]


def test_a_listed_file_never_turns_into_a_pattern(folder, url):
    make(folder, "tx[1].csv", "tx1.csv")
    file = files.list(url(folder))[1]
    assert (files.delete(file), files.delete(file)) == (1, 0)
    assert names(folder) == ["tx1.csv"]


def test_a_missing_folder_is_an_error_but_an_empty_one_is_not(folder, url):
    assert files.list(url(folder)) == files.list(url(folder / "*.csv")) == []
    with pytest.raises(FileNotFoundError):
        files.list(url(folder / "typo"))


def test_a_move_may_be_repeated(folder, url):
    make(folder, "a.csv")
    for _ in range(2):
        files.move(url(folder / "a.csv"), url(folder / "done/b.csv"))
    assert names(folder) == ["done/b.csv"]
    with pytest.raises(FileNotFoundError):
        files.move(url(folder / "typo.csv"), url(folder / "done"))


def test_a_move_that_was_cut_short_is_finished(folder, url):
    make(folder, "a.csv")
    os.link(folder / "a.csv", folder / "b.csv")
    files.move(url(folder / "a.csv"), url(folder / "b.csv"))
    assert names(folder) == ["b.csv"]


def test_moving_a_file_onto_itself_keeps_it(folder, url):
    make(folder, "a.csv")
    files.move(url(folder / "a.csv"), folder, if_exists="replace")
    assert names(folder) == ["a.csv"]


def test_another_file_is_replaced_only_if_that_is_asked_for(folder, url):
    make(folder, "a.csv", "done/a.csv")
    source, target = url(folder / "a.csv"), url(folder / "done")
    with pytest.raises(FileExistsError, match="if_exists="):
        files.move(source, target)
    files.move(source, target, if_exists="rename")
    assert list(files.read(folder / "done/*.csv")) == rows("a.csv", "done/a.csv")
    make(folder, "a.csv")
    files.move(source, target, if_exists="replace")
    assert (names(folder), list(files.read(folder / "done/a.csv"))) == (
        ["done/a-2.csv", "done/a.csv"],
        rows("a.csv"),
    )


def test_files_move_to_a_server_and_back(folder, sftp_server):
    make(folder, "a.csv", "b.csv")
    (folder / "up").mkdir()
    files.move(folder / "*.csv", sftp_server.url(folder / "up"))
    files.move(sftp_server.url(folder / "up/a.csv"), f"{folder}/down/")
    assert names(folder) == ["down/a.csv", "up/b.csv"]
    assert list(files.read(folder / "*/*.csv")) == rows("a.csv", "b.csv")


def test_a_folder_is_neither_moved_nor_deleted_and_several_files_need_one(folder, url):
    make(folder, "a.csv", "b.csv")
    with pytest.raises(UsageError, match="is a folder"):
        files.delete(url(folder))
    with pytest.raises(UsageError, match="is a folder"):
        files.move(url(folder), url(folder.parent / "other"))
    with pytest.raises(UsageError, match="several files"):
        files.move(url(folder / "*.csv"), url(folder / "all.csv"))
    assert names(folder) == ["a.csv", "b.csv"]


def test_a_file_system_moves_bytes(folder, url):
    with files.locate(url(folder)).connect() as system:
        with system.write(f"{folder}/new/a.bin") as stream:
            stream.write(data := os.urandom(3_000_000))
            assert not system.exists(f"{folder}/new/a.bin")
        system.append(f"{folder}/new/a.bin", b"more")
        system.copy(f"{folder}/new/a.bin", f"{folder}/b.bin")
        with pytest.raises(FileExistsError):
            system.copy(f"{folder}/new/a.bin", f"{folder}/b.bin")
        with system.open(f"{folder}/b.bin") as stream:
            assert stream.read() == data + b"more"
        with pytest.raises(FileNotFoundError), system.open(f"{folder}/typo"):
            pass
        assert [(e.name, e.is_dir) for e in system.entries(str(folder))] == [("b.bin", False), ("new", True)]
