"""Plants hidden values and secrets, sends them through random jobs, and looks for them in every output."""

import csv
import json
import os
import random
import re
import shutil
import string
import subprocess
from pathlib import Path

import pytest

from tests.cli.command import HINNY
from tests.hiding import outputs

TROUBLES = ["step", "accept", "skip", "stop", "outage", "group", "group outage", "entries", "stream"]
TROUBLES += ["stream entries", "closing", "input", "on_start", "on_complete"]
CHANGES = ["rename", "int", "float", "decimal", "upper", "nest", "join", "key", "fetch"]
ROWS = 7


class Planter(random.Random):
    """Makes values that turn up nowhere by chance, each with a pattern that finds it in any spelling."""

    def __init__(self, seed):
        super().__init__(seed)
        self.patterns = []

    def some(self, alphabet, count):
        return "".join(self.choices(alphabet, k=count))

    def card(self):
        digits = "4" + self.some("123456789", 15)
        self.patterns += ["[ ,.-]?".join(half) for half in (digits[:8], digits[8:])]
        return self.choice(["", " ", "-"]).join(re.findall("....", digits))

    def pin(self):
        self.patterns.append(
            rf"(?<![\w.])0?{(start := self.randrange(70, 100))},?{(end := self.some('123', 3))}\b"
        )
        return f"{self.choice(['', '0'])}{start}{end}"

    def word(self, length):
        self.patterns.append(rf"\b{(word := 'qz' + self.some(string.ascii_lowercase, length - 2))}\b")
        return word

    def secret(self):
        self.patterns.append(text := "zq7" + self.some(string.ascii_letters + string.digits, 12))
        return text

    def row(self, number):
        holder = f"{self.word(5).title()} O'{self.word(8).title()}é"
        self.patterns[-1] = self.patterns[-1].removesuffix(r"\b")
        card = self.card()
        return [f"r{number}", card, self.word(4), self.pin(), holder, f"paid by {card}"]

    def leaks(self, places):
        pattern = re.compile("|".join(self.patterns), re.I)
        found = {name: pattern.search(text) for name, text in places.items()}
        return {name: it.string[max(0, it.start() - 80) : it.end()] for name, it in found.items() if it}


def write_job(plant, trouble, monkeypatch):
    """Returns the params."""
    rows = [plant.row(number) for number in range(ROWS + 3)]
    ids = [row[0] for row in rows]
    rows[ROWS].append("one cell too many")
    rows[ROWS + 1][3] += "x"
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([["id", "card", "cvv", "pin", "holder", "memo"], *rows])
    nested, header, variable, suffixed, account_key = secrets = [plant.secret() for _ in range(5)]
    recipe = {
        "trouble": trouble,
        "changes": plant.choices(CHANGES, k=plant.randrange(1, 5)),
        "quoting": plant.choice(["repr", "json", "words", "cut", "thousands"]),
        "audit": plant.random() < 0.5,
        "bad": plant.sample(ids[:ROWS], 2),
        "ibans": {each: f"DE{plant.card()}" for each in ids},
        "late_cards": {each: plant.card() for each in ids},
        "secrets": secrets,
        "login": {"db": [{"user": "ann", "password": nested}]},
        "headers": {"Authorization": f"Bearer {header}"},
    }
    Path("recipe.json").write_text(json.dumps(recipe))
    shutil.copy(Path(__file__).with_name("random_job.py"), "job.py")
    monkeypatch.setenv("PARTNER_API_TOKEN", variable)
    storage = f"AccountName=acme;AccountKey={account_key};EndpointSuffix=core.test"
    return [f"-ptax_id={plant.card()}", f"-ppassword_prod={suffixed}", f"-pstorage={storage}"]


def command(*arguments):
    done = subprocess.run([*HINNY, *arguments], capture_output=True, text=True)
    assert done.returncode in (0, 1, 3, 4) and "did not expect" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def mend(plant):
    """Gives every failed record a new card, and the rows that could not be parsed all their cells."""
    with open("failures.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        new = dict(zip(("id", "card", "cvv", "pin", "holder", "memo"), plant.row(0), strict=True))
        row |= new if row["_raw"] else {"card": new["card"]}
    with open("mended.csv", "w", newline="") as file:
        (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
        writer.writerows(rows)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HINNY_TEST_SEEDS", len(TROUBLES)))))
def test_no_output_holds_a_hidden_value_or_a_secret(seed, smtp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MAIL", smtp.url)
    plant, trouble = Planter(seed), TROUBLES[seed % len(TROUBLES)]
    params = write_job(plant, trouble, monkeypatch)

    def options():
        choices = (["--json"], ["--log-format", "json"], ["--processes", "2"])
        return [word for each in choices if plant.random() < 0.4 for word in each]

    records = () if trouble == "input" else range(1, ROWS + 3)
    places = {"run": command("run", "job.py", *params, *options()), **outputs.everything(records)}
    assert not plant.leaks(places | outputs.of_mail(smtp))
    # The planted values did get as far as a message, and what is not hidden still shows.
    assert re.search(r"refused .*\*\*\*.* with \*\*\* \*\*\*", places["run"] + places["records last --json"])
    assert all(f'"id": "r{number}"' in places["records last --json"] for number in records[: ROWS - 1])
    if records:
        mend(plant)
        places = {"retry": command("retry", "last", "--with", "mended.csv", *params[1:], *options())}
        places |= outputs.everything(records)
        assert not plant.leaks(places | outputs.of_mail(smtp))
