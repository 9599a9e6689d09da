"""What users stored with a release opens, whole, in every later one."""

import gzip
from pathlib import Path

import pytest

from support.agents import PATIENCE
from support.command import callboard

STORES = sorted((Path(__file__).parents[1] / "stores").glob("*.mdb.gz"))


def test_there_is_a_sample_of_the_present_format():
    from callboard.storage.environment import FORMAT

    assert f"format-{FORMAT}.mdb.gz" in [path.name for path in STORES]


@pytest.mark.parametrize("sample", STORES, ids=lambda path: path.name)
def test_a_released_store_reads_and_resumes(host, serve, tmp_path, sample):
    (tmp_path / ".callboard" / "store").mkdir(parents=True)
    (tmp_path / ".callboard" / "store" / "data.mdb").write_bytes(gzip.decompress(sample.read_bytes()))
    assert callboard(tmp_path, "doctor").status == 0
    assert "tool-call read" in callboard(tmp_path, "show", "last", "talk").out

    prompts = []
    server = serve(lambda request: f"after {len(request.tool_results)} tool result")
    runtime = host({"work": lambda task: prompts.append(task.prompt) or "mended"})
    talking, asking, linked, partial, first = runtime.runs()
    assert [run.status for run in (talking, asking, linked)] == ["interrupted", "interrupted", "completed"]
    assert runtime.get(first.run_id).snapshot().result == [{"n": 1}, "fine", None, None]
    assert runtime.start(source="", key="first").id == first.run_id

    runtime.answer(runtime.questions()[0].id, "yes")
    assert runtime.resume(asking.run_id).wait(PATIENCE).result == [{"n": 1}, "fine", None, "yes"]
    assert runtime.resume(talking.run_id).wait(PATIENCE).result[2] == "after 1 tool result"
    mended = runtime.resume(partial.run_id).wait(PATIENCE)
    assert (mended.result[:2], mended.resumed_from_run_id) == ([{"n": 1}, "mended"], linked.run_id)
    assert (prompts, len(server.requests)) == (["break"], 1)
