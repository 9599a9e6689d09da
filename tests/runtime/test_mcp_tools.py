import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from callboard.agents.tools.mcp import servers as mcp_servers
from callboard.agents.tools.mcp.config import declared_servers
from callboard.agents.tools.mcp.servers import McpServers
from callboard.agents.tools.toolbox import Toolbox
from callboard.protocol.errors import BadInput, Refusal
from callboard.protocol.settings import McpServer
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import Access, Turn
from support.model_server import MODELS, Call, Reply
from support.runs import dialect, finish, result_of
from support.workers import until

SERVER = str(Path(__file__).parents[1] / "support" / "mcp_server.py")
SMALL = {"command": sys.executable, "args": [SERVER]}
BROKEN = {"command": "sh", "args": ["-c", "echo >> starts; echo no licence >&2; exit 1"]}


def ask(options=None):
    return dialect(f"return agent('go', {json.dumps(options or {})})")


def calling(*calls):
    """A model that makes these calls, and answers with their results."""
    return lambda request: json.dumps(request.tool_results) if request.responses else Reply(calls=calls)


def running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.fixture
def model_host(host):
    return lambda **settings: host(default_agent=None, model=MODELS["openai"], **settings)


@pytest.fixture
def with_tools(tmp_path):
    """Runs `work` with a toolbox that holds one server's tools, and gives what was reported."""

    def run(server, work=None, **setup):
        reports = []

        async def main():
            servers = McpServers(
                declared_servers({"s": McpServer(**server)} if server else {}, str(tmp_path)), str(tmp_path)
            )
            turn = Turn("r", "t", "t", "go", Setup("model", **setup), Access(str(tmp_path), "read"))
            try:
                tools = await servers.tools_for(turn, reports.append)
                if work:
                    await work(Toolbox(tools, turn.setup, turn.access, reports.append))
            finally:
                await servers.close()

        asyncio.run(main())
        return reports

    return run


def test_children_share_a_stdio_server_from_mcp_json(model_host, serve, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("TEST_PYTHON", sys.executable)
    entry = {"command": "${TEST_PYTHON}", "args": [SERVER], "env": {"COLOUR": "${TEST_COLOUR:-teal}"}}
    text = json.dumps({"mcpServers": {"my.s": entry}}, indent=1).replace("\n", "\r\n")
    (tmp_path / ".mcp.json").write_bytes(text.encode("utf-8-sig"))
    server = serve(
        calling(
            Call("mcp__my_s__pid"),
            Call("mcp__my_s__spawn"),
            Call("mcp__my_s__variable", {"name": "COLOUR"}),
            Call("mcp__my_s__variable", {"name": "OPENAI_API_KEY"}),
            Call("mcp__my_s__complain"),
            Call("mcp__my_s__store", {"text": "a"}),
        )
    )
    runtime = model_host()
    both = dialect("return parallel([() => agent('a'), () => agent('b')])")
    first, second = map(json.loads, result_of(runtime, both))
    pid, grandchild, colour, key, complaint, stored = first
    assert (second[0], colour, key) == (pid, "teal", "unset")
    assert "no such ticket" in complaint
    assert "needs the 'write' permission" in stored
    everything = {name for name in server.requests[0].tools if name.startswith("mcp__")}
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in everything)

    server.script = lambda request: "done"
    (odd,) = (name for name in everything if "odd" in name)
    for options, expected in [
        ({"readOnly": True}, everything - {"mcp__my_s__store"}),
        ({"tools": ["mcp__my.s"]}, everything),
        ({"tools": ["mcp__my_s__add", "mcp__my.s__odd.name-" + "x" * 60]}, {"mcp__my_s__add", odd}),
        ({"tools": ["mcp__my_s__*"], "disallowedTools": ["mcp__my_s__die"]}, everything - {"mcp__my_s__die"}),
        ({"disallowedTools": ["mcp__my_s"]}, set()),
        ({"tools": ["Read"]}, set()),
    ]:
        result_of(runtime, ask(options))
        assert {name for name in server.requests[-1].tools if name.startswith("mcp__")} == expected, options

    assert running(pid)
    runtime.close()
    assert not any(map(running, (pid, grandchild, second[1])))
    assert "noise" not in capfd.readouterr().err


def test_an_http_server_gets_its_headers_and_its_loss_is_an_error(model_host, serve):
    with subprocess.Popen([sys.executable, SERVER, "http"], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
            server = serve(
                calling(Call("mcp__web__header", {"name": "x-team"}), Call("mcp__web__store", {"text": "a"}))
            )
            runtime = model_host(mcp={"web": {"url": url, "headers": {"X-Team": "blue"}, "needs": "read"}})
            assert json.loads(result_of(runtime, ask())) == ["blue", "stored a"]
            server.script = calling(Call("mcp__web__die"))
            assert "'web' was lost" in result_of(runtime, ask())
        finally:
            process.kill()


def test_calls_are_cancelled_time_out_and_outlast_a_death(with_tools, monkeypatch):
    async def work(box):
        hanging = asyncio.create_task(box.call("mcp__s__hang", {}))
        await box.call("mcp__s__until", {"state": "hanging"})
        hanging.cancel()
        assert (await box.call("mcp__s__until", {"state": "released"}))["output"] == "released"
        with monkeypatch.context() as patch:
            patch.setattr(mcp_servers, "CALL_SECONDS", 0.01)
            assert (await box.call("mcp__s__hang", {}))["code"] == "TOOL_TIMEOUT"
        assert (await box.call("mcp__s__die", {}))["code"] == "MCP_UNAVAILABLE"
        assert (await box.call("mcp__s__add", {"a": 1, "b": 2}))["output"] == "3"

    (remark,) = with_tools(SMALL, work, worktree=True)
    assert "do not confine its tools" in remark.warning


def test_a_broken_server_is_tried_once_and_only_if_it_is_wanted(model_host, serve, tmp_path):
    serve(lambda request: "done")
    runtime = model_host(mcp={"bad": BROKEN})
    result_of(runtime, ask({"tools": ["Read"]}))
    assert not (tmp_path / "starts").exists()
    done = finish(runtime, dialect("return [await agent('a'), await agent('b')]"))
    assert done.result == ["done", "done"]
    (warning,) = (each for each in done.warnings if "MCP" in each)
    assert "'bad' could not start: it said: no licence" in warning
    assert finish(runtime, ask({"tools": ["mcp__bad__add"]})).result is None
    assert (tmp_path / "starts").read_text() == "\n"


def test_a_task_that_names_a_broken_server_is_refused(with_tools):
    with pytest.raises(Refusal, match="no-such-program") as caught:
        with_tools({"command": "no-such-program"}, tools=("mcp__s__add",))
    assert caught.value.code == "MCP_UNAVAILABLE"


def test_a_silent_server_is_given_up_and_ended(with_tools, monkeypatch, tmp_path):
    from callboard.agents.tools.mcp.connection import Link

    async def once_it_runs(link, seconds, ready=Link.ready):
        await asyncio.to_thread(until, lambda: any(each.read_text() for each in tmp_path.glob("pid")))
        await ready(link, seconds)

    monkeypatch.setattr(Link, "ready", once_it_runs)
    monkeypatch.setattr(mcp_servers, "START_SECONDS", 0.2)
    (remark,) = with_tools({"command": "sh", "args": ("-c", "echo $$ > pid; exec tail -f /dev/null")})
    assert "'s' could not start: it did not answer" in remark.warning
    assert not running((tmp_path / "pid").read_text().strip())


def test_a_missing_sdk_is_named_with_its_remedy(with_tools, monkeypatch):
    monkeypatch.delitem(sys.modules, "callboard.agents.tools.mcp.connection", raising=False)
    monkeypatch.setitem(sys.modules, "mcp", None)
    (remark,) = with_tools(SMALL)
    assert "pip install 'callboard[mcp]'" in remark.warning


def test_an_unset_variable_keeps_only_that_server_from_starting(with_tools, tmp_path):
    entry = {"command": "sh", "env": {"TOKEN": "${TEST_NO_SUCH_TOKEN}"}}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    (remark,) = with_tools(None)
    assert "set TEST_NO_SUCH_TOKEN" in remark.warning


def test_a_tool_of_no_configured_server_is_a_warning(model_host, serve):
    serve(lambda request: "done")
    done = finish(model_host(), ask({"tools": ["Read", "mcp__jira__find"]}))
    assert done.result == "done"
    assert any("no tool 'mcp__jira__find'" in each for each in done.warnings)


def test_the_sdk_is_not_imported_without_a_server(tmp_path):
    code = (
        "import sys; from callboard.agents.tools.mcp.servers import McpServers;"
        " McpServers({}, '.'); print('mcp' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "False\n"


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('{\n"mcpServers": {,}}', "line 2"),
        ('{"mcpServers": []}', "mcpServers"),
        ('{"mcpServers": {"a": {}}}', "mcpServers.a"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "args"),
    ],
)
def test_a_malformed_file_is_refused_at_once(host, tmp_path, text, place):
    (tmp_path / ".mcp.json").write_text(text)
    with pytest.raises(BadInput, match=rf"\.mcp\.json.*{place}") as caught:
        host()
    assert caught.value.code == "BAD_MCP_CONFIG"


def test_mcp_json_can_be_turned_off(host, tmp_path):
    (tmp_path / ".mcp.json").write_text("not even JSON")
    assert host(mcp_json=False).runs() == []


def test_callboards_own_entry_in_mcp_json_does_not_reach_children(tmp_path):
    servers = {
        "a": {"command": "/x/bin/callboard", "args": ["mcp", "--permissions", "write"]},
        "b": {"command": "python", "args": ["-m", "callboard", "--root", "r", "mcp"]},
        "c": {"command": "mcp", "args": ["--folder", "/src/callboard"]},
    }
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    assert list(declared_servers({}, str(tmp_path))) == ["c"]
