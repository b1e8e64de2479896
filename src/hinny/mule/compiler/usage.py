"""What a piece of a flow needs and does, as far as that is known before it runs."""

from __future__ import annotations

from dataclasses import dataclass, field

#: Stands for a variable whose name is computed.
EVERY = "*"


@dataclass
class Usage:
    reads: set[str] = field(default_factory=set)
    sets: set[str] = field(default_factory=set)
    #: It asks how the record has fared.
    sees_failures: bool = False
    #: It changes values in place, as MEL can.
    mutates: bool = False
    #: It would tell a record of CSV from a plain object.
    sees_rows: bool = False
    #: In order, the name of each job that it starts, and "" for whatever else it does to the world.
    effects: list[str] = field(default_factory=list)
    #: Some of those happen side by side.
    is_unordered: bool = False
    #: The configurations of the databases that it uses.
    databases: list[object] = field(default_factory=list)

    @staticmethod
    def unknown() -> Usage:
        return Usage({EVERY}, {EVERY}, sees_failures=True, mutates=True, sees_rows=True, effects=[""])

    @property
    def jobs(self) -> list[str]:
        return [name for name in dict.fromkeys(self.effects) if name]

    @property
    def last_job(self) -> str | None:
        """The job after whose start nothing is left to do, if there is such a one."""
        last = self.effects[-1] if self.effects and not self.is_unordered else ""
        return last if last and self.effects.count(last) == 1 else None

    def add(self, other: Usage) -> None:
        self.reads |= other.reads
        self.sets |= other.sets
        self.sees_failures |= other.sees_failures
        self.mutates |= other.mutates
        self.sees_rows |= other.sees_rows
        self.effects += other.effects
        self.is_unordered |= other.is_unordered
        self.databases += other.databases


def folded(names: set[str]) -> set[str]:
    """A variable is found in any letter case."""
    return set(map(str.lower, names))


def overlap(names: set[str], others: set[str]) -> bool:
    return bool(names and others and (EVERY in names or EVERY in others or folded(names) & folded(others)))
