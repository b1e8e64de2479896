"""The README's job, into a table with no key, so that a row which is written twice shows."""

import re
import shlex

from tests.crashes.place import KILLED, Place

SCHEMA = "CREATE TABLE tx (id INTEGER, amount INTEGER)"
#: Dies at the id in the file `die at`, once the rows before it are written.
CHECK = """
@job.step
def check(row):
    if exists("die at") and str(row["id"]) == open("die at").read():
        os.remove("die at")
        time.sleep(0.4)
        die()
    return {"id": int(row["id"]), "amount": int(row["amount"])}
"""
READ = 'job.input(lambda path="tx.csv": files.read(path))'
INSERT = 'job.aggregator(sql.insert("sqlite:///target.db", "tx"), size=100)'


class Ledger(Place):
    def __init__(self, folder, read=READ, write=INSERT, options="", schema=SCHEMA, rows=1000):
        job = f'job = Job("ledger", max_concurrency=1, {options})'
        super().__init__(folder, "\n".join([job, read, CHECK, write]), schema)
        self.write("tx.csv", range(1, rows + 1))

    def write(self, name, ids, amount=lambda n: n):
        (self.folder / name).write_text("id,amount\n" + "".join(f"{n},{amount(n)}\n" for n in ids))

    def kill(self, *arguments, at=650):
        (self.folder / "die at").write_text(str(at))
        assert self.run(*arguments) == KILLED, self.output
        assert self.ids()

    def ids(self):
        return [n for (n,) in self.rows("SELECT id FROM tx ORDER BY id")]

    def advice(self, verb):
        """The arguments of the command with that verb which the last message named."""
        return shlex.split(re.search(rf"`hinny ({verb} [^`]*)`", " ".join(self.output.split()))[1])


def up_to(last):
    return list(range(1, last + 1))
