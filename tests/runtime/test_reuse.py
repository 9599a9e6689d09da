"""Reused results reach the script ahead of their commit."""

import threading

import pytest

from callboard import StorageError
from callboard.actors.core import driver
from callboard.host.scripts import process_pool, run_ahead
from callboard.protocol.events import CacheHit
from callboard.protocol.views.audit import audit
from callboard.storage.reader import Reader
from callboard.storage.writer import Writer
from support.agents import PATIENCE
from support.runs import data_of, dialect, finish

STEPS = 40
CHAIN = dialect(
    f"""const all = []
    for (let n = 0; n < {STEPS}; n++) {{ log('step ' + n); all.push(await agent('' + n)) }}
    return [all, await agent('last')]"""
)
RESULT = [[str(n) for n in range(STEPS)], "last"]


@pytest.fixture
def prompts():
    return []


@pytest.fixture
def agents(prompts):
    """The chain's last task fails the first time."""

    def work(task):
        prompts.append(task.prompt)
        if len(prompts) == STEPS + 1:
            raise ValueError("not this time")
        return task.prompt

    return {"echo": work}


def before_commits_of_hits(monkeypatch, hook):
    commit = Writer.commit

    def hooked(writer, appends):
        if hits := sum(isinstance(r.fact, CacheHit) for append in appends for r in append.records):
            hook(hits)
        commit(writer, appends)

    monkeypatch.setattr(Writer, "commit", hooked)


def test_the_reused_results_of_a_chain_share_a_commit(host, agents, monkeypatch):
    runtime, commits = host(agents), []
    first = finish(runtime, CHAIN)
    monkeypatch.setattr(driver, "_GATHER_SECONDS", PATIENCE)
    before_commits_of_hits(monkeypatch, commits.append)
    assert runtime.resume(first.run_id).wait(PATIENCE).result == RESULT
    assert commits == [STEPS]


def test_a_resume_whose_reuse_never_reached_the_disk_pays_for_nothing_again(
    host, agents, prompts, monkeypatch
):
    def lose(_):
        raise StorageError("STORE_UNAVAILABLE", "The disk is full.")

    with host(agents) as runtime, monkeypatch.context() as patch:
        first = finish(runtime, CHAIN)
        before_commits_of_hits(patch, lose)
        lost = runtime.resume(first.run_id)
        with pytest.raises(StorageError):
            lost.wait(PATIENCE)
    assert len(prompts) == STEPS + 1
    runtime = host(agents)
    done = runtime.resume(first.run_id).wait(PATIENCE)
    assert (done.run_id, done.result, done.cost.cache_hits) == (lost.id, RESULT, STEPS)
    assert prompts[STEPS:] == ["last", "last"]
    assert audit(lost.id, Reader(runtime.root).records(lost.id)) == []


def test_a_script_that_loses_its_process_ahead_of_the_commit_waits_for_it(host, agents, monkeypatch):
    runtime, read_too_soon = host(agents), threading.Event()
    first = finish(runtime, CHAIN)
    stepped, recalled = process_pool._Pooled._stepped, process_pool._Pooled._recalled

    def evict(script, step):
        stepped(script, step)
        if script.heard == STEPS // 2 and script.is_quiet and not read_too_soon.is_set():
            script.fall_asleep()

    def note(script, read):
        recalled(script, read)
        read_too_soon.set()

    monkeypatch.setattr(process_pool._Pooled, "_stepped", evict)
    monkeypatch.setattr(process_pool._Pooled, "_recalled", note)
    before_commits_of_hits(monkeypatch, lambda _: read_too_soon.wait(PATIENCE))
    assert runtime.resume(first.run_id).wait(PATIENCE).result == RESULT
    assert read_too_soon.is_set()


@pytest.fixture
def guesses(monkeypatch):
    """The guesses that scripts were sent. They begin early, and come a few at a time."""
    monkeypatch.setattr(run_ahead, "_STREAK", 2)
    monkeypatch.setattr(run_ahead, "_WINDOW", 8)
    sent, make = [], run_ahead.RunAhead.guesses
    monkeypatch.setattr(run_ahead.RunAhead, "guesses", lambda self: sent.extend(more := make(self)) or more)
    return sent


def test_a_script_runs_ahead_through_a_chain(host, agents, guesses):
    runtime = host(agents)
    run = runtime.resume(finish(runtime, CHAIN).run_id)
    assert run.wait(PATIENCE).result == RESULT
    assert [each.value.final_text for each in guesses] == RESULT[0][3:]
    assert [each["message"] for each in data_of(run, "workflow-log")] == [f"step {n}" for n in range(STEPS)]


@pytest.mark.parametrize(
    ("edit", "result", "paid"),
    [
        ("await agent(n == 20 ? 'new' : '' + n)", [*RESULT[0][:20], "new", *RESULT[0][21:]], ["new"]),
        ("n > 19 ? 0 : await agent('' + n)", RESULT[0][:20] + [0] * 20, []),
        ("n == 20 ? 0 : await agent('' + n)", [*RESULT[0][:20], 0, *RESULT[0][21:]], []),
        (
            "await agent(n == 20 ? 'new' : '' + n).then(it => { while (n == 20 && it != 'new'); return it })",
            [*RESULT[0][:20], "new", *RESULT[0][21:]],
            ["new"],
        ),
    ],
)
def test_a_wrong_guess_leaves_no_trace(host, agents, prompts, guesses, tmp_path, edit, result, paid):
    runtime = host(agents)
    first = finish(runtime, CHAIN)
    (edited := tmp_path / "edited.js").write_text(CHAIN.replace("await agent('' + n)", edit))
    run = runtime.resume(first.run_id, script=edited)
    assert run.wait(PATIENCE).result == [result, "last"]
    assert "20" in [each.value.final_text for each in guesses]
    assert prompts[STEPS + 1 :] == [*paid, "last"]
    assert [each["message"] for each in data_of(run, "workflow-log")] == [f"step {n}" for n in range(STEPS)]


def test_a_script_that_ends_on_guesses_that_it_never_asked_for_completes(host, agents, guesses, tmp_path):
    runtime = host(agents)
    first = finish(runtime, CHAIN)
    (edited := tmp_path / "edited.js").write_text(CHAIN.replace("log(", "if (n == 20) return all; log("))
    assert runtime.resume(first.run_id, script=edited).wait(PATIENCE).result == RESULT[0][:20]
    assert len(guesses) > 17
