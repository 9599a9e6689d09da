"""The rows that Callboard and its peers run in turns, with their targets."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sampling import HERE, PATIENCE_SECONDS, Sample, in_turns, sample_of, scratch, spawned
from table import CONTESTANTS, OURS, Figure, Line
from workloads import SIZES, Job, ideal_seconds, read_ledger


@dataclass(frozen=True)
class Terms:
    """How a row is to be run."""

    peers: Path | None
    samples: int
    scale: float

    def sized(self, full: int) -> int:
        return max(2, round(full * self.scale))

    def job(self, workload: str) -> Job:
        return Job(workload, self.sized(SIZES[workload]))

    def command(self, contestant: str, job: Job, folder: Path) -> list[object]:
        python = sys.executable if contestant == OURS else self.peers
        return [python, HERE / "contest.py", contestant, *job, folder]

    def each(self, take: Callable[[str], Sample]) -> dict[str, list[Sample]]:
        return in_turns(CONTESTANTS if self.peers else [OURS], self.samples, take)


def fanout(terms: Terms) -> Iterator[Line]:
    job = terms.job("fanout")
    rates = _figures(_timed(terms, job), lambda sample: job.size / sample["seconds"], 0, "tasks/s")
    ratio = _against_peers(rates, max)
    met, comparison = (ratio >= 3, f"{ratio:.2f}×") if ratio else (None, "")
    yield Line(f"Fan-out of {job.size:,}", rates, "at least 3× the faster peer", met, comparison)


def chain(terms: Terms) -> Iterator[Line]:
    job = terms.job("chain")
    times = _figures(_timed(terms, job), lambda sample: 1000 * sample["seconds"] / job.size, 2, "ms a step")
    ratio = _against_peers(times, min)
    met, comparison = (ratio <= 1.25, f"{ratio:.2f}×") if ratio else (None, "")
    yield Line(f"Chain of {job.size:,}", times, "within 1.25× of the faster peer", met, comparison)


def skew(terms: Terms) -> Iterator[Line]:
    job = terms.job("skew")
    yield _against_ideal(terms, job, f"{job.size:,} skewed tasks")


def pipeline(terms: Terms) -> Iterator[Line]:
    job = terms.job("pipeline")
    yield _against_ideal(terms, job, f"Two-stage pipeline of {job.size:,}")


def cold(terms: Terms) -> Iterator[Line]:
    times = _figures(_timed(terms, Job("cold", SIZES["cold"])), lambda sample: sample["withStartUp"], 2, "s")
    ratio = times[OURS].median / times["langgraph"].median if terms.peers else None
    met, comparison = (ratio <= 1, f"{ratio:.2f}×") if ratio else (None, "")
    yield Line("Cold start to a one-task result", times, "no slower than LangGraph", met, comparison)


def killed(terms: Terms) -> Iterator[Line]:
    job = terms.job("killed")
    taken = terms.each(lambda contestant: _kill_and_resume(terms, contestant, job))
    title = f"Killed halfway through {job.size:,}"
    redone = _figures(taken, lambda sample: sample["redoneRecorded"], 0, "tasks")
    yield Line(f"{title}: recorded, yet redone", redone, "none in any sample", not any(redone[OURS].samples))
    lost = _figures(taken, lambda sample: sample["redoneUnrecorded"], 0, "tasks")
    yield Line(f"{title}: returned but not yet durable, so redone", lost)
    back = _figures(taken, lambda sample: sample["backSeconds"], 2, "s")
    yield Line(f"{title}: respawn to the first task's end", back, "within 1 s", back[OURS].median <= 1)


def _kill_and_resume(terms: Terms, contestant: str, job: Job) -> Sample:
    with scratch() as folder:
        store, copy, first, second = (folder / name for name in ("store", "copy", "first", "second"))
        store.mkdir()
        command = terms.command(contestant, job, store)
        with spawned(*command, "--ledger", first) as victim:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while len(read_ledger(first)) < job.size // 2:
                if victim.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{contestant} did not get halfway.")
                time.sleep(0.002)
        # What was recorded is read from a copy, so that the resume finds the store as the kill left it.
        shutil.copytree(store, copy, ignore=lambda at, names: [n for n in names if Path(at, n).is_socket()])
        respawned = time.monotonic()
        sample_of(*command, "--ledger", second, "--resume")
        recorded = set(sample_of(*terms.command(contestant, job, copy), "--recorded")["items"])
        before, after = read_ledger(first), read_ledger(second)
    if not after:
        raise SystemExit(f"{contestant} had finished before the kill. Use a larger --scale.")
    if unexplained := set(range(job.size)) - recorded - after.keys():
        raise SystemExit(f"{contestant} neither had recorded nor ran the items {sorted(unexplained)}.")
    return {
        "redoneRecorded": len(after.keys() & recorded),
        "redoneUnrecorded": len(after.keys() & before.keys() - recorded),
        "backSeconds": min(after.values()) - respawned,
    }


def _timed(terms: Terms, job: Job) -> dict[str, list[Sample]]:
    def take(contestant: str) -> Sample:
        with scratch() as folder:
            return sample_of(*terms.command(contestant, job, folder))

    return terms.each(take)


def _figures(
    taken: dict[str, list[Sample]], read: Callable[[Sample], float], digits: int, unit: str
) -> dict[str, Figure]:
    return {name: Figure([*map(read, samples)], digits, unit) for name, samples in taken.items()}


def _against_peers(figures: dict[str, Figure], best: Callable[[list[float]], float]) -> float | None:
    theirs = [figure.median for name, figure in figures.items() if name != OURS]
    return figures[OURS].median / best(theirs) if theirs else None


def _against_ideal(terms: Terms, job: Job, title: str) -> Line:
    ideal = ideal_seconds(job.plan())
    ratios = _figures(_timed(terms, job), lambda sample: sample["seconds"] / ideal, 3, "×")
    return Line(title, ratios, f"within 1.03× of the ideal {ideal:.2f} s", ratios[OURS].median <= 1.03)
