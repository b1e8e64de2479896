import gzip
import os
import pickle
import subprocess
import sys
import traceback

import pytest

from hinny import Job
from hinny.connectors import files
from hinny.connectors.files import objects, servers
from hinny.masking.secrets import scrub
from hinny.model.errors import BadRecord, InputError, Misconfigured, Unavailable, UsageError
from tests.files.sinks import instance, rows, run
from tests.servers import free_port, wait_until
from tests.servers.s3 import SECRET
from tests.triggers.serving import Clock, step, trigger_of

# Every test takes it, since it sets the endpoint and turns the search for credentials off.
pytestmark = pytest.mark.usefixtures("bucket")


def test_a_job_reads_a_pattern_and_writes_a_file(bucket):
    for key, body in {
        "in/b.csv.gz": gzip.compress(b"id\n2\n"),
        "in/a.csv": "id\n1\n",
        "in/x/c.csv": "id\n3\n",
    }.items():
        bucket.put(key, body)
    job = Job("copy")
    job.aggregator(files.write(bucket.url("out/{instance_id}.jsonl")))
    result = job.run(files.read(bucket.url("in/*.csv*"), format="csv"))
    assert bucket.contents()[f"out/{result.instance_id}.jsonl"] == b'{"id": "1"}\n{"id": "2"}\n'
    assert str(next(result.records()).source) == f"{bucket.url('in/a.csv')} line 2"
    bucket.put("/odd", "")
    assert list(files.read(bucket.url("**/*.csv"))) == rows(1, 3)


@pytest.mark.parametrize("name", ["a b+é%20#.csv", "day=1/tx[1].csv", "why?.csv", "a::b.csv"])
def test_a_key_is_written_as_it_is(bucket, name):
    files.save(bucket.url(name), rows(1))
    (file,) = files.list(bucket.url("**"))
    assert (list(bucket.contents()), file.url, list(files.read(file))) == ([name], bucket.url(name), rows(1))
    files.move(file, bucket.url("done/"))
    assert list(bucket.contents()) == [f"done/{file.name}"]


def test_a_file_appears_whole_or_not_at_all(bucket, folder):
    bucket.put("out.json", "old")
    with pytest.raises(BadRecord):
        files.save(bucket.url("out.json"), [1, object()])
    script = f"""if True:
        import os
        from hinny.connectors import files
        with files.locate({bucket.url()!r}).connect().write("/out.json") as stream:
            stream.write(bytes(20_000_000))
            os._exit(9)
    """
    assert (
        subprocess.run([sys.executable, "-c", script], env={**os.environ, "TMPDIR": str(folder)}).returncode
        == 9
    )
    assert bucket.contents() == {"out.json": b"old"}


def test_a_large_file_goes_in_parts_and_one_that_breaks_off_leaves_the_old(bucket, monkeypatch):
    monkeypatch.setattr(objects, "_PIECE", 5 * 2**20)
    data, system = os.urandom(11 * 2**20), files.locate(bucket.url()).connect()
    with system.write("/a.bin") as stream:
        stream.write(data)

    async def broken(method, *arguments, real=system._store._call_s3, **options):
        if options.get("PartNumber") == 2:
            raise ConnectionResetError
        return await real(method, *arguments, **options)

    monkeypatch.setattr(system._store, "_call_s3", broken)
    with pytest.raises(Unavailable), system.write("/a.bin") as stream:
        stream.write(bytes(len(data)))
    with system.open("/a.bin") as stream:
        assert stream.read() == data


def test_a_file_that_is_in_the_way_stays_even_if_it_came_at_the_last_moment(bucket, monkeypatch):
    bucket.put("out.csv", "theirs")
    with pytest.raises(Misconfigured, match="exists already"):
        run(files.write(bucket.url("out.csv"), if_exists="error"), instance(), rows(1))
    monkeypatch.setattr(objects.ObjectFiles, "exists", lambda self, path: False)
    with pytest.raises(Misconfigured, match="exists already"):
        run(files.write(bucket.url("out.csv"), if_exists="error"), instance(), rows(1))
    assert bucket.contents() == {"out.csv": b"theirs"}


def test_records_are_appended_once_and_never_over_another_writers(bucket):
    sink, second = files.write(bucket.url("out.csv"), if_exists="append"), instance("two")
    for context, ids in ((instance(), [1]), (second, [2]), (second, [2, 3])):
        run(sink, context, rows(*ids))
    system = files.locate(bucket.url()).connect()
    system.append("/out.csv", b"4\n")
    assert list(files.read(bucket.url("out.csv"))) == rows(1, 2, 3, 4)
    for path in ("/out.csv", "/new.csv"):
        with pytest.raises(Unavailable, match="changed"), system.lock(path), system.write(path):
            bucket.put(path[1:], "theirs")
    assert set(bucket.contents().values()) == {b"theirs"}


@pytest.mark.parametrize("has_appended", [False, True])
@pytest.mark.parametrize("has_arrived", [False, True])
def test_an_append_without_a_reply_is_told_from_the_same_rows_of_another(
    bucket, monkeypatch, has_appended, has_arrived
):
    sink, own = files.write(bucket.url("out.csv"), if_exists="append"), instance()
    upload = objects.ObjectFiles._replace_unless_changed
    if has_appended:
        run(sink, own, [])

    def fail(*arguments):
        if has_arrived:
            upload(*arguments)
        raise Unavailable("No reply came.")

    with monkeypatch.context() as broken, pytest.raises(Unavailable):
        broken.setattr(objects.ObjectFiles, "_replace_unless_changed", fail)
        run(sink, own, rows(5))
    run(sink, instance("twin"), rows(5))
    run(sink, own, rows(5))
    assert list(files.read(bucket.url("out.csv"))) == rows(5, 5)


def test_files_are_listed_moved_and_deleted(bucket, folder):
    for key in ("in/", "in/b.csv", "in/a.csv", "in/.hidden", "in/sub/c.csv", "done/a.csv", "inbox.csv"):
        bucket.put(key, "" if key == "in/" else key)
    assert [[each.name for each in files.list(bucket.url(key))] for key in ("in", "in/", "", "empty")] == [
        *(["a.csv", "b.csv"], ["a.csv", "b.csv"], ["inbox.csv"], [])
    ]
    with pytest.raises(FileExistsError):
        files.move(bucket.url("in/a.csv"), bucket.url("done"))
    for _ in range(2):
        files.move(bucket.url("in/a.csv"), bucket.url("done/"), if_exists="rename")
    files.move(bucket.url("in/b.csv"), f"{folder}/")
    files.move(folder / "b.csv", bucket.url("back/"))
    assert files.delete(bucket.url("in/**/*.csv")) == 1
    assert list(bucket.contents()) == [
        "back/b.csv",
        "done/a-2.csv",
        "done/a.csv",
        "in/",
        "in/.hidden",
        "inbox.csv",
    ]


def test_a_move_that_was_cut_short_is_finished_and_one_that_meets_a_new_upload_keeps_it(bucket):
    bucket.put("a.csv", "same"), bucket.put("done/a.csv", "same"), bucket.put("b.csv", "first")
    files.move(bucket.url("a.csv"), bucket.url("done/"))
    system = files.locate(bucket.url()).connect()
    copy = system._store.cp_file
    system._store.cp_file = lambda *paths: (copy(*paths), bucket.put("b.csv", "again"))
    system.move("/b.csv", "/done/b.csv")
    assert bucket.contents() == {"b.csv": b"again", "done/a.csv": b"same", "done/b.csv": b"first"}


def test_a_watched_folder_loads_each_file_once_and_archives_it(bucket):
    job, seen = Job("inbox"), []
    job.step(seen.append, name="keep")
    job.watch(bucket.url("in"), archive=bucket.url("in/done"), settle=0)
    bucket.put("in/a.csv", "id\n1\n")
    trigger = trigger_of(job, Clock())
    wait_until(lambda: step(trigger) or "in/done/a.csv" in bucket.contents())
    bucket.put("in/a.csv", "id\n2\n")
    wait_until(lambda: step(trigger) or list(bucket.contents()) == ["in/done/a-2.csv", "in/done/a.csv"])
    assert seen == rows(1, 2)


def test_a_missing_file_is_not_a_missing_bucket(bucket):
    with pytest.raises(InputError, match=r"There is no file s3://.*/typo\.csv"):
        list(files.read(bucket.url("typo.csv")))
    for attempt in (
        lambda: list(files.read("s3://no-such-bucket/a.csv")),
        lambda: files.list("s3://no-such-bucket"),
        lambda: files.list("s3://no-such-bucket/*.csv"),
        lambda: files.write("s3://no-such-bucket/a.csv").open(instance()),
    ):
        with pytest.raises(Misconfigured, match="no such bucket"):
            attempt()


@pytest.mark.parametrize(
    ("status", "error"), [(403, Misconfigured), (400, Misconfigured), (503, Unavailable), (500, Unavailable)]
)
def test_a_refusal_is_no_outage_and_neither_is_a_missing_file(web, status, error):
    server = web(lambda request: (status, b""))
    options = {"endpoint_url": server.url, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
    with pytest.raises(error):
        list(files.read("s3://any/a.csv", storage_options=options))


def test_a_store_that_cannot_be_reached_is_an_outage_and_one_that_is_not_trusted_is_none(web, certificates):
    once = {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    for endpoint, error in (
        (f"http://127.0.0.1:{free_port()}", Unavailable),
        (web(lambda request: {}, tls=certificates).url, Misconfigured),
    ):
        with pytest.raises(error):
            files.list("s3://any/in", storage_options={"endpoint_url": endpoint, **once})


def test_missing_credentials_are_no_outage(bucket, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(Misconfigured, match="credentials"):
        files.list(bucket.url())


def test_credentials_are_shown_and_stored_nowhere(bucket, monkeypatch):
    bucket.put("a.csv", "id\n1\n")
    options = {"key": "s3cret-id", "secret": "s3cret-key", "endpoint_url": bucket.endpoint}
    options["client_kwargs"] = {"aws_session_token": "s3cret-token"}
    (file,) = files.list(bucket.url(), storage_options=options)
    stored = pickle.dumps(file)
    assert "s3cret" not in f"{file!r} {file} {stored} {files.read(file)} {scrub(str(options))}"
    assert SECRET not in scrub(SECRET) and pickle.loads(stored) == file
    monkeypatch.setattr(servers, "_with_secrets", {})
    assert pickle.loads(stored).server.storage_options["endpoint_url"] == bucket.endpoint
    url = "s3://id:" + "s3cret/x" + "@bucket/a.csv"
    with pytest.raises(UsageError, match="storage_options") as refusal:
        files.locate(url)
    assert "s3cret" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(("scheme", "package"), [("s3", "s3fs"), ("gs", "gcsfs"), ("az", "adlfs")])
def test_a_store_whose_package_is_missing_says_how_to_install_it(monkeypatch, scheme, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=f"{package}.*pip install"):
        files.list(f"{scheme}://bucket/in")
