import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

from tests.crashes.place import ROOT, Place


class Copy(Place):
    """An example in a folder of its own, with its data prepared."""

    def __init__(self, example, folder):
        super().__init__(folder, "")
        shutil.copytree(ROOT / "examples" / example, folder, dirs_exist_ok=True)
        if (folder / "prepare.py").exists():
            subprocess.run([sys.executable, "prepare.py"], cwd=folder, check=True)

    def sql(self, database, statement):
        with closing(sqlite3.connect(self.folder / database)) as connection, connection:
            return connection.execute(statement).fetchall()

    def edit(self, name, old, new):
        content = (self.folder / name).read_bytes()
        assert old.encode() in content
        (self.folder / name).write_bytes(content.replace(old.encode(), new.encode()))
