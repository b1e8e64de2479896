"""Every row of the deciding function, from plain facts."""

import re

import pytest

from hinny.engine.lifecycle.admission import Action, Candidate, Input, Mode, Other, decide
from hinny.model.result import StartedBy, Status

READ = {}
LOADED = {"input": Input.LOADED, "loaded": 100}
#: It has had its turn, and the targets have been asked.
READY = LOADED | {"has_turn": True, "has_asked_targets": True}
FILE = READY | {"file": "tx.csv", "from_files": True, "adds": True}
TICK = {"started_by": StartedBy.SCHEDULE}
RESUME = READY | {"mode": Mode.RESUME}

RUNNING, FAILED, STOPPED = ({"status": each} for each in (Status.RUNNING, Status.FAILED, Status.STOPPED))
LOADING = {"status": Status.LOADING, "is_loaded": False}
CLOSED = {"status": Status.COMPLETED, "is_open": False}
NAMED, SAME, POLL = {"is_named": True}, {"same_records": True}, {"polls": True}
ELSEWHERE, OTHER_DAY = {"other_target": "the target a, not b"}, {"other_param": "day=1, not 2"}
WROTE = CLOSED | {"loaded": 100, "added": 90}
FINISHED = CLOSED | {"was_tried": True, "loaded": 100}

#: (the candidate, the other instance or None, the action, words of the message)
ROWS = {
    "nothing is known, so the input is read": (READ, None, Action.READ, ""),
    "an input that cannot be read fails": ({"input": Input.UNREADABLE}, None, Action.FAIL, ""),
    "a loaded one waits its turn": (LOADED, None, Action.TAKE_TURN, ""),
    "then the targets are asked": (LOADED | {"has_turn": True}, None, Action.ASK_TARGETS, ""),
    "and then it starts": (READY, None, Action.START, ""),
    "with nothing open there is nothing to finish": ({"mode": Mode.FINISH}, None, Action.NOTHING, ""),
    # Ids
    "the id has completed": (READ, NAMED | CLOSED, Action.DONE, "Nothing was run"),
    "the id has completed with other params": (READ, NAMED | CLOSED | OTHER_DAY, Action.REFUSE, "day=1"),
    "the id has completed elsewhere": (READ, NAMED | CLOSED | ELSEWHERE, Action.REFUSE, "the target a"),
    "the id was cancelled": (READ, NAMED | CLOSED | {"status": Status.CANCELLED}, Action.REFUSE, "cancelled"),
    "the id's load failed": (READ, NAMED | CLOSED | FAILED | {"is_loaded": False}, Action.DROP, ""),
    "the id was a trial's": (READ, NAMED | CLOSED | {"trial": True}, Action.DROP, ""),
    "the id is running": (READ, NAMED | RUNNING, Action.WAIT, ""),
    "the id is still loading": (
        READ | {"is_repeatable": True, "mode": Mode.SUBMIT},
        NAMED | LOADING,
        Action.WAIT,
        "",
    ),
    "the id is open": (READ, NAMED, Action.READ, ""),
    "the id is open, and is submitted": ({"mode": Mode.SUBMIT}, NAMED, Action.REFUSE, "already has"),
    "the id is open for other records": (LOADED, NAMED | OTHER_DAY, Action.REFUSE, "already has"),
    "a trigger fires again": ({"is_repeatable": True}, NAMED | CLOSED, Action.JOIN, ""),
    "a flow runs again": (LOADED | {"is_repeatable": True, "mode": Mode.SUBMIT}, SAME, Action.JOIN, ""),
    # With an instance open
    "it died while loading": (READ, {"is_loaded": False}, Action.DROP, ""),
    "another day's died while loading": (READ, {"is_loaded": False} | OTHER_DAY, Action.READ, ""),
    "a submit leaves one that died while loading": (
        {"mode": Mode.SUBMIT},
        {"is_loaded": False},
        Action.READ,
        "",
    ),
    "the same records, targets and params": (LOADED, SAME, Action.CONTINUE, ""),
    "the same records, failed": (LOADED, SAME | FAILED, Action.CONTINUE, ""),
    "the same records, another target": (LOADED, SAME | ELSEWHERE, Action.REFUSE, "the target a, not b"),
    "the same records, another param": (LOADED, SAME | OTHER_DAY, Action.REFUSE, "day=1, not 2"),
    "the same records, another target, forced": (
        LOADED | {"force": True},
        SAME | ELSEWHERE,
        Action.CONTINUE,
        "",
    ),
    "other records, interrupted": (LOADED, {}, Action.FINISH, ""),
    "no records, interrupted": ({"input": Input.UNREADABLE}, {}, Action.CONTINUE, "cannot be read"),
    "finished, and the new input is files": (FILE, FINISHED | {"added": 9}, Action.START, ""),
    "finished, and the job adds nothing": (READY, FINISHED, Action.START, ""),
    "finished, and the input may be the old data": (
        LOADED | {"adds": True},
        FINISHED,
        Action.HOLD,
        "100 records",
    ),
    "it could not be finished": (LOADED, {"was_tried": True}, Action.HOLD, "hinny resume old"),
    "other records, failed": (
        FILE,
        FAILED | {"added": 7},
        Action.REFUSE,
        "--with tx.csv`.*7 records a second",
    ),
    "other records, stopped": (LOADED, STOPPED, Action.REFUSE, "hinny resume old"),
    "other records and params": (READY, OTHER_DAY, Action.START, "old has day=1, not 2, and stays"),
    "other records and targets": (READY, ELSEWHERE | FAILED, Action.START, "stays failed"),
    "it was set aside": (READY, STOPPED | {"set_aside": True}, Action.START, "was set aside"),
    "it was started by a trigger": (READY, {"started_by": StartedBy.FOLDER}, Action.START, ""),
    "it is damaged": (LOADED, {"damage": "It is damaged."}, Action.REFUSE, "damaged.*--fresh"),
    "fresh gives it up": ({"fresh": True}, FAILED, Action.CANCEL, ""),
    "fresh leaves another day's": ({"fresh": True}, OTHER_DAY, Action.READ, ""),
    "a trial leaves it alone": (READY | {"trial": True}, SAME, Action.START, ""),
    "a submit leaves it alone": (READY | {"mode": Mode.SUBMIT}, SAME, Action.START, ""),
    "a resume to another target": (RESUME | ELSEWHERE, None, Action.REFUSE, "--force"),
    "a resume with another param": (RESUME | OTHER_DAY, None, Action.REFUSE, "day=1, not 2"),
    "a resume that is forced": (RESUME | ELSEWHERE | {"force": True}, None, Action.START, ""),
    # Polls and ticks
    "a poll is running": (READ, POLL | RUNNING, Action.WAIT, "next poll"),
    "a poll is open, whatever its params": (READ, POLL | OTHER_DAY | FAILED, Action.FINISH, ""),
    "a poll is open for another target": (READ, POLL | ELSEWHERE, Action.REFUSE, "--force"),
    "a poll could not be finished": (READ, POLL | {"was_tried": True}, Action.HOLD, "next poll"),
    "a tick leaves a poll that an operator stopped": (
        TICK,
        POLL | {"stopped_by_operator": True},
        Action.HOLD,
        "",
    ),
    "a tick finishes an interrupted one first": (TICK, OTHER_DAY, Action.FINISH, ""),
    "a tick piles up no more": (TICK, {"was_tried": True}, Action.HOLD, "finished first"),
    "serve finishes an interrupted one": ({"mode": Mode.FINISH}, {}, Action.FINISH, ""),
    "serve leaves a failed one": ({"mode": Mode.FINISH}, FAILED, Action.NOTHING, ""),
    # A file is written once
    "the same content": (
        FILE,
        WROTE | {"same_file": True},
        Action.REFUSE,
        "--fresh.*90 records a second time",
    ),
    "the same rows": (FILE, WROTE | {"shared": 100}, Action.REFUSE, "same content"),
    "the same content, from another home": (FILE, WROTE | {"number": 0}, Action.REFUSE, "target remembers"),
    "the same content, being written": (FILE, RUNNING | {"same_file": True}, Action.WAIT, "same file"),
    "most rows, with failures": (
        FILE,
        WROTE | {"shared": 51, "failed": 1},
        Action.REFUSE,
        "retry old --with",
    ),
    "half the rows that did not fail": (FILE, WROTE | {"shared": 49, "failed": 2}, Action.START, ""),
    "most of the few that did not": (FILE, WROTE | {"shared": 9, "failed": 90}, Action.REFUSE, "retry old"),
    "most rows of an interrupted one": (
        FILE,
        {"loaded": 100, "pending": 40, "shared": 99, "has_begun": True},
        Action.REFUSE,
        "--with",
    ),
    "and of one that wrote nothing": (
        FILE,
        {"loaded": 100, "pending": 100, "shared": 99},
        Action.SET_ASIDE,
        "",
    ),
    "another process has taken up the same records": (LOADED, RUNNING | SAME, Action.JOIN, ""),
    "or has even finished them": (LOADED, CLOSED | SAME, Action.JOIN, ""),
    "a copy of one that is unfinished": (
        FILE | RESUME,
        FAILED | {"same_file": True},
        Action.REFUSE,
        "resume old.*cancel new",
    ),
    "a later one wrote the rest": (
        FILE | RESUME | {"has_begun": True, "is_open": False, "left": 3},
        WROTE | {"is_later": True, "wrote_ours": True},
        Action.REFUSE,
        "3 records.*dismiss new.*--force",
    ),
    "most rows, without failures": (FILE, WROTE | {"shared": 99}, Action.START, ""),
    "all rows and more": (FILE | {"loaded": 120}, WROTE | {"shared": 100}, Action.REFUSE, "20 more.*upsert"),
    "set aside, and resumed": (FILE | RESUME, WROTE | {"same_file": True}, Action.REFUSE, "--force"),
    **{
        f"the same content, but {why}": (FILE | new, WROTE | {"same_file": True} | old, Action.START, "")
        for why, new, old in [
            ("fresh", {"fresh": True}, {}),
            ("the job means it", {"checks_files": False}, {}),
            ("a Mule flow", {"started_by": StartedBy.FLOW}, {}),
            ("nothing was added", {}, {"added": 0}),
            ("its rows are gone", {}, {"rows_remain": False}),
            ("another target", {}, ELSEWHERE),
            ("another param", {}, {"other_param_but_path": "region=eu, not us"}),
        ]
    },
}


@pytest.mark.parametrize(("new", "old", "action", "words"), ROWS.values(), ids=ROWS)
def test_it_decides(new, old, action, words):
    decision = decide(Candidate(id="new", **new), [] if old is None else [Other(id="old", **old)])
    assert decision.action is action and re.search(words, decision.message)


def test_the_oldest_that_fits_decides():
    others = [Other(id="a", **OTHER_DAY), Other(id="b"), Other(id="c", **SAME)]
    assert decide(Candidate(**LOADED), others)[:2] == (Action.FINISH, others[1])


def test_a_copy_that_a_crash_left_is_dropped_before_its_original_goes_on():
    others = [Other(id="a", **SAME), Other(id="b", set_aside=True, **SAME, **STOPPED)]
    assert decide(Candidate(**LOADED), others)[:2] == (Action.DROP, others[1])


@pytest.mark.parametrize(("status", "retries"), [(Status.INTERRUPTED, False), (Status.FAILED, True)])
def test_continuing_tries_failed_records_again_unless_it_was_only_interrupted(status, retries):
    assert decide(Candidate(**LOADED), [Other(id="a", status=status, **SAME)]).retries is retries
