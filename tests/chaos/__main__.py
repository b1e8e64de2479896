"""python -m tests.chaos [FAULTS [FIRST_SEED]]: random jobs, operators and replicas under injected faults."""

import itertools
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from tests.chaos.proxy import Proxy
from tests.chaos.replicas import FAULTS, Replicas
from tests.chaos.rounds import Round
from tests.servers import s3
from tests.servers.postgres import running_postgres


def operate(seed):
    """Every other operator has the home in PostgreSQL."""
    home = [postgres.new_database()] * (seed % 2)
    command = [sys.executable, "-m", "tests.runs.playing", str(seed), folder / f"operator-{seed}", *home]
    played = subprocess.run(command, capture_output=True, text=True)
    assert played.returncode == 0, f"operator {seed}: {played.stdout}{played.stderr}"
    return Counter({"kill of an operator's command": int(re.search(r"(\d+) killed", played.stdout)[1])})


def replicate(seed):
    chance = random.Random(seed)
    (folder / str(seed)).mkdir()
    with Replicas(folder / str(seed), s3.Bucket(endpoint), homes, postgres) as replicas:
        for fault in chance.sample(FAULTS, len(FAULTS)):
            seconds = replicas.suffer(fault, chance.uniform(0, 1), heals_late=chance.random() < 0.5)
            assert seconds < 30, f"replicas {seed}: {fault} took {seconds:.0f} s"
        replicas.check()
    return replicas.faults


wanted, first_seed = map(int, [*sys.argv[1:], *("5000", "1")[len(sys.argv) - 1 :]])
faults, started = Counter(), time.monotonic()
with ExitStack() as stack:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    postgres, homes = (stack.enter_context(running_postgres()) for _ in range(2))
    proxy = stack.enter_context(closing(Proxy(postgres.port)))
    endpoint = stack.enter_context(s3.running_moto(folder))
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(s3.environment(endpoint))
    for rounds, seed in enumerate(itertools.count(first_seed), 1):
        faults += Round(seed, folder, postgres, proxy).run()
        for each in range(3 * seed, 3 * seed + 3):
            faults += operate(each)
        if seed % 25 == 0:
            faults += replicate(seed)
        print(f"seed {seed}: all is well after {faults.total()} faults in {rounds} rounds", flush=True)
        if faults.total() >= wanted:
            break
print(
    ", ".join(f"{count} {fault}" for fault, count in faults.most_common()),
    f"in {time.monotonic() - started:.0f} s.",
)
print("No row was lost, doubled or reverted, and no count was wrong.")
