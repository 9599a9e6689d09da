"""The rows for the commands that read all the results of a large run."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from process_tree import peak_megabytes, watching
from sampling import CALLBOARD, output_of, scratch, spawned
from side_by_side import Terms
from stored_tasks import store_run, usual_answer
from table import OURS, Figure, Line

TASKS = 100_000


def results(terms: Terms) -> Iterator[Line]:
    tasks = terms.sized(TASKS)
    with scratch() as folder:
        run_id = store_run(folder, tasks)
        for form, lines in ("jsonl", tasks), ("csv", tasks + 1):
            yield from measured(
                f"`callboard results` of {tasks:,} tasks, as {form}",
                *("results", run_id, "--format", form),
                cwd=folder,
                samples=terms.samples,
                right=lambda output, lines=lines: output.count("\n") == lines,
            )


def compare(terms: Terms) -> Iterator[Line]:
    tasks = terms.sized(TASKS)
    with scratch() as folder:
        first = store_run(folder, tasks)
        for every in 100, 1:
            second = store_run(
                folder,
                tasks,
                lambda n, every=every: usual_answer(n) | ({} if n % every else {"label": "new"}),
            )
            changed = len(range(0, tasks, every))
            yield from measured(
                f"`callboard compare --json` of {tasks:,} tasks each, {changed:,} changed",
                *("compare", first, second, "--json"),
                cwd=folder,
                samples=terms.samples,
                right=lambda output, changed=changed: output.count('"diff":') == changed,
            )


def measured(
    title: str, *words: str, cwd: Path, samples: int, right: Callable[[str], bool]
) -> Iterator[Line]:
    """The time and the peak memory of a command, whose output must be `right`."""
    seconds: list[float] = []
    peaks: list[float] = []
    for _ in range(samples):
        began = time.perf_counter()
        with (
            spawned(CALLBOARD, *words, cwd=cwd) as command,
            watching(command.pid, lambda tree: sum(map(peak_megabytes, tree))) as sums,
        ):
            output = output_of(command)
        seconds.append(time.perf_counter() - began)
        peaks.append(max(sums))
        if not right(output):
            raise SystemExit(f"{title} printed something else: {output[:500]}")
    took = Figure(seconds, 1, "s")
    yield Line(title, {OURS: took}, "under 10 s", took.median < 10)
    yield Line(f"{title}: peak memory", {OURS: Figure(peaks, 0, "MB")}, "under 300 MB", max(peaks) < 300)
