"""killer.py N before|after ARGUMENTS: the hinny command, killed with SIGKILL at the store's Nth commit."""

import itertools
import os
import signal
import sys

from hinny.cli import main
from hinny.store.sqlite.database import Database

_, fatal, when, *sys.argv[1:] = sys.argv
numbers, commit = itertools.count(1), Database.commit


def commit_or_die(self):
    is_fatal = next(numbers) == int(fatal)
    if is_fatal and when == "before":
        os.kill(os.getpid(), signal.SIGKILL)
    commit(self)
    if is_fatal:
        os.kill(os.getpid(), signal.SIGKILL)


Database.commit = commit_or_die
main()
