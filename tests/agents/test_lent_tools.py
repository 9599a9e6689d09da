"""Tools that a child's owner lends it, and conversations of many turns, for each kind of agent."""

import json
import queue
import sys
from pathlib import Path

import pytest

from callboard.agents.acp.agent import AcpAgent
from callboard.agents.acp.calls import ToolCall
from callboard.agents.function import FunctionAgent
from callboard.agents.tools.files import READ
from callboard.protocol.settings import AcpCommand, Commands, PriceEntry
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import (
    Access,
    Answered,
    Busy,
    Cancel,
    Cancelled,
    LentTool,
    MayHaveWritten,
    Recorded,
    Said,
    ToolApproval,
    ToolCalled,
    ToolDenied,
    ToolResult,
    ToolWanted,
    Turn,
    TurnEnd,
)
from support import acp_agent
from support.model_server import MODELS, Call, Reply, Tokens
from support.model_turns import PATIENCE, Child, bench_for, both_wires, in_order, scripted

OBJECT = {"type": "object"}
LENT = (
    LentTool("team_note", "Notes.", OBJECT),
    LentTool("team_done", "Ends the turn.", OBJECT),
    LentTool("team_check", "Runs a check.", OBJECT, runs_command=True),
    LentTool("team_other", "For another role.", OBJECT, offered=False, runs_command=True),
    LentTool("team_state", "The briefing.", OBJECT, offered=False),
)
TEAM = {"role": "member", "lent": LENT}
REFUSAL = {"ok": False, "code": "TEAM_LEAD_REQUIRED", "message": "No.", "hint": "Ask the lead."}


def own(child, approve=False, state=None):
    """Play the owner until the turn ends."""
    while not isinstance(report := child.receive(), TurnEnd):
        match report:
            case Said():
                child.tell(Recorded())
            case ToolWanted():
                child.tell(ToolApproval(report.request, approve))
            case ToolCalled(request, "team_state"):
                child.tell(ToolResult(request, state or {"ok": True, "output": "The state."}))
            case ToolCalled(request, "team_other"):
                child.tell(ToolResult(request, REFUSAL))
            case ToolCalled(request, tool, arguments):
                child.tell(ToolResult(request, {"ok": True, "got": arguments}, tool == "team_done"))
    return report


def called(child):
    return [call.tool for call in child.all(ToolCalled)]


@pytest.fixture
def start(tmp_path):
    """Starts a turn of a function, or of the ACP agent with that command."""
    agents = []

    def start(agent, prompt="Do it.", setup=None, access=None, **turn):
        if callable(agent):
            kind = "function"
            agents.append(FunctionAgent({"it": agent}, [READ], bench.loop))
        else:
            kind = "acp"
            agents.append(AcpAgent({"it": AcpCommand(tuple(agent))}, bench.loop))
        setup = Setup(**{"kind": kind, "agent": "it"} | (setup or {}))
        access = {"permissions": "read", "commands": Commands(sandbox="off")} | (access or {})
        access = Access(str(tmp_path), **access)
        return Child(agents[-1], Turn("run", "task", "name", prompt, setup, access, **TEAM | turn))

    with bench_for("unused", tmp_path) as bench:
        yield start
        for agent in agents:
            bench.on_loop(agent.close())


def test_a_function_calls_lent_tools_whatever_its_options(start):
    def function(task):
        return [
            task.role,
            task.call_tool("team_note", files=({"path": Path("a")},)),
            task.call_tool("team_other", command="x")["hint"],
            task.call_tool("team_note", what=object())["code"],
            task.call_tool("nothing")["message"],
        ]

    child = start(function, setup={"tools": (), "read_only": True})
    role, noted, hint, bad, unknown = own(child).data
    result = {"ok": True, "got": {"files": [{"path": "a"}]}}
    assert noted == result | {"output": json.dumps(result, separators=(",", ":"))}
    assert (role, hint, bad) == ("member", "Ask the lead.", "SCHEMA_VIOLATION")
    assert unknown.endswith("Its tools are team_note, team_done, team_check.")
    assert called(child) == ["team_note", "team_other"]


@pytest.mark.parametrize(
    ("options", "arguments", "passes"),
    [
        ({}, {"argv": ["-q"]}, False),
        ({}, {}, False),
        ({"access": {"permissions": "shell"}}, {"argv": ["-q"]}, True),
        ({"access": {"allow": ("pytest *",)}}, {"argv": ["-k", "a; b"]}, True),
        ({"access": {"allow": ("pytest -q",)}}, {"argv": ["-x"]}, False),
        ({"access": {"attended": True}}, {"argv": []}, True),
        ({"setup": {"kind": "rehearsal"}}, {"argv": []}, True),
        ({}, {"argv": [1]}, True),
    ],
)
def test_a_lent_command_passes_the_gate_of_the_shell(start, options, arguments, passes):
    async def function(task):
        return await task.acall_tool("team_check", command="pytest", **arguments)

    child = start(function, **options)
    assert own(child, approve=True).data.get("code") == (None if passes else "PERMISSION_DENIED")
    assert (len(called(child)), len(child.all(ToolDenied))) == (passes, not passes)


@pytest.mark.parametrize("role", ["leaf", None])
def test_only_a_child_in_a_team_reports_that_it_is_busy(start, role):
    child = start(lambda task: task.call_tool("read", path="x")["ok"], role=role)
    own(child)
    assert child.all(Busy) == [Busy()] * bool(role)


def test_a_function_in_a_team_may_return_anything(start):
    assert own(start(lambda task: object())) == Answered("")


def test_lent_calls_outlast_a_cancellation_but_not_a_second(start):
    results = queue.SimpleQueue()

    def function(task):
        results.put(task.call_tool("team_check", command="x", argv=[]))
        for tool in ("read", "team_note", "team_note", "team_note"):
            results.put(task.call_tool(tool))

    child = start(function, access={"attended": True})
    assert isinstance(child.receive(), ToolWanted)
    child.tell(Cancel())
    child.tell(ToolResult(child.receive().request, {"ok": True}))
    assert isinstance(child.receive(), ToolCalled)
    child.tell(Cancel())
    assert child.receive() == Cancelled()
    codes = [results.get(timeout=PATIENCE).get("code") for _ in range(5)]
    assert codes == ["CANCELLED", "CANCELLED", None, "CANCELLED", "CANCELLED"]


@both_wires
def test_a_model_takes_many_turns_in_one_conversation(wire, tmp_path):
    calls = [Call("team_other"), Call("team_note", "{"), Call("team_done"), Call("write", {"path": "late"})]
    replies = iter(
        ["First.", Reply("Cut", stop="length"), Reply("", calls), Reply("", [Call("team_note")]), ""]
    )
    with scripted(wire, tmp_path, lambda _: next(replies), max_turns=2) as (bench, server):
        history, ends = (), []
        for steer in ("one", "two", "three", "four"):
            child = bench.start(
                history=history, steers=(steer,), briefing="team_state", instructions="Be a member.", **TEAM
            )
            ends.append(own(child))
            history += child.history
    assert [ends[0], *ends[2:]] == [Answered("First."), Answered(""), Answered("")]
    assert ends[1].limit_reached
    assert sum(entry.steers for entry in history) == 4
    last = server.requests[-1]
    said = "\n".join(last.user_texts).split()
    assert (
        " ".join(said) == "Do it. one The state. two The state. three The state. four The state. The state."
    )
    refusal, malformed, done, late, _ = last.tool_results
    assert "Ask the lead." in refusal
    assert "SCHEMA_VIOLATION" in malformed
    assert done == '{"ok":true,"got":{}}'
    assert "not run" in late
    assert [name for name in last.tools if "team" in name] == ["team_note", "team_done", "team_check"]
    assert "Be a member." in last.system
    assert "workflow" not in last.system


def test_a_turn_goes_on_from_unanswered_calls_and_without_a_briefing(tmp_path):
    with scripted("openai", tmp_path, in_order(Reply("", [Call("team_note")]), "Done.")) as (bench, server):
        first = bench.start(steers=("one",), **TEAM)
        while not isinstance(first.receive(), ToolCalled):
            first.tell(Recorded())
        first.tell(Cancel())
        assert first.finish() == Cancelled()
        second = bench.start(history=first.history, steers=("two",), briefing="team_state", **TEAM)
        assert own(second, state=REFUSAL | {"output": "No."}) == Answered("Done.")
    assert called(second) == ["team_state"]
    assert "outcome unknown" in server.requests[-1].tool_results[0]
    assert server.requests[-1].user_texts == ["Do it.", "one", "two"]


def test_the_messages_of_old_turns_are_trimmed(tmp_path):
    def script(request):
        return Reply("Noted.", usage=Tokens(len(json.dumps(request.body)) // 4))

    with scripted("openai", tmp_path, script, tools=[], context_windows={MODELS["openai"]: 8000}) as (
        bench,
        server,
    ):
        history = ()
        for n in range(12):
            child = bench.start(history=history, steers=(f"<{n}>" + "x" * 4000,), **TEAM)
            assert own(child) == Answered("Noted.")
            history += child.history
    assert max(len(json.dumps(request.body)) for request in server.requests) < 4 * 8000
    texts = server.requests[-1].user_texts
    assert texts[0] == "Do it."
    assert "left out" in texts[1]
    assert texts[-1].startswith("<11>")


@pytest.mark.parametrize(
    ("usage", "priced", "why"),
    [
        (Tokens(), True, None),
        (None, True, "NO_USAGE"),
        (Tokens(), False, "PROVIDER_MODEL_UNPRICED"),
        (Tokens(cache_read=5), True, "CACHE_PRICE_UNKNOWN"),
    ],
)
def test_a_response_says_why_it_has_no_price(tmp_path, usage, priced, why):
    prices = (PriceEntry(provider="*", model="*", input=1, output=1),) * priced
    with scripted("openai", tmp_path, lambda _: Reply("Hi.", usage=usage), prices=prices) as (bench, _):
        child = bench.start()
        child.finish()
    assert (child.said[-1].unpriced, child.said[-1].price is None) == (why, bool(why))


def test_an_acp_agent_calls_lent_tools_over_mcp_in_each_turn(start, tmp_path):
    command = acp_agent.command(tmp_path, "load")
    options = {"briefing": "team_state", "setup": {"instructions": "Be a member."}}
    steps = 'DO tools\nDO call team_note {"a": "é"}\nDO call team_other\nDO call team_check {"command": "x"}'
    first = start(command, steers=(steps,), **options)
    tools, noted, other, check = json.loads(own(first).text)["gave"]
    assert tools == ["team_note", "team_done", "team_check"]
    assert (noted, other, check["code"]) == ({"ok": True, "got": {"a": "é"}}, REFUSAL, "PERMISSION_DENIED")
    assert first.all(Busy)
    assert not first.all(MayHaveWritten)

    steps = 'DO call team_check {"command": "x"}\nDO call team_done'
    second = start(command, history=first.history, steers=(steps,), access={"attended": True}, **options)
    opening, following = json.loads(own(second, approve=True).text)["prompts"]
    assert "Be a member." in opening
    assert "workflow" not in opening
    assert following == f"{steps}\n\nThe state."
    assert called(second) == ["team_state", "team_check", "team_done"]
    assert len(second.all(ToolWanted)) == 1


def test_an_acp_agent_without_sessions_gets_a_recap_and_can_be_stopped_in_a_call(start, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("async def play(prompt, call):\n    await call('team_note', prompt=prompt)\n")
    command = acp_agent.command(tmp_path, "none", script)
    first = start(command, steers=("The first event.",))
    own(first)
    second = start(command, history=first.history, steers=("The second event.",))
    while not isinstance(report := second.receive(), ToolCalled):
        if isinstance(report, Said):
            second.tell(Recorded())
    assert "[user-prompt] The first event." in report.arguments["prompt"]
    assert report.arguments["prompt"].endswith("</earlier-conversation>\n\nThe second event.")
    second.tell(Cancel())
    assert second.finish() == Cancelled()


def test_a_missing_mcp_sdk_is_named(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "callboard.agents.acp.team_tools", None)
    assert "callboard[mcp]" in own(start(["true"])).error


@pytest.mark.parametrize(
    ("fields", "lent"),
    [
        ({"title": "mcp__callboard__team_note"}, True),
        ({"title": "callboard_team_note", "kind": "other"}, True),
        ({"title": "mcp__other__team_note"}, False),
        ({"title": "callboard_team_note", "kind": "execute"}, False),
        ({"title": "callboard_team_note", "rawInput": {"command": "ls"}}, False),
    ],
)
def test_only_a_call_of_a_lent_tool_is_taken_for_one(fields, lent):
    assert ToolCall(fields).is_among(LENT) is lent
