"""killer.py N before|after ARGUMENTS: the hinny command, killed with SIGKILL at the store's Nth commit."""

import itertools
import os
import signal
import sys

from hinny.cli import main
from hinny.store.sqlite.database import Database


def die_at(fatal, when):
    numbers = itertools.count(1)

    def dying_at(commit):
        def commit_or_die(*arguments, **options):
            is_fatal = next(numbers) == int(fatal)
            if is_fatal and when == "before":
                os.kill(os.getpid(), signal.SIGKILL)
            result = commit(*arguments, **options)
            if is_fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return commit_or_die

    commits = [(Database, "commit")]
    if "://" in os.environ["HINNY_HOME"]:
        from hinny.store.postgresql.home import DatabaseHome, TableLog

        commits = [(DatabaseHome, "create"), (DatabaseHome, "execute"), (TableLog, "write")]
    for owner, name in commits:
        setattr(owner, name, dying_at(getattr(owner, name)))


if __name__ == "__main__":
    die_at(sys.argv.pop(1), sys.argv.pop(1))
    main()
