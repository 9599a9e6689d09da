import asyncio
import json

import pytest

from callboard.agents.tools.files import EDIT
from callboard.agents.tools.mcp.names import McpNamed
from callboard.protocol.errors import Refusal
from callboard.protocol.turns import Access, Remarked, ToolDenied
from support.model_server import Call, Reply
from support.model_turns import in_order, scripted


def test_only_tools_that_a_call_could_get_are_offered(tmp_path):
    shell = {"shell", "shell_output", "shell_stop"}
    with scripted("openai", tmp_path, lambda _: "done") as (bench, server):
        for options, expected in [
            ({}, set()),
            ({"allow": ("pytest *",)}, shell),
            ({"permissions": "write"}, {"write", "edit"}),
            ({"permissions": "shell", "deny": ("Bash",)}, {"write", "edit"}),
            ({"attended": True}, {"write", "edit", *shell}),
            ({"attended": True, "read_only": True}, set()),
        ]:
            bench.run(**options)
            assert set(server.requests[-1].tools) == {"read", "list", "search", *expected}, options


class Served(McpNamed):
    def __init__(self, number, needs="read"):
        super().__init__("s", f"tool{number}")
        self.description, self.parameters, self.needs = f"About topic{number}x.", {"type": "object"}, needs

    async def call(self, arguments, access):
        return {"output": f"{self.name} got {arguments}"}


def test_many_tools_are_found_and_called_on_demand_through_the_gate(tmp_path):
    tools = [*map(Served, range(200)), Served(200, "write")]
    uses = [Call("use_tool", {"name": f"mcp__s__tool{n}", "arguments": {"a": 1}}) for n in (150, 200, 999)]
    finds = [Call("find_tools", {"query": "topic150x"}), Call("find_tools")]
    script = in_order(Reply(calls=[*finds, *uses]), "done")
    with scripted("openai", tmp_path, script, tools=tools) as (bench, server):
        child = bench.start(tools=("mcp__s", "mcp__s__tool7"))
        child.finish()
    assert server.requests[0].tools == ["mcp__s__tool7", "find_tools", "use_tool"]
    found, names, used, denied, unknown = server.requests[1].tool_results
    assert json.loads(found)["name"] == "mcp__s__tool150"
    assert (names.count("mcp__s__"), used) == (199, "mcp__s__tool150 got {'a': 1}")
    assert "'write' permission" in denied
    assert "has no tool" in unknown
    assert [each.tool for each in child.all(ToolDenied)] == ["mcp__s__tool200"]
    assert "--permissions write" in child.all(Remarked)[0].warning


@pytest.mark.parametrize(
    ("old", "shown"),
    [
        (
            "def total(items):\n\treturn sum(items)",
            "lines 301-302:\ndef total(items):\n    return sum(items)",
        ),
        ("return sum(item)", "line 302:\n    return sum(items)"),
        ("nothing of the kind", "Read the file again and copy the text exactly."),
        ("\t", "Read the file again and copy the text exactly."),
    ],
)
def test_a_failed_edit_shows_the_nearest_match(old, shown, tmp_path):
    filler = "".join(f"def f{n}(items):\n    return {n}\n" for n in range(150))
    (tmp_path / "a.py").write_text(f"{filler}def total(items):\n    return sum(items)\n", newline="\r\n")
    arguments = {"path": "a.py", "old_string": old, "new_string": "x"}
    with pytest.raises(Refusal) as refusal:
        asyncio.run(EDIT.call(arguments, Access(str(tmp_path), "write")))
    assert refusal.value.code == "EDIT_NO_MATCH"
    assert refusal.value.message.endswith(shown)
