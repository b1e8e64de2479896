"""Gathers everything that hinny shows of the newest instance."""

import html
import io
import zipfile
from pathlib import Path

import urllib3
from click.testing import CliRunner

from hinny import console
from hinny.cli import _hinny
from hinny.operations.export import FORMATS


def printed(*arguments):
    """In this process, which is quick, and knows no more of the secrets than a new one would."""
    done = CliRunner().invoke(_hinny, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def text_of(data):
    if not data.startswith(b"PK"):
        return data.decode()
    with zipfile.ZipFile(io.BytesIO(data)) as workbook:
        return "".join(workbook.read(name).decode() for name in workbook.namelist() if "sheet" in name)


def of_commands(records):
    commands = ["list", "show last", "records last", "failures last"]
    commands += [f"show last --record {number}" for number in records]
    found = {each + form: printed(*(each + form).split()) for each in commands for form in ("", " --json")}
    for command, path in ((c, Path(f"{c}.{format}")) for c in ("records", "failures") for format in FORMATS):
        printed(command, "last", "--output", path)
        found[path.name] = text_of(path.read_bytes())
    printed("show", "last", "--html", "page.html")
    return found | {"the mailed page": html.unescape(Path("page.html").read_text())}


def of_console(records):
    twins = ["instances", "instances/1", "instances/1/records"]
    twins += [f"instances/1/records/{number}" for number in records]
    paths = ["", "api/jobs", "metrics", *twins, *(f"api/{each}" for each in twins)]
    paths += [f"instances/1/failures.{format}" for format in ("csv", "jsonl", "xlsx")]
    with console.start(0) as address:
        root, _, token = address.partition("?token=")
        headers = {"Authorization": f"Bearer {token}"}
        answers = {path: urllib3.request("GET", root + path, headers=headers) for path in paths}
    assert {each.status for each in answers.values()} == {200}
    return {f"/{path}": html.unescape(text_of(each.data)) for path, each in answers.items()}


def of_mail(smtp):
    parts = [part.get_payload(decode=True) or b"" for message in smtp.messages for part in message.walk()]
    return {"the mailed report": b"\n".join(parts).decode()}


def everything(records):
    """`records` are the numbers of those whose own pages are wanted."""
    return of_commands(records) | of_console(records)
