"""python -m tests.chaos [FAULTS [FIRST_SEED]]: random jobs under injected faults, against PostgreSQL."""

import itertools
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.chaos.proxy import Proxy
from tests.chaos.rounds import Round
from tests.servers.postgres import running_postgres

wanted, first_seed = map(int, [*sys.argv[1:], *("1000", "1")[len(sys.argv) - 1 :]])
faults, started = Counter(), time.monotonic()
with (
    running_postgres() as postgres,
    closing(Proxy(postgres.port)) as proxy,
    tempfile.TemporaryDirectory() as folder,
):
    for rounds, seed in enumerate(itertools.count(first_seed), 1):
        faults += Round(seed, Path(folder), postgres, proxy).run()
        print(f"seed {seed}: same as its clean run; {faults.total()} faults in {rounds} jobs", flush=True)
        if faults.total() >= wanted:
            break
print(
    ", ".join(f"{count} {fault}" for fault, count in faults.most_common()),
    f"in {time.monotonic() - started:.0f} s.",
)
print("No record was lost or written twice, and no count was wrong.")
