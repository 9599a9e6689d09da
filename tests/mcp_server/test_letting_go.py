"""An idle server frees the root, and a busy host is named in its refusals."""

import os

import pytest

from callboard import Runtime, connect
from callboard.protocol.errors import BadInput
from support.agents import PATIENCE
from support.runs import dialect, wf


def test_an_idle_server_lets_go_and_still_gives_logs_and_artifacts(open_session, tmp_path):
    keyless = dialect("return agent('Hi', {model: 'groq:llama'})")
    script = wf("wf.log('Begun'); await wf.artifact('notes', {a: 1}); return 1")
    with open_session(tmp_path) as session:
        session.soon("run_workflow", source=keyless, wait=True).result()
        with Runtime(workspace=tmp_path, wait_for_root=PATIENCE) as runtime:
            assert runtime.start(source=dialect("return 2")).wait().result == 2
        run = session.run(source=script)
        Runtime(workspace=tmp_path, wait_for_root=PATIENCE).close()
        assert run["artifacts"] == session.manage("artifact") == ["notes"]
        assert session.manage("artifact", run["runId"], name="notes") == {"a": 1}
        assert session.manage("logs") == [{"message": "Begun"}]
        assert session.refusal(action="artifact", name="../x")[0] == "UNKNOWN_ARTIFACT"


def test_a_server_with_a_live_run_keeps_the_root_and_is_named(open_session, tmp_path):
    with open_session(tmp_path) as session:
        session.run(source=dialect("return agent('hold on')"), wait=False)
        with pytest.raises(BadInput, match=r"`callboard mcp` \(process \d+\)") as refused:
            connect(tmp_path / ".callboard").start(source=dialect("return agent('Hi')"), model="no:such")
        assert refused.value.code == "UNKNOWN_MODEL"
        session.manage("stop", "last")


def test_a_refusal_names_the_host_and_says_when_its_settings_are_out_of_date(tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)

    def refusal():
        with pytest.raises(BadInput) as refused:
            connect(runtime.root).start(
                source=dialect("return agent('Hi')"), model="anthropic:claude-sonnet-5-5"
            )
        assert refused.value.code == "MISSING_KEY"
        assert f"(process {os.getpid()})" in refused.value.message
        return refused.value.message

    with Runtime(workspace=tmp_path) as runtime:
        assert "out of date" not in refusal()
        (tmp_path / "callboard.toml").write_text("max_turns = 7")
        assert "out of date" in refusal()
