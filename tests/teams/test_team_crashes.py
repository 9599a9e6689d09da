"""A team's host is killed just after a chosen commit, and a new one goes on."""

import os
import signal
import sys

import pytest

from callboard.storage.reader import Reader
from support.command import REPOSITORY, collect, start
from support.team_model import TeamModel, latest, who

HOST = [sys.executable, "-m", "support.team_model_host"]


def crash_and_resume(folder, leaf, type, count):
    host = {"command": HOST, "env": os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")}}
    assert collect(start(folder, leaf, type, count, **host)).status == -signal.SIGKILL
    run_id = collect(start(folder, leaf, "none", 1, **host)).out.strip()
    return Reader(folder / ".callboard").snapshot(run_id)


@pytest.mark.parametrize(("leaf", "codes"), [("model", [None]), ("writes", ["CHILD_LOST", None])])
def test_a_crash_after_a_reservation_leaves_each_work_one_child(serve, tmp_path, leaf, codes):
    server = serve(TeamModel([]))
    done = crash_and_resume(tmp_path, leaf, "attempt-reserved", 2)
    a, b = done.team.works
    assert (done.status, done.team.counts) == ("completed", {"accepted": 2})
    assert (len(a.attempts), len(a.runs)) == (1, 1)
    assert [attempt.code for attempt in b.attempts] == codes
    if leaf == "model":
        leaves = [who(request) for request in server.requests if who(request).startswith("work:")]
        assert leaves == ["work:a", "work:a", "work:b", "work:b"]
    else:
        assert (tmp_path / "calls").read_text().split() == ["a", "b"]


def test_a_leaf_is_reminded_to_report_only_once_across_a_crash(serve, tmp_path):
    model = TeamModel([])

    def answer(request):
        first_leaf = who(request) == "work:a" and "Earlier attempts" not in request.prompt
        return "It is made." if first_leaf and request.responses else model(request)

    server = serve(answer)
    done = crash_and_resume(tmp_path, "model", "attempt-waiting", 1)
    assert [each.code for each in done.team.works[0].attempts] == ["NO_RECEIPT", None]
    assert sum("without a report" in latest(request)[0] for request in server.requests) == 1


@pytest.mark.parametrize("failures", [1, 2])
def test_two_failures_with_one_code_block_a_work_across_a_restart(tmp_path, failures):
    done = crash_and_resume(tmp_path, "fails", "attempt-closed", failures)
    work = done.team.works[0]
    assert (done.status, work.state, work.wait.code) == ("paused", "blocked", "REPEATED_IDENTICAL_FAILURE")
    assert [each.code for each in work.attempts if each.code != "CHILD_LOST"] == ["NO_INPUT", "NO_INPUT"]
    assert (tmp_path / "calls").read_text().split() == ["a", "a"]
