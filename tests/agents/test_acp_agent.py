import asyncio
import json
import subprocess
import sys
import threading

import msgspec
import pytest

from callboard.agents.acp import conversation, launch
from callboard.agents.acp.agent import AcpAgent
from callboard.protocol.errors import Refusal
from callboard.protocol.evidence import Verification
from callboard.protocol.settings import AcpCommand, Commands
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import (
    Access,
    Answered,
    Cancel,
    Cancelled,
    Entry,
    MayHaveWritten,
    Recorded,
    Remarked,
    Steer,
    ToolDenied,
    ToolRan,
    ToolWanted,
    Turn,
)
from support import acp_agent
from support.model_turns import PATIENCE, Child
from support.workspaces import running


@pytest.fixture
def loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield loop
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def start(loop, tmp_path):
    """Starts a vetted turn. Each option goes to whichever struct has that field."""
    agents = []
    (tmp_path / "work").mkdir()

    def start(command, prompt="Do it.", **options):
        def of(struct):
            return {name: options.pop(name) for name in struct.__struct_fields__ if name in options}

        agents.append(AcpAgent({"it": AcpCommand(tuple(command), **of(AcpCommand))}, loop))
        setup = Setup("acp", "it", **of(Setup))
        access = Access(str(tmp_path / "work"), **{"permissions": "write"} | of(Access))
        asyncio.run_coroutine_threadsafe(agents[-1].vet(setup), loop).result(PATIENCE)
        return Child(agents[-1], Turn("run-1", "task-1", "task", prompt, setup, access, **options))

    yield start
    for agent in agents:
        asyncio.run_coroutine_threadsafe(agent.close(), loop).result(PATIENCE)


def canned(*replies, then="cat >/dev/null"):
    """A program that answers each line with the next reply. It starts far faster than the SDK."""
    steps = [f"read -r line; printf '%s\\n' \"$line\" >> heard; printf '%s\\n' '{each}'" for each in replies]
    return ["sh", "-c", "; ".join([*steps, then])]


def reply(id, **result):
    return json.dumps({"jsonrpc": "2.0", "id": id, "result": result})


def error(id, code):
    return json.dumps({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "No"}})


def says(text, id=2, stop="end_turn"):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    chunk = {"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "s", "update": update}}
    return f"{json.dumps(chunk)}\n{reply(id, stopReason=stop)}"


def heard(tmp_path):
    return [json.loads(line) for line in (tmp_path / "work" / "heard").read_text().splitlines()]


HELLO, SESSION = reply(0, protocolVersion=1), reply(1, sessionId="s")
RESUMES = reply(0, protocolVersion=1, agentCapabilities={"sessionCapabilities": {"resume": {}}})


def updates(*each, id=2):
    notes = ({"sessionId": "s", "update": update} for update in each)
    lines = [json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": note}) for note in notes]
    return "\n".join([*lines, reply(id, stopReason="end_turn")])


def chunk(content, id=None):
    block = {"type": "text", "text": content} if isinstance(content, str) else content
    return {"sessionUpdate": "agent_message_chunk", "content": block, "messageId": id}


def called(status):
    return {"sessionUpdate": "tool_call", "toolCallId": "1", "kind": "think", "status": status}


@pytest.mark.parametrize(
    ("sent", "schema", "answer"),
    [
        ([chunk("On", "a"), chunk("e.", "a"), chunk("Two.", "b")], None, "One.\n\nTwo."),
        ([chunk("Here:", "a"), chunk("{", "b"), chunk("}")], {"type": "object"}, "{}"),
        ([chunk({"type": "resource", "resource": {"uri": "file:///a", "text": "42"}})], None, "42"),
        ([chunk("See"), chunk({"type": "resource_link", "name": "a", "uri": "a:b"})], None, "See\n\na:b"),
        ([chunk("42"), called("completed"), called("completed")], None, "42"),
        ([chunk("Let me see."), called("failed")], None, None),
    ],
)
def test_the_answer_is_what_it_said_last(start, sent, schema, answer):
    end = start(canned(HELLO, SESSION, updates(*sent)), output_schema=schema).finish()
    assert (end.text if isinstance(end, Answered) else None) == answer


def test_it_authenticates_on_demand_with_the_first_method_that_works(start, tmp_path):
    methods = [{"id": "tui-key", "type": "terminal"}, {"id": "login"}, {"id": "api-key"}]
    hello = reply(0, protocolVersion=1, authMethods=methods)
    replies = hello, error(1, -32000), error(2, -32603), reply(3), reply(4, sessionId="s"), says("In.", 5)
    assert start(canned(*replies)).finish() == Answered("In.")
    tried = [each["params"] for each in heard(tmp_path) if each["method"] == "authenticate"]
    assert tried == [{"methodId": "api-key"}, {"methodId": "login"}]


@pytest.mark.parametrize(("total", "more"), [(3, 1), (0.5, 0.5)])
def test_a_restored_session_is_charged_only_what_is_new(start, total, more):
    def cost(amount):
        return {"sessionUpdate": "usage_update", "cost": {"amount": amount, "currency": "EUR"}}

    first = start(canned(HELLO, SESSION, updates(cost(2), cost("much"), cost(-1))))
    first.finish()
    second = start(canned(RESUMES, reply(1), updates(cost(total), chunk("Done."))), history=first.history)
    assert second.finish() == Answered("Done.")
    assert [said.price.amount for said in first.said + second.said if said.price] == [2, more]


def test_constructing_it_does_not_import_the_sdk():
    code = "import sys, callboard.agents.acp.agent as a; a.AcpAgent({}, None); print('acp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    "option",
    [
        {"model": "deep"},
        {"effort": "low"},
        {"max_tokens": 5},
        {"tools": ()},
        {"denied_tools": ("x",)},
        {"write_scopes": ("src",)},
    ],
)
def test_what_it_cannot_honour_is_refused(start, option):
    with pytest.raises(Refusal) as refused:
        start(["true"], **option)
    assert refused.value.code == "OPTION_UNSUPPORTED"


def test_a_missing_program_or_sdk_is_refused(start, monkeypatch):
    with pytest.raises(Refusal) as refused:
        start(["no-such-agent"])
    assert refused.value.code == "AGENT_NOT_FOUND"
    monkeypatch.setitem(sys.modules, "acp.connection", None)
    with pytest.raises(Refusal, match=r"callboard\[acp\]") as refused:
        start(["true"])
    assert refused.value.code == "MISSING_PACKAGE"


def test_without_bubblewrap_read_only_is_refused_and_the_level_is_remarked_on(start, monkeypatch):
    monkeypatch.setattr(launch, "find_bubblewrap", lambda _: (None, "bubblewrap is not installed"))
    with pytest.raises(Refusal) as refused:
        start(["true"], read_only=True)
    assert refused.value.code == "READ_ONLY_UNSUPPORTED"
    command = canned(HELLO, SESSION, says("Hi"))
    child = start(command, permissions="read")
    assert child.finish() == Answered("Hi")
    assert ["only its own permission requests" in each.warning for each in child.all(Remarked)] == [True]
    assert "required" in start(command, permissions="read", commands=Commands("required")).finish().error


def test_a_turn_with_tools_a_steer_and_large_lines(start, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "kept")
    monkeypatch.setenv("PASSED", "passed")
    steps = {
        "read a": "allow_once",
        "write a": "allow_once",
        "write ../outside": "reject_once",
        "write callboard.toml": "reject_once",
        "run pytest -q": "allow_once",
        "run pytest; other": "reject_once",
        "mystery pytest": "reject_once",
        "env SECRET": None,
        "env PASSED": "passed",
        "env SET": "set",
        "large 3000000": "x" * 3_000_000,
    }
    child = start(
        acp_agent.command(tmp_path),
        "\n".join(f"DO {step}" for step in steps),
        allow=("pytest *",),
        env={"SET": "set"},
        pass_env=("PASSED",),
        instructions="Be brief.",
        output_schema={"type": "object"},
        verification=Verification(),
    )
    session = msgspec.json.decode(child.receive().entry.message)["session_id"]
    assert not (tmp_path / session).exists(), "prompted before the session was recorded"
    child.tell(Steer("Also this."))
    child.mailbox.put(child.reports.pop())
    first, second = json.loads(child.finish().text)["prompts"]
    assert "Be brief." in first
    assert '{"type": "object"}' in first
    assert second.endswith("Also this.")
    answers = [json.loads(said.text) for said in child.said if said.text and said.text.startswith("{")]
    assert answers[0]["gave"] == list(steps.values())
    assert sum(entry.steers for entry in child.history) == 1
    assert {(said.model, said.usage) for said in child.said} == {(None, None)}
    assert len(child.all(MayHaveWritten)) == 1
    assert child.all(ToolRan) == [
        ToolRan("read", False, "a"),
        ToolRan("edit", True, "a"),
        ToolRan("execute", True),
    ]
    assert [denied.needs for denied in child.all(ToolDenied)] == ["shell"] * 4


def test_cancel_while_it_waits_for_approval_denies_nothing(start, tmp_path):
    child = start(acp_agent.command(tmp_path), "DO run make", attended=True)
    child.receive()
    child.tell(Recorded())
    while not isinstance(child.receive(), ToolWanted):
        pass
    assert child.reports[-1] == ToolWanted(1, "execute", {"command": "make"}, "make")
    child.tell(Cancel())
    assert (child.finish(), child.all(ToolDenied)) == (Cancelled(), [])


def test_cancel_ends_an_agent_that_ignores_it(start, tmp_path):
    child = start(canned(HELLO, then=f"trap '' TERM; echo $$ > pid; read -r _; echo '{SESSION}'; sleep 600"))
    child.receive()
    child.tell(Cancel())
    assert child.finish() == Cancelled()
    assert not running(int((tmp_path / "work" / "pid").read_text()))


def test_a_finished_conversation_is_answered_from_history_or_loaded_for_a_steer(start, tmp_path):
    (tmp_path / "old").write_text('["Do it."]')
    message = {"parts": [{"part_kind": "text", "content": "Done."}], "session_id": "old", "final": True}
    history = (Entry(msgspec.Raw(json.dumps(message))),)
    assert start(["false"], history=history).finish() == Answered("Done.")
    child = start(acp_agent.command(tmp_path, "load"), history=history, steers=("More.",))
    assert json.loads(child.finish().text)["prompts"] == ["Do it.", "More."]
    assert child.all(Remarked) == []


@pytest.mark.parametrize("trouble", ["not offered", "refused", "crashes"])
def test_a_session_that_cannot_go_on_starts_afresh_with_every_steer(start, tmp_path, trouble):
    first = start(canned(HELLO, SESSION, says("One")), steers=("Earlier.",))
    first.finish()
    command = canned(HELLO, SESSION, says("Two"))
    if trouble == "refused":
        command = canned(RESUMES, error(1, -32002), reply(2, sessionId="s"), says("Two", 3))
    elif trouble == "crashes":
        crash = canned(RESUMES, then="touch crashed; exit 1")[2]
        command = [
            "sh",
            "-c",
            f"if [ ! -e crashed ]; then {crash}; fi; {canned(RESUMES, SESSION, says('Two'))[2]}",
        ]
    child = start(command, history=first.history, steers=("Later.",))
    assert child.finish() == Answered("Two")
    assert ["afresh" in each.warning for each in child.all(Remarked)] == [True]
    prompt = heard(tmp_path)[-1]["params"]["prompt"][0]["text"]
    assert "Do it." in prompt
    assert prompt.endswith("Earlier.\n\nLater.")
    assert sum(entry.steers for entry in child.history) == 1


def test_a_banner_and_half_a_surrogate_pair_do_no_harm(start):
    assert start(canned(f"Welcome\n{HELLO}", SESSION, says("a\ud83d"))).finish() == Answered("a\ufffd")


@pytest.mark.parametrize(
    ("command", "words", "fatal"),
    [
        (
            ["sh", "-c", "echo bad flag >&2; exit 3"],
            "status 3 before it answered `initialize`. Its last",
            True,
        ),
        (["yes"], "not ACP: 'y'", True),
        (canned(reply(0, protocolVersion=9)), "version 9", True),
        (canned(HELLO, error(1, -32000)), "needs authentication", True),
        (canned(HELLO, reply(1)), "no session id", True),
        (canned(HELLO, SESSION, error(2, -32000)), "needs authentication", True),
        (canned(HELLO, SESSION, error(2, -32603)), "`session/prompt` with an error: No", False),
        (canned(HELLO, SESSION, "[1]"), "not ACP: '[1]'", False),
        (canned(HELLO, SESSION, then="read -r _; sleep 600 & kill -9 $$"), "killed by signal 9", False),
        (canned(HELLO, SESSION, says("Half", stop="max_tokens")), "token limit", False),
        (canned(HELLO, SESSION, says("No", stop="refusal")), "refused the task", False),
        (canned(HELLO, SESSION, says(" ")), "without an answer", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_agent_that_misbehaves_fails_clearly(start, command, words, fatal):
    end = start(command).finish()
    assert words in end.error
    assert (end.fatal, end.limit_reached) == (fatal, words == "token limit")


def test_an_agent_that_never_answers_is_given_up_on(start, monkeypatch):
    monkeypatch.setattr(conversation, "START_SECONDS", 0.05)
    end = start(["sleep", "600"]).finish()
    assert "did not answer `initialize`" in end.error
    assert end.fatal
