import csv
import fcntl
import os
import threading
from pathlib import Path

from hinny.testing.salesforce import Server
from hinny.testing.salesforce.rest import Rest
from tests.triggers.serving import hinny, results, serving, statuses

JOB = Path(__file__).parents[2] / "examples" / "contacts_to_csv" / "job.py"


def test_every_change_reaches_the_file_once_though_serve_is_killed_twice(tmp_path, monkeypatch):
    on_second_page, go_on, query = threading.Event(), threading.Event(), Rest.query

    def held_query(self, request, base, kind, locator):
        if locator:
            on_second_page.set()
            go_on.wait(60)
        return query(self, request, base, kind, locator)

    monkeypatch.setattr(Rest, "query", held_query)
    file = tmp_path / "out" / "contacts.csv"
    file.parent.mkdir()

    def rows():
        return list(csv.DictReader(file.read_text("utf-8-sig").splitlines())) if file.exists() else []

    with Server(page_size=200) as org:
        ids = org.insert(
            "Contact", ({"LastName": f"Zoë {n}", "Email": f"c{n}@example.test"} for n in range(900))
        )
        settings = {"CONTACTS_FILE": str(file), "CONTACTS_EVERY": "0.5s", "CONTACTS_START_DELAY": "0.2s"}
        settings |= org.environment

        with serving(tmp_path, JOB, **settings) as server:
            server.until(on_second_page.is_set)
        go_on.set()
        assert statuses() == ["interrupted"] and results()[0].loaded_records < 900

        # Adding to a file takes its folder's lock, so this holds the job back just before it does.
        folder = os.open(file.parent, os.O_RDONLY)
        fcntl.flock(folder, fcntl.LOCK_EX)
        with serving(tmp_path, JOB, **settings) as server:
            server.until(lambda: [(it.status, it.loaded_records) for it in results()] == [("running", 900)])
            server.until("skipped")
        os.close(folder)
        assert statuses() == ["interrupted"] and not rows()

        org.update("Contact", [{"Id": ids[3], "Email": "new@example.test"}])
        [added] = org.insert("Contact", [{"FirstName": "Late", "LastName": "Comer"}])
        with serving(tmp_path, JOB, **settings) as server:
            server.until(lambda: server.log.count("nothing new") >= 2)
            server.stop()

    written = rows()
    assert sorted(row["id"] for row in written[:900]) == sorted(ids)
    assert {row["id"]: (row["name"], row["email"]) for row in written[900:]} == {
        ids[3]: ("Zoë 3", "new@example.test"),
        added: ("Late Comer", ""),
    }
    assert len(written) == 902
    assert [each.loaded_records for each in results() if each.loaded_records] == [900, 2]
    assert hinny("watermark", "contacts_to_csv").stdout[:10] == written[-1]["changed_at"][:10]
