"""Random jobs, and a sequential model of the rules to compare them with."""

import copy
import random
import zlib
from dataclasses import dataclass, field

from hinny import Job, Retry, Skip


@dataclass
class Spec:
    name: str
    kind: str
    policy: str
    accepts: float
    fails: float
    skips: float
    size: int
    options: dict

    def chance(self, what, row, salt=0):
        return zlib.crc32(f"{self.name} {what} {row['n']} {salt}".encode()) * 2654435761 % 1000 / 1000

    def accept(self, row):
        return self.chance("accept", row) < self.accepts

    def verdict(self, row, salt):
        """Changes the row in place, whatever comes of it. `salt` mends some of the failures."""
        row["trail"].append(self.name)
        if self.chance("fail", row) < self.fails and self.chance("again", row, salt) < 0.6:
            return ValueError(f"{self.name} {row['n']}")
        return Skip() if self.chance("skip", row) < self.skips else None


def random_specs(chance, kinds):
    specs = []
    for number in range(chance.randint(1, 6)):
        kind = chance.choice(kinds)
        options = {}
        if kind == "step":
            options = chance.choice(
                [{}, {}, {"concurrency": 3}, {"retry": Retry(2, delay=0)}, {"timeout": 60}]
            )
        specs.append(
            Spec(
                f"s{number}",
                kind,
                chance.choice(["no_failures"] * 3 + ["only_failures", "all"]),
                accepts=chance.choice([1, 1, 0.7, 0.1]),
                fails=chance.choice([0, 0.1, 0.5]),
                skips=0 if kind == "isolate" else chance.choice([0, 0, 0.2]),
                size=chance.choice([1, 3, 10, 40]),
                options=options,
            )
        )
    return specs


def rows(count):
    return [{"n": n, "trail": []} for n in range(1, count + 1)]


def add_step(job, spec, salt):
    def one(row):
        if verdict := spec.verdict(row, salt()):
            raise verdict

    def keeps(row):
        if isinstance(verdict := spec.verdict(row, salt()), ValueError):
            raise verdict
        return verdict is None

    def each(group):
        return [spec.verdict(row, salt()) for row in group]

    def all_or_nothing(group):
        for row in group:
            one(row)

    options = {"name": spec.name, "accept_policy": spec.policy, **spec.options}
    options["accept"] = spec.accept if spec.accepts < 1 else None
    match spec.kind:
        case "step":
            job.step(one, **options)
        case "filter":
            job.filter(keeps, **options)
        case "group":
            job.aggregator(each, size=spec.size, **options)
        case "isolate":
            job.aggregator(all_or_nothing, size=spec.size, isolate=True, **options)
        case "stream":
            job.aggregator(each, streaming=True, **options)


def random_job(
    seed, salt=lambda: 0, kinds=("step", "step", "filter", "group", "isolate", "stream"), **options
):
    """The job, its steps, and the number of records to give it."""
    chance = random.Random(seed)
    sizes = {"block_size": chance.choice([1, 4, 25, 100]), "max_concurrency": chance.choice([1, 2, 4])}
    job, specs = Job("random", **sizes, **{"max_failed_records": -1, **options}), random_specs(chance, kinds)
    for spec in specs:
        add_step(job, spec, salt)
    return job, specs, chance.choice([0, 1, 30, 130])


@dataclass
class Modelled:
    payload: dict
    outcomes: dict = field(default_factory=dict)
    #: (position of the step, payload that entered it)
    failures: list = field(default_factory=list)
    ended: bool = False

    def go(self, specs, salt, start=0):
        for position, spec in list(enumerate(specs))[start:]:
            self.outcomes[spec.name] = self._visit(position, spec, salt)
        return self

    def _visit(self, position, spec, salt):
        if self.ended or spec.policy == ("no_failures" if self.failures else "only_failures"):
            return None
        if not spec.accept(self.payload):
            return "filtered"
        changed = copy.deepcopy(self.payload)
        verdict = spec.verdict(changed, salt)
        if isinstance(verdict, ValueError):
            self.failures.append((position, self.payload))
            return "failed"
        self.payload, self.ended = changed, verdict is not None
        return "filtered" if self.ended else "successful"

    def retry(self, specs, salt):
        if self.failures:
            (start, self.payload), self.failures, self.ended = self.failures[0], [], False
            self.go(specs, salt, start)

    @property
    def status(self):
        return "failed" if self.failures else "filtered" if self.ended else "successful"


def expected(specs, records):
    """In the form that `observed` gives."""
    outcomes = {spec.name: [record.outcomes[spec.name] for record in records] for spec in specs}
    statuses = [record.status for record in records]
    return {
        "records": [
            (r.status, r.payload, [specs[position].name for position, _ in r.failures]) for r in records
        ],
        "steps": {
            name: tuple(map(seen.count, ("successful", "failed", "filtered")))
            for name, seen in outcomes.items()
        },
        "counts": (
            len(records) - statuses.count("failed"),
            statuses.count("failed"),
            statuses.count("filtered"),
        ),
        "errors": sum(len(record.failures) for record in records),
    }


def observed(result):
    return {
        "records": [(r.status, r.payload, [error.step for error in r.errors]) for r in result.records()],
        "steps": {name: (step.successful, step.failed, step.filtered) for name, step in result.steps.items()},
        "counts": (result.successful_records, result.failed_records, result.filtered_records),
        "errors": sum(kind.count for kind in result.errors),
    }
