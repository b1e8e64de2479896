"""Runs the real command."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

HINNY = [sys.executable, "-m", "hinny"]

HEAD = """\
import os, time
from decimal import Decimal
from pathlib import Path
from hinny import *
from hinny.connectors import files
"""

LEDGER = """
job = Job("ledger", {options})

@job.input
def rows(path: str = "tx.csv"):
    return files.read(path)

@job.step
def validate(tx):
    return {{**tx, "amount": Decimal(tx["amount"])}}

@job.step
def post(tx):
    with open("posted", "a") as file:
        file.write(tx["id"] + "\\n")
"""

#: Records wait at a gate until the file `open` exists.
GATED = """
job = Job("gated", block_size=1, max_concurrency=1)

@job.input
def numbers():
    return range(1, 6)

@job.step
def work(number):
    Path(f"began-{number}").touch()
    while number >= 2 and not os.path.exists("open"):
        time.sleep(0.01)
    with open("posted", "a") as file:
        file.write(f"{number}\\n")
"""


def hinny(*arguments, exits=0, **options):
    done = subprocess.run([*HINNY, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == exits, done.stdout + done.stderr
    assert "did not expect" not in done.stderr
    return done


def lines(*arguments, **options):
    return [json.loads(line) for line in hinny(*arguments, "--json", **options).stdout.splitlines()]


def one(*arguments, **options):
    [only] = lines(*arguments, **options)
    if "loaded_records" in only:
        assert only["loaded_records"] == sum(counts(only))
    return only


def counts(result):
    return result["successful_records"], result["failed_records"], result["pending_records"]


def write_job(source, name="job.py"):
    Path(name).write_text(HEAD + textwrap.dedent(source))


def write_ledger(amounts, options="max_failed_records=-1"):
    write_job(LEDGER.format(options=options))
    Path("tx.csv").write_text("id,amount\n" + "".join(f"{n},{a}\n" for n, a in enumerate(amounts, 1)))


def posted():
    return sorted(map(int, Path("posted").read_text().split())) if Path("posted").exists() else []
