"""Revising a capsule over MCP, from the change to the saved file."""

import json
from pathlib import Path

from support.capsules import capsule, shelve
from support.runs import dialect


def test_a_revised_capsule_is_saved_whole(open_session, model, tmp_path):
    sections = {
        "requires": {"tools": ["read"]},
        "inputs": {"description": "Nothing", "examples": [{}]},
        "intent": {"taskClass": "greeting", "originalRequest": "Greet"},
    }
    old = capsule("greet", dialect("return agent('Old')")) | sections
    shelve(tmp_path / ".dsh", old)
    model.script.draft = {"manifest": old["manifest"], "source": dialect("return agent('New')")}
    with open_session(tmp_path) as mcp:
        revised = mcp.manage("revise", "greet", value="Newer", wait=True)
        assert mcp.run(source=revised["source"], manifest=revised["manifest"])["result"] == "Did: New"
        saved = json.loads(Path(mcp.manage("save", "last", name="newer")["path"]).read_text())
    assert {key: saved[key] for key in sections} == {key: revised[key] for key in sections} == sections
    assert saved["provenance"]["revisionOf"] == "greet"
