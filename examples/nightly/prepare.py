"""prepare.py [ROWS]: writes transactions.csv, with some bad rows, and an empty warehouse.db."""

import random
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

TABLE = "CREATE TABLE tx (id TEXT PRIMARY KEY, cif TEXT, kind TEXT, cents INTEGER, day DATE, memo TEXT)"


def line(number: int, chance: random.Random) -> str:
    cells = [
        f"T{number - (number % 2500 == 0):09}",  # Now and then, the id of the row before.
        f"C{chance.randrange(50_000):06}",
        chance.choice(["TRANSFER", "ATM", "QR"]),
        "n/a" if number % 100 == 47 else f"{chance.randrange(100, 5_000_000) / 100:.2f}",
        f"2026-12-30T{chance.randrange(24):02}:{chance.randrange(60):02}:00",
        f"invoice {chance.randrange(10**6)}",
    ]
    return ",".join(cells[:4] if number % 4000 == 1234 else cells) + "\n"


def prepare(folder: Path, rows: int) -> None:
    chance = random.Random(1)
    with open(folder / "transactions.csv", "w") as file:
        file.write("tx_id,cif,kind,amount,booked_at,memo\n")
        file.writelines(line(number, chance) for number in range(1, rows + 1))
    with closing(sqlite3.connect(folder / "warehouse.db")) as warehouse:
        warehouse.executescript(f"DROP TABLE IF EXISTS tx; DROP TABLE IF EXISTS dead_letters; {TABLE}")


if __name__ == "__main__":
    prepare(Path(), int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
