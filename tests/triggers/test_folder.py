import os
from pathlib import Path

import pytest

from hinny import Job, Misconfigured, Unavailable, engine
from hinny.connectors import files
from hinny.engine import Request, Settings
from hinny.model.errors import InputError
from hinny.store.homes import open_home
from hinny.triggers import FolderTrigger, Watch, folder
from tests.triggers.serving import Clock, problems, results, state, statuses, step, trigger_of


@pytest.fixture(autouse=True)
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()


def put(path, *numbers):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{each}\n" for each in ("n", *numbers)))


def held(path):
    return sorted(str(each.relative_to(path)) for each in Path(path).rglob("*") if each.is_file())


def watching(url="in", **options):
    job, seen = Job("files"), []
    job.step(lambda row: seen.append(int(row["n"])), name="parse")
    job.watch(url, **{"archive": "done", "errors": "bad", **options})
    return job, seen


def settle(trigger, polls=4):
    for _ in range(polls):
        step(trigger, 60)


def test_half_a_file_loads_nothing_and_the_whole_of_it_loads_once():
    job, seen = watching()
    trigger = trigger_of(job, Clock())
    put("in/tx.csv", 1, 2)
    step(trigger), step(trigger, 9)
    put("in/tx.csv", 1, 2, 3, 4)
    step(trigger, 9), step(trigger, 9)
    assert not results()
    settle(trigger)
    assert seen == [1, 2, 3, 4] and (held("in"), held("done")) == ([], ["tx.csv"])
    step(trigger, 3600)
    assert state("files") == {}


@pytest.mark.parametrize("marker", ["tx.csv.done", "tx.done"])
def test_a_marker_can_be_required_and_goes_with_its_file(marker):
    job, seen = watching(done=".done")
    trigger = trigger_of(job, Clock())
    put("in/tx.csv", 1)
    settle(trigger)
    assert not seen
    Path("in", marker).touch()
    settle(trigger)
    assert seen == [1] and held("in") == []


def test_an_old_marker_does_not_vouch_for_a_new_file():
    job, seen = watching(done=".done", archive=None)
    trigger = trigger_of(job, Clock())
    put("in/tx.csv", 1), Path("in/tx.done").touch()
    settle(trigger)
    put("in/tx.csv", 2, 3)
    settle(trigger)
    assert seen == [1]
    os.utime("in/tx.done", (5, 5))
    settle(trigger)
    assert seen == [1, 2, 3]


def test_files_that_are_hidden_or_being_uploaded_are_passed_over():
    for name in ("a.csv.part", "b.csv.filepart", ".c.csv", "~$d.xlsx", "inner/e.csv"):
        put(f"in/{name}", 1)
    settle(trigger_of(watching()[0], Clock()))
    assert not results() and len(held("in")) == 5


def test_each_file_goes_where_its_instance_says_and_holds_up_no_other():
    job, seen = watching()
    put("in/a.csv", "one"), put("in/b.pdf", 2), put("in/c[1].csv", 3), put("in/c1.csv", 4)
    Path("in/d.json").write_text('[{"n": 5}, {"n"')
    settle(trigger_of(job, Clock()))
    assert sorted(seen) == [3, 4]
    assert (held("bad"), held("done")) == (["a.csv", "b.pdf", "d.json"], ["c1.csv", "c[1].csv"])


def test_a_file_that_is_put_back_loads_again_and_no_archived_file_is_overwritten():
    job, seen = watching()
    trigger = trigger_of(job, Clock())
    put("in/tx.csv", 1)
    settle(trigger)
    os.rename("done/tx.csv", "in/tx.csv")
    settle(trigger)
    put("in/tx.csv", 2)
    settle(trigger)
    assert seen == [1, 1, 2] and held("done") == ["tx-2.csv", "tx.csv"]


def test_a_file_that_stays_is_loaded_once_across_restarts_and_forgotten_when_it_goes():
    job, seen = watching(archive=None)
    put("in/tx.csv", 1)
    settle(trigger_of(job, Clock()))
    settle(trigger := trigger_of(job, Clock()))
    assert seen == [1]
    os.remove("in/tx.csv")
    step(trigger)
    assert state("files") == {}


def test_an_archive_inside_the_watched_tree_is_not_watched_and_keeps_the_inner_folders():
    job, seen = watching("in/**/*.csv", archive="in/done")
    put("in/a.csv", 1), put("in/east/a.csv", 2)
    settle(trigger_of(job, Clock()), 8)
    assert sorted(seen) == [1, 2] and held("in") == ["done/a.csv", "done/east/a.csv"]


def test_the_input_gets_the_file_beside_its_other_params():
    job, seen = watching(params={"factor": 10})
    job.input(lambda factor, source: ({"n": int(row["n"]) * factor} for row in files.read(source)))
    put("in/tx.csv", 1, 2)
    settle(trigger_of(job, Clock()))
    assert seen == [10, 20] and results()[0].params["source"].endswith("/in/tx.csv")


def test_a_file_waits_for_an_interrupted_instance_and_is_not_loaded_again():
    job, _ = watching()
    broken = [True]

    @job.step
    def store(row):
        if broken:
            raise Misconfigured("There is no table.")

    put("in/tx.csv", 1)
    settle(trigger := trigger_of(job, Clock()))
    assert statuses() == ["interrupted"] and held("in") == ["tx.csv"]
    broken.clear()
    with open_home() as home:
        engine.resume(job.plan(), next(home.instances()), Settings())
    settle(trigger)
    assert statuses() == ["completed"] and held("done") == ["tx.csv"]


def test_an_outage_while_loading_is_not_held_against_the_file():
    job, seen = watching()
    outages = [Unavailable("The connection was lost.")]

    @job.input
    def rows(path):
        yield from files.read(path)
        if outages:
            raise outages.pop()

    put("in/tx.csv", 1)
    settle(trigger := trigger_of(job, Clock()), 2)
    [(kind, words)] = problems("files")
    assert kind == "file" and "tx.csv is stuck" in words and "connection was lost" in words
    settle(trigger)
    assert seen == [1] and held("done") == ["tx.csv"] and problems("files") == []


def test_a_file_stays_if_the_job_would_overwrite_its_last_output(caplog):
    job, _ = watching()
    job.aggregator(files.write("out.csv"))
    put("in/tx.csv", 1)
    settle(trigger_of(job, Clock()))
    assert held("in") == ["tx.csv"] and "if_exists" in caplog.text and not results()


def test_a_missing_folder_is_an_error_that_forgets_nothing():
    job, seen = watching(archive=None)
    put("in/tx.csv", 1)
    settle(trigger := trigger_of(job, Clock()))
    os.rename("in", "away")
    with pytest.raises(InputError, match="There is no folder"):
        step(trigger)
    os.rename("away", "in")
    settle(trigger)
    assert seen == [1]


@pytest.mark.parametrize(
    "change", ["none", "touched", "new content", "new content of the same size and time"]
)
def test_a_connection_that_drops_before_archiving_repeats_and_loses_nothing(
    change, own_sftp_server, tmp_path, monkeypatch, caplog
):
    server, move = own_sftp_server, folder.relocate
    job, seen = watching(server.url(tmp_path / "in"), archive=server.url(tmp_path / "done"), errors=None)

    def move_once_the_server_is_gone(*arguments, **options):
        server.stop()
        return move(*arguments, **options)

    put("in/tx.csv", 1)
    os.utime("in/tx.csv", (1000, 1000))
    with monkeypatch.context() as patch:
        patch.setattr(folder, "relocate", move_once_the_server_is_gone)
        settle(trigger_of(job, Clock()), 3)
    assert seen == [1] and held("in") == ["tx.csv"] and "is tried again" in caplog.text
    if change != "none":
        put("in/tx.csv", 1 if change == "touched" else 2)
    if "same size" in change:
        os.utime("in/tx.csv", (1000, 1000))
    server.start()
    settle(trigger := trigger_of(job, Clock()), 6)
    trigger.close()
    assert seen == ([1, 2] if "new" in change else [1])
    assert (held("in"), held("done")) == ([], ["tx.csv"])


def flow_trigger(flow, **options):
    trigger = FolderTrigger(
        "app/flow", Watch(url="in", archive="done", errors="bad"), flow, Settings(), **options
    )
    trigger.clock = Clock()
    return trigger


def test_a_crash_between_the_instances_of_one_file_loads_each_once_and_the_worst_decides():
    good, bad, crashes = Job("good"), Job("bad"), [KeyboardInterrupt]
    bad.step(lambda row: 1 / 0)

    def flow(firing):
        firing.submit(good.plan(), Request(records=files.read(firing.data)))
        if crashes:
            raise crashes.pop()
        firing.submit(bad.plan(), Request(records=files.read(firing.data)))

    put("in/tx.csv", 1)
    with pytest.raises(KeyboardInterrupt):
        settle(first := flow_trigger(flow))
    first.underway.wait()
    settle(second := flow_trigger(flow))
    step(second, 3600)
    assert statuses() == ["completed", "failed"] and held("bad") == ["tx.csv"]
    assert state("good") == state("bad") == state("app/flow") == {}


def test_a_flow_may_choose_its_files_and_what_becomes_of_them():
    put("in/a.csv", 1), put("in/b.csv", 0), put("in/c.txt", 1)
    disposed = []
    trigger = flow_trigger(
        lambda firing: [1 / int(row["n"]) for row in files.read(firing.data)],
        accept=lambda file: file.name.endswith(".csv"),
        dispose=lambda file, went_well: disposed.append((file.name, went_well)),
    )
    settle(trigger, 6)
    assert disposed == [("a.csv", True), ("b.csv", False)]
    assert problems("app/flow") == [("failed", "The file b.csv failed. ZeroDivisionError: division by zero")]
