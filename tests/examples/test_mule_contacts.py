import csv
import logging
import os
import shutil
from pathlib import Path

import pytest

from hinny import mule, watermarks
from hinny.engine import JobState
from hinny.store.homes import open_home

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "mule3_contacts"
#: A folder with sf-to-csv-sync.xml, the example on MuleSoft's page "Batch Streaming and Job Execution".
PUBLISHED = Path(os.environ.get("HINNY_TEST_MULE3_EXAMPLE", ROOT.parent / "shared" / "mule3-example"))


def add(server, day, *names, **more):
    moment = f"2026-01-{day:02}T08:00:00.000Z"
    stamps = {"CreatedDate": moment, "LastModifiedDate": moment}
    server.insert(
        "Contact", [{"LastName": name, "Email": f"{name}@Mail.example", **stamps, **more} for name in names]
    )


def names_in(file):
    with open(file, newline="") as stream:
        return [row["name"] for row in csv.DictReader(stream)]


def test_each_poll_exports_what_has_changed_and_ties_are_neither_lost_nor_repeated(
    tmp_path, salesforce_server, caplog
):
    server = salesforce_server
    login = {
        "url": server.soap_url,
        "username": server.username,
        "password": server.password,
        "token": server.security_token,
    }
    properties = {
        **{f"org.{name}": value for name, value in login.items()},
        "export.folder": str(tmp_path / "out"),
    }
    application = mule.load(EXAMPLE, properties=properties)
    caplog.set_level(logging.INFO, "hinny")
    add(server, 1, "one", FirstName="First, really")
    add(server, 2, "two")
    add(server, 2, "silent", Email=None)

    [first] = application.run_flow()
    file = tmp_path / "out" / f"{first.instance_id}.csv"
    assert file.read_text().splitlines()[1].endswith(',"First, really one",one@mail.example,2026-01-01')
    assert names_in(file) == ["First, really one", "two"]
    assert "Exported 2 of 3 changed contacts." in caplog.text
    with open_home() as home, JobState(home.location, "changed-contacts") as state:
        assert watermarks.read(state) == "2026-01-02T08:00:00.000Z"

    add(server, 2, "late")
    [second] = application.run_flow()
    assert names_in(tmp_path / "out" / f"{second.instance_id}.csv") == ["late"]
    [third] = application.run_flow()
    assert (third.instance_id, third.total_records, len(os.listdir(tmp_path / "out"))) == ("", 0, 2)


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="MuleSoft's example is not part of this project")
def test_the_published_example_runs_unedited(tmp_path, salesforce_server, caplog):
    server, folder = salesforce_server, tmp_path / "app"
    folder.mkdir()
    shutil.copy(PUBLISHED / "sf-to-csv-sync.xml", folder)
    shutil.copy(EXAMPLE / "mappings" / "mailing-list.grf", folder / "list<contact>_to_csv.grf")
    login = {
        "url": server.soap_url,
        "username": server.username,
        "password": server.password,
        "securityToken": server.security_token,
    }
    (folder / "mule-app.properties").write_text(
        "".join(f"sfdc.{name}={value}\n" for name, value in login.items())
    )
    application = mule.load(folder, path_map={"/Users/example/Desktop": str(tmp_path)})
    assert application.problems == []
    add(server, 1, "one", "two")
    application.run_flow()
    assert names_in(tmp_path / "contacts.csv") == ["one", "two"]
    assert "Total Records Loaded: 2, Failed Records: 0, Processing time: " in caplog.text
    add(server, 3, "three")
    application.run_flow("sf-to-csv-sync")
    assert names_in(tmp_path / "contacts.csv") == ["three"]
