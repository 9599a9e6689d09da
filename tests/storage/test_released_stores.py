"""What users stored with a release opens, whole, in every later one."""

import gzip
from pathlib import Path

import pytest

from support.agents import PATIENCE
from support.command import callboard
from support.model_server import Call
from support.team_model import TeamModel, latest, who

STORES = sorted((Path(__file__).parents[1] / "stores").glob("*.mdb.gz"))


def test_there_is_a_sample_of_the_present_format():
    from callboard.storage.environment import FORMAT

    assert f"format-{FORMAT}.mdb.gz" in [path.name for path in STORES]


def unpack(sample, folder):
    (folder / ".callboard" / "store").mkdir(parents=True)
    (folder / ".callboard" / "store" / "data.mdb").write_bytes(gzip.decompress(sample.read_bytes()))


@pytest.mark.parametrize("sample", STORES, ids=lambda path: path.name)
def test_a_released_store_reads_and_resumes(host, serve, tmp_path, sample):
    unpack(sample, tmp_path)
    assert callboard(tmp_path, "doctor").status == 0
    assert "tool-call read" in callboard(tmp_path, "show", "last", "talk").out

    prompts = []
    server = serve(lambda request: f"after {len(request.tool_results)} tool result")
    runtime = host({"work": lambda task: prompts.append(task.prompt) or "mended"})
    talking, asking, linked, partial, first = runtime.runs()[:5]
    assert [run.status for run in (talking, asking, linked)] == ["interrupted", "interrupted", "completed"]
    assert runtime.get(first.run_id).snapshot().result == [{"n": 1}, "fine", None, None]
    assert runtime.start(source="", key="first").id == first.run_id

    # Its workspace is not in git, so a fork may not run the script's last check.
    fork = runtime.fork(first.run_id, before="task-2", permissions="read").wait(PATIENCE)
    assert (fork.cost.cache_hits, "--allow" in fork.error) == (1, True)
    prompts.clear()

    runtime.answer(runtime.questions()[0].id, "yes")
    assert runtime.resume(asking.run_id).wait(PATIENCE).result == [{"n": 1}, "fine", None, "yes"]
    assert runtime.resume(talking.run_id).wait(PATIENCE).result[2] == "after 1 tool result"
    mended = runtime.resume(partial.run_id).wait(PATIENCE)
    assert (mended.result[:2], mended.resumed_from_run_id) == ([{"n": 1}, "mended"], linked.run_id)
    assert (prompts, len(server.requests)) == (["break"], 1)


@pytest.mark.parametrize("sample", [p for p in STORES if p.name != "format-1.mdb.gz"], ids=lambda p: p.name)
def test_released_teams_read_and_resume(host, serve, tmp_path, sample):
    def answer(request):
        if who(request) == "work:open":
            assert len(request.tool_results) == 1
            return Call("team_work_report", {"outcome": "produced", "artifacts": [{"path": "open.txt"}]})
        if "'open' is produced" in latest(request)[0]:
            # The sample's workspace is not this test's to write in, so there is nothing to accept.
            return Call("team_interrupt", {"scope": "work", "work_id": "open"})
        return TeamModel([])(request)

    unpack(sample, tmp_path)
    server, runtime = serve(answer), host()
    interrupted, finished = runtime.runs()[5:]
    assert (interrupted.status, finished.status) == ("interrupted", "completed")
    [work] = runtime.get(finished.run_id).snapshot().team.works
    assert (work.state, work.runs[0].evidence.exit_code) == ("accepted", 0)

    done = runtime.resume(interrupted.run_id).wait(PATIENCE)
    assert (done.run_id, done.result) == (interrupted.run_id, "All is verified.")
    assert [attempt.state for attempt in done.team.works[0].attempts] == ["produced"]
    assert all(request.responses for request in server.requests)
