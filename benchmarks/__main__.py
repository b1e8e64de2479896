"""python -m benchmarks [NAME ...]: runs all the benchmarks, or those named."""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import harness

names = sys.argv[1:] or sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
if names[1:]:
    # Each in a process of its own, since a child's peak memory starts at its parent's.
    sys.exit(max(subprocess.run([sys.executable, "-m", "benchmarks", name]).returncode for name in names))
print(names[0], flush=True)
# Not the system's temporary folder, which may be in memory and make syncing free.
(harness.ROOT / "build").mkdir(exist_ok=True)
with tempfile.TemporaryDirectory(dir=harness.ROOT / "build") as folder:
    importlib.import_module(f"benchmarks.bench_{names[0]}").run(Path(folder))
if harness.missed:
    sys.exit("Missed: " + "; ".join(harness.missed))
