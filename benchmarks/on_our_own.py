"""The rows that only Callboard runs, with their targets."""

import sys
import time
from collections.abc import Iterator

from process_tree import peak_megabytes, watching
from sampling import CALLBOARD, HERE, Sample, figures_of, in_turns, output_of, sample_of, scratch, spawned
from side_by_side import Terms
from stored_runs import fill
from table import OURS, Figure, Line
from workloads import SLOTS, Job

from callboard.protocol.settings import Settings

MODEL_ROUNDS = 20


def large(terms: Terms) -> Iterator[Line]:
    def take(job: Job) -> Sample:
        with (
            scratch() as folder,
            spawned(*terms.command(OURS, job, folder)) as host,
            watching(host.pid, lambda tree: sum(map(peak_megabytes, tree))) as sums,
        ):
            sample = figures_of(host)
        return sample | {"rate": job.size / sample["seconds"], "treeMb": max(*sums, sample["hostMb"])}

    usual, big = terms.job("fanout"), Job("fanout", terms.sized(20_000))
    taken = in_turns((usual, big), terms.samples, take)
    title, rate = f"Fan-out of {big.size:,}", _figure(taken[big], "rate", 0, "tasks/s")
    base = _figure(taken[usual], "rate", 0, "tasks/s").median
    target, share = f"at least 80% of our rate at {usual.size:,}", rate.median / base
    yield Line(title, {OURS: rate}, target, share >= 0.8, f"{share:.0%} of {base:,.0f}")
    tree = _figure(taken[big], "treeMb", 0, "MB")
    yield Line(f"{title}: peak memory, all processes", {OURS: tree}, "under 150 MB", max(tree.samples) < 150)
    yield Line(f"{title}: peak memory, the host alone", {OURS: _figure(taken[big], "hostMb", 0, "MB")})


def listing(terms: Terms) -> Iterator[Line]:
    def take(count: int) -> float:
        began = time.perf_counter()
        with spawned(CALLBOARD, "runs", cwd=folders[count]) as command:
            output = output_of(command)
        seconds = time.perf_counter() - began
        if ("completed" if count else "No runs") not in output:
            raise SystemExit(f"With {count} stored runs, `callboard runs` printed: {output}")
        return seconds

    stored = terms.sized(10_000)
    with scratch() as empty, scratch() as full:
        folders = {0: empty, stored: full}
        fill(full, stored)
        taken = in_turns(folders, terms.samples, take)
    for count, seconds in taken.items():
        figure, where = (
            Figure(seconds, 2, "s"),
            f"with {count:,} stored runs" if count else "on an empty root",
        )
        yield Line(f"`callboard runs` {where}", {OURS: figure}, "under 0.3 s", figure.median < 0.3)


def model(terms: Terms) -> Iterator[Line]:
    def take() -> float:
        with scratch() as folder, spawned(sys.executable, HERE / "slow_model.py") as server:
            assert server.stdout
            url = server.stdout.readline().strip()
            env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused"}
            env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
            sample_of(sys.executable, HERE / "model_children.py", SLOTS * rounds, folder, env=env)
            _warm_up, *spans = figures_of(server)["spans"]
        if len(spans) != SLOTS * rounds:
            raise SystemExit(f"The model got {len(spans)} requests for {SLOTS * rounds} tasks.")
        starts, ends = zip(*spans, strict=True)
        return 100 * (sum(ends) - sum(starts)) / (SLOTS * (max(ends) - min(starts)))

    rounds = terms.sized(MODEL_ROUNDS)
    busy = Figure([take() for _ in range(terms.samples)], 1, "%")
    title = f"Model children over HTTP, {rounds} rounds of 1 s: slots busy"
    yield Line(title, {OURS: busy}, "at least 95%", busy.median >= 95)


def many(terms: Terms) -> Iterator[Line]:
    def take() -> Sample:
        with scratch() as folder:
            return sample_of(sys.executable, HERE / "many_runs.py", runs, folder)

    runs, bound = terms.sized(100), Settings().max_script_workers
    taken, title = [take() for _ in range(terms.samples)], f"{runs:,} runs at once"
    for key, most in ("children", SLOTS), ("workers", bound):
        figure = _figure(taken, key, 0, "")
        yield Line(
            f"{title}: most live {key}", {OURS: figure}, f"at most {most}", max(figure.samples) <= most
        )
    yield Line(f"{title}: memory a run, all processes", {OURS: _figure(taken, "treeMbEach", 2, "MB")})
    yield Line(f"{title}: memory a run, the host alone", {OURS: _figure(taken, "hostMbEach", 2, "MB")})


def busy(terms: Terms) -> Iterator[Line]:
    def take(arm: tuple[str, str]) -> Sample:
        with scratch() as folder:
            return sample_of(sys.executable, HERE / "busy_thread.py", *arm, wide, long, folder)

    # Smaller than the other rows' jobs, which would take minutes beside the thread.
    wide, long = terms.sized(1000), terms.sized(50)
    places = {"embedded": "embedded", "served": "through `serve` and `connect`"}
    taken = in_turns([(place, load) for place in places for load in ("idle", "busy")], terms.samples, take)
    for key, title in ("fanout", f"Rehearsed fan-out of {wide:,}"), ("chain", f"Rehearsed chain of {long:,}"):
        for place, how in places.items():
            alone, beside = (_figure(taken[place, load], key, 2, "s") for load in ("idle", "busy"))
            cost = f"{beside.median / alone.median:.1f}× the time"
            yield Line(f"{title}, {how}", {OURS: alone})
            yield Line(f"{title}, {how}, beside a CPU-bound thread", {OURS: beside}, comparison=cost)


def _figure(samples: list[Sample], key: str, digits: int, unit: str) -> Figure:
    return Figure([sample[key] for sample in samples], digits, unit)
