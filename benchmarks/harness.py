"""Times whole processes, and prints figures beside their targets."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parent.parent
HINNY = [sys.executable, "-m", "hinny"]
missed: list[str] = []


@dataclass
class Measured:
    seconds: float
    megabytes: float
    output: str


def measure(command: list[object], folder: Path, *, exits: tuple[int, ...] = (0,), **env: object) -> Measured:
    """Runs a command in `folder`, with the hinny home there, for its wall time and peak resident memory."""
    variables = {**os.environ, "HINNY_HOME": folder / "home", "PYTHONPATH": ROOT, **env}
    # An installed package has its bytecode.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    with open(folder / "stdout", "w+") as output, open(folder / "stderr", "w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env={name: str(value) for name, value in variables.items()},
            stdout=output,
            stderr=errors,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in exits:
        raise RuntimeError(
            f"{command} exited {process.returncode}:\n{(folder / 'stderr').read_text()[-3000:]}"
        )
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measured(seconds, peak / 1e6, (folder / "stdout").read_text())


def side_by_side(*contenders: Callable[[], Measured], repeats: int = 5) -> list[Measured]:
    """Runs them in turn, and gives each one's median time and highest memory."""
    rounds = [[contender() for contender in contenders] for _ in range(repeats)]
    return [
        Measured(median(each.seconds for each in runs), max(each.megabytes for each in runs), runs[-1].output)
        for runs in zip(*rounds, strict=True)
    ]


def report(
    what: str, value: float, unit: str, *, at_most: float | None = None, at_least: float | None = None
) -> None:
    verdict = ""
    if at_most is not None or at_least is not None:
        met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
        target = f"at most {at_most:g}" if at_most is not None else f"at least {at_least:g}"
        verdict = f"{target} {unit}: {'met' if met else 'MISSED'}"
        if not met:
            missed.append(what)
    print(f"  {what:<66} {value:>12,.2f} {unit:<10} {verdict}", flush=True)
