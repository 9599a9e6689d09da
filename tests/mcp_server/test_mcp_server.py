"""Most tests share one workspace and two servers: one that hosts, and one that has joined it."""

import json
import re
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner

from callboard import connect
from callboard.cli import main
from callboard.host.mcp.results import PAGE_CHARS
from support.agents import PATIENCE
from support.capsules import capsule, shelve
from support.command import collect, start
from support.model_server import MODELS
from support.runs import dialect, wf

LIMIT = ("--max-tokens", "500000")
WITHIN = {"max_tokens": 1000, "model": MODELS["openai"]}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace").resolve()
    script = "export const meta = {name: 'greet', description: 'Greets'}\nreturn agent(`Greet ${args.who}`)\n"
    shelve(folder / ".claude", "\ufeff" + script.replace("\n", "\r\n"), "greet.js")
    shelve(folder / ".dsh", capsule("sample", wf("return {got: args}")))
    shelve(folder / ".dsh", "{", "broken.workflow.json")
    return folder


@pytest.fixture(scope="module")
def hosting(open_session, workspace):
    with open_session(workspace, *LIMIT) as session:
        # An idle server would let go of the root.
        session.run(source=dialect("return agent('hold root')"), wait=False)
        yield session


@pytest.fixture(scope="module")
def joined(open_session, workspace, hosting):
    with open_session(workspace, *LIMIT, mode="legacy") as session:
        yield session


@pytest.fixture
def mcp(hosting):
    hosting.shown.clear()
    hosting.replies.clear()
    return hosting


@pytest.fixture(params=["hosting", "joined"])
def either(request):
    """The first speaks the latest protocol, and the second the one before."""
    session = request.getfixturevalue(request.param)
    session.shown.clear()
    return session


@pytest.fixture
def person(workspace, hosting):
    return connect(workspace / ".callboard")


def test_scripts_and_capsules_are_listed_and_run_by_name(either):
    entries = {entry["name"]: entry for entry in either.call("workflow_list")["entries"]}
    assert (entries["greet"]["description"], entries["sample"]["valid"]) == ("Greets", True)
    assert not entries["broken"]["valid"]
    assert either.run(name="greet", args={"who": "Ada"})["result"] == "Did: Greet Ada"
    assert either.run(name="sample", args={"n": 1})["result"] == {"got": {"n": 1}}
    for shown in (
        '| {"who":"Ada"}',
        "| return agent(",
        MODELS["openai"],
        "Permissions: read",
        "500,000 tokens",
    ):
        assert shown in either.shown[0]
    assert len(either.shown) == 2


def test_the_instructions_are_short_and_their_example_runs(mcp):
    instructions = mcp.client.instructions
    assert len(instructions) < 2000
    example = re.search(r"^export const meta.*?\n\n", instructions, re.S | re.M)[0]
    assert "Did: Find bugs in b" in mcp.run(source=example, args={"files": ["a", "b"]})["result"]
    assert "pipeline(" in mcp.text("workflow_guide")


@pytest.mark.parametrize("reply", ["decline", {"approve": False}])
def test_a_run_that_the_person_refuses_calls_no_model(either, model, reply):
    either.replies.append(reply)
    assert either.run(source=dialect("return agent('refused') // \u202e"))["status"] == "denied"
    assert "// \\u202e" in either.shown[0]
    assert "refused" not in [request.prompt for request in model.requests]


def test_a_question_put_aside_comes_again_at_the_next_wait(either):
    either.replies += ["cancel", {"approve": True}, {"answer": "7"}]
    run = either.run(source=dialect("return ask('How many?', {schema: {type: 'integer'}})"))
    assert run["questions"][0]["kind"] == "run"
    assert either.manage("wait", run["runId"])["result"] == 7


def test_an_open_question_ends_with_the_timeout_or_an_answer_from_elsewhere(joined, person):
    joined.replies += ["ignore", "ignore"]
    # The time includes starting the run, and the question must be out by its end.
    run = joined.run(source=dialect("return 5"), wait=False, timeout_seconds=8)
    assert joined.withdrawn.wait(PATIENCE)
    joined.ignoring.clear()
    joined.withdrawn.clear()
    waiting = joined.soon("workflow_manage", action="wait", target=run["runId"])
    assert joined.ignoring.wait(PATIENCE)
    person.answer(run["questions"][0]["id"], True)
    assert json.loads(waiting.result(PATIENCE).content[0].text)["result"] == 5
    assert joined.withdrawn.wait(PATIENCE)
    joined.replies.append("ignore")
    assert joined.refusal(action="delete-run", target=run["runId"], timeout_seconds=0.2)[0] == "NEEDS_PERSON"
    joined.replies.clear()


@pytest.mark.parametrize(
    ("action", "extra"),
    [
        ("prune", {"target": "last"}),
        ("prune", {"offset": 1}),
        ("runs", {"keep": 0}),
        ("stop", {"dry_run": True}),
        ("delete-run", {"older_than_days": 0}),
        ("resume", {"args": {}}),
    ],
)
def test_an_argument_that_the_action_does_not_take_is_refused(mcp, action, extra):
    code, message = mcp.refusal(action=action, **extra)
    assert (code, next(iter(extra)) in message, mcp.shown) == ("BAD_CALL", True, [])


@pytest.mark.parametrize("action", ["source", "rerun"])
def test_a_mistyped_workflow_gets_a_suggestion(mcp, action):
    code, message = mcp.refusal(action=action, target="gret")
    assert (code, "Did you mean 'greet'?" in message) == ("NO_SUCH_SCRIPT", True)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({}, "BAD_CALL"),
        ({"name": "greet", "source": "1"}, "BAD_CALL"),
        ({"name": "greet", "manifest": {}}, "BAD_CALL"),
        ({"name": "greet", "approved": True}, "BAD_CALL"),
        ({"name": "greet", "permissions": "shell"}, "BAD_CALL"),
        ({"name": "greet", "timeout_seconds": -1}, "BAD_CALL"),
        ({"request": " "}, "BAD_CALL"),
        ({"name": "../outside"}, "NOT_A_NAME"),
        ({"name": "tool.py"}, "NOT_A_NAME"),
        ({"name": "gret"}, "NO_SUCH_SCRIPT"),
        ({"source": dialect("return (")}, "BAD_SCRIPT"),
        ({"source": wf("return 1"), "manifest": {"name": "x"}}, "BAD_CAPSULE"),
    ],
)
def test_a_bad_call_starts_nothing(mcp, person, arguments, code):
    before = len(person.runs())
    assert mcp.refusal("run_workflow", **arguments)[0] == code
    assert len(person.runs()) == before


def test_a_wait_reports_progress_and_its_end_leaves_the_run_going(mcp, model):
    run_id = mcp.run(source=dialect("phase('Look'); return agent('hold wait')"), wait=False)["runId"]
    assert mcp.manage("wait", run_id, timeout_seconds=0.1)["status"] == "running"
    seen = threading.Event()

    async def progress(count, total, message):
        if message == f"{run_id}: 0 of 1 ended, 1 running (Look)":
            seen.set()

    waiting = mcp.soon("workflow_manage", progress, action="wait", target=run_id)
    assert seen.wait(PATIENCE)
    waiting.cancel()
    assert mcp.manage("pause", run_id) == mcp.manage("resume", run_id) == {"accepted": True}
    model.script.gate("hold wait").set()
    assert mcp.manage("wait", run_id)["result"] == "Did: hold wait"
    task = mcp.manage("task", run_id, name=mcp.manage("tasks", run_id)[0]["id"])
    assert [remark["text"] for remark in task["conversation"]] == ["hold wait", "Did: hold wait"]


def test_a_long_result_comes_in_pages(mcp):
    run = mcp.run(source=dialect("return Array.from({length: 9000}, (_, i) => 'é' + i).join()"))
    assert "result" not in run
    assert len(json.dumps(run)) < PAGE_CHARS
    whole, offset = "", 0
    while offset is not None:
        page = mcp.text("workflow_manage", action="result", target=run["runId"], offset=offset)
        part, trailer = page.rsplit("\n\n", 1)
        assert len(part) <= PAGE_CHARS
        whole += part
        offset = (more := re.search(r"offset=(\d+)", trailer)) and int(more[1])
    assert whole == ",".join(f"é{i}" for i in range(9000))


def test_a_rerun_of_the_persons_run_is_approved_and_has_the_servers_terms(either, person):
    theirs = person.start(source=dialect("return 2"), permissions="shell", allow=["rm *"], max_tokens=10**9)
    theirs.wait(PATIENCE)
    again = person.get(either.manage("rerun", theirs.id, wait=True)["runId"]).snapshot()
    assert (again.result, again.permissions, again.max_tokens) == (2, "read", 500_000)
    assert "Allowed commands: none" in either.shown[0]


def test_a_changed_resume_is_approved(mcp, person):
    theirs = person.start(source=dialect("return args.n"), args={"n": 1}, **WITHIN)
    theirs.wait(PATIENCE)
    mcp.replies.append("decline")
    assert mcp.manage("resume-run", theirs.id, args={"n": 2}, wait=True)["status"] == "denied"


@pytest.mark.parametrize(
    "more", [{"permissions": "write"}, {"allow": ["ls"]}, {"max_tokens": None}, {"max_agents": 5000}]
)
def test_a_stronger_run_cannot_be_resumed(mcp, person, more):
    theirs = person.start(source=dialect("return ask('Go on?')"), **WITHIN | more)
    theirs.pause()
    for action in ("resume", "resume-run"):
        assert mcp.refusal(action=action, target=theirs.id)[0] == "BEYOND_MANDATE"
    assert mcp.manage("stop", theirs.id) == {"accepted": True}


def test_a_run_that_the_person_made_stronger_cannot_be_resumed(mcp, person):
    theirs = person.start(source=dialect("return agent('over')"), **WITHIN | {"max_tokens": 1})
    assert theirs.wait(PATIENCE).paused_for == "budget"
    for action in ("resume", "resume-run"):
        assert mcp.refusal(action=action, target=theirs.id)[0] == "BUDGET_REACHED"
    person.resume(theirs.id, permissions="shell").wait(PATIENCE)
    assert mcp.refusal(action="resume", target=theirs.id)[0] == "BEYOND_MANDATE"


def test_a_run_of_another_workspace_is_out_of_reach(mcp, person, tmp_path):
    theirs = person.start(source=dialect("return 1"), workspace=tmp_path, **WITHIN)
    for action in ("rerun", "resume-run"):
        assert mcp.refusal(action=action, target=theirs.id)[0] == "BEYOND_MANDATE"


def test_python_is_not_imported_unless_the_person_approves(mcp, workspace):
    source = f"open({str(workspace / 'imported')!r}, 'w')\nasync def run(wf, args):\n    return 1\n"
    shelve(workspace / ".callboard", source, "local.py")
    mcp.replies.append("decline")
    assert mcp.run(name="local")["status"] == "denied"
    assert "outside the sandbox" in mcp.shown[0]
    assert not (workspace / "imported").exists()


def test_saving_is_free_and_replacing_or_deleting_asks(mcp, workspace):
    run_id = mcp.run(source=dialect("return 3"))["runId"]
    mcp.shown.clear()
    assert mcp.manage("save", run_id, name="three")["path"].startswith(str(workspace))
    assert mcp.manage("rename-run", run_id, value="third")["name"] == "third"
    assert mcp.text("workflow_manage", action="source", target="three") == dialect("return 3")
    mcp.manage("prune", keep=0, dry_run=True)
    assert not mcp.shown
    for call in (
        {"action": "save", "target": run_id, "name": "greet"},
        {"action": "delete-saved", "target": "three"},
        {"action": "delete-run", "target": run_id},
        {"action": "prune", "keep": 0},
    ):
        mcp.replies.append("decline")
        assert mcp.refusal(**call)[0] == "DECLINED"
    mcp.manage("rename-saved", "three", name="trois")
    assert mcp.manage("delete-saved", "trois")["deleted"].endswith("trois.workflow.json")
    assert mcp.manage("delete-run", run_id) == {"deleted": run_id}
    assert mcp.refusal(action="show", target=run_id)[0] == "UNKNOWN_RUN"


def test_a_request_is_written_and_run_after_an_approval_of_each(mcp, model):
    written = capsule("written", dialect("return agent('As written')"))
    model.script.draft = {"manifest": written["manifest"], "source": written["source"]}
    assert mcp.run(request="Count the geese")["result"] == "Did: As written"
    assert ["Count the geese" in each for each in mcp.shown] == [True, False]
    assert "As written" in mcp.shown[1]
    author, scout = (run["runId"] for run in mcp.manage("runs")[1:3])
    for step in (author, scout):
        assert "result" not in mcp.manage("show", step)
        assert mcp.refusal(action="result", target=step)[0] == "NO_RESULT"
        assert mcp.refusal(action="rerun", target=step)[0] == "AUTHORING_RUN"
    assert mcp.manage("revise", "sample", value="Shorter", wait=True)["source"] == written["source"]


def test_a_team_is_started_inspected_and_instructed(mcp, person):
    mcp.replies.append("cancel")
    team = mcp.call("team_start", goal="Tidy the docs")["runId"]
    assert mcp.refusal("team_instruct", text="Unseen")[0] == "NOT_APPROVED"
    stalled = mcp.manage("wait", team)
    assert (stalled["status"], "team_instruct" in stalled["next"]) == ("paused", True)
    assert "Unseen" not in mcp.text("team_inspect", part="lead")
    assert "Goal:\n| Tidy the docs" in mcp.shown[0]
    assert mcp.call("team_instruct", text="Begin with the index", key="a")["ok"]
    assert mcp.refusal("team_instruct", text="Other", key="a")[0] == "KEY_REUSED"
    assert [member["name"] for member in mcp.call("team_inspect")["members"]] == ["lead"]
    assert "Begin with the index" in mcp.text("team_inspect", team=team, part="lead")
    assert mcp.refusal("team_inspect", part="laed")[0] == "NOT_FOUND"
    mcp.manage("stop", team)
    stronger = person.start_team("Deploy", permissions="shell", **WITHIN)
    assert mcp.refusal("team_instruct", team=stronger.id, text="Go")[0] == "BEYOND_MANDATE"
    stronger.stop()


def test_a_run_approved_at_a_terminal_goes_on_in_the_next_server_and_no_other_does(open_session, tmp_path):
    with open_session(tmp_path, asks=False) as first:
        run = first.run(source=dialect("return ask('Well?')"))
        run_id, question = run["runId"], run["questions"][0]["id"]
        assert f"`callboard answer {question} yes`" in run["next"]
        assert first.manage("resume-run", run_id)["questions"][0]["id"] == question
        code, message = first.refusal(action="delete-run", target=run_id, force=True)
        assert (code, f"callboard delete --run {run_id} --force" in message) == ("NEEDS_PERSON", True)
        person = connect(tmp_path / ".callboard")
        person.answer(question, True)
        theirs = person.start(source=dialect("return ask('And you?')")).id
        orphan = first.run(request="Count the geese")["runId"]
    (tmp_path / "callboard.toml").write_text('approval_mode = "never"')
    with open_session(tmp_path) as second:
        second.replies.append({"answer": "Fine"})
        assert second.manage("wait", run_id)["result"] == "Fine"
        assert second.manage("show", theirs)["status"] == "interrupted"
        for action in ("wait", "show"):
            assert "send the request again" in second.manage(action, orphan)["next"]
        for action in ("resume", "resume-run", "rerun", "result"):
            assert second.refusal(action=action, target=orphan)[0] == "AUTHORING_RUN"
        assert second.run(source=dialect("return 4"))["result"] == 4
        assert len(second.shown) == 1


def test_a_missing_sdk_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "callboard.host.mcp.server", None)
    done = CliRunner().invoke(main, ["mcp"])
    assert (done.exit_code, done.stdout) == (2, "")
    assert "pip install 'callboard[mcp]'" in done.stderr


def test_what_a_python_workflow_prints_stays_off_stdout(tmp_path):
    shelve(tmp_path / ".callboard", "async def run(wf, args):\n    print('noise')\n", "loud.py")
    server = start(tmp_path, "mcp", stdin=subprocess.PIPE)

    def exchange(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())

    client = {"capabilities": {"elicitation": {}}, "clientInfo": {"name": "test", "version": "1"}}
    exchange(id=1, method="initialize", params={"protocolVersion": "2025-06-18", **client})
    print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=server.stdin)
    call = {"name": "run_workflow", "arguments": {"name": "loud", "wait": True}}
    asked = exchange(id=2, method="tools/call", params=call)
    reply = exchange(id=asked["id"], result={"action": "accept", "content": {"approve": True}})
    assert json.loads(reply["result"]["content"][0]["text"])["status"] == "completed"
    done = collect(server)
    assert (done.status, done.out, done.err) == (0, "", "noise\n")


def test_bad_arguments_are_refused_in_plain_words(mcp):
    for tool, arguments, words in (
        ("team_instruct", {}, "text: it is missing."),
        ("team_inspect", {"offset": -1}, "offset: Expected at least 0."),
        ("team_inspect", {"offset": "x"}, "offset: Expected a whole number."),
        ("run_workflow", {"name": "n", "args": 1}, "args: Expected an object or a list or text."),
    ):
        code, message = mcp.refusal(tool, **arguments)
        assert (code, words in message) == ("BAD_CALL", True), message
