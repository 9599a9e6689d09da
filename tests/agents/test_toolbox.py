import asyncio
import json
import os
import shutil
import sys

import jsonschema
import pytest

from callboard.agents.tools import search as finding
from callboard.agents.tools.allow_patterns import granted_argv
from callboard.agents.tools.names import LATER_TOOLS, TOOL_NAMES, translate, translate_denied
from callboard.agents.tools.toolbox import MAX_OUTPUT_CHARS, Toolbox, standard_tools
from callboard.protocol.limits import MAX_FILE_BYTES
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import Access, ToolDenied
from callboard.sandbox.checker.pool import Checker
from support.workspaces import commit, fifo, git, put


@pytest.fixture(scope="module")
def shared():
    checker = Checker()
    with asyncio.Runner() as runner:
        yield runner, standard_tools(checker)
        runner.run(checker.close())


@pytest.fixture
def top(tmp_path):
    (tmp_path / "top").mkdir()
    return tmp_path / "top"


@pytest.fixture
def make(shared, top):
    runner, tools = shared

    def make(permissions="shell", allow=(), extra=(), **setup):
        def call(name, /, **arguments):
            result = runner.run(call.box.call(name, arguments))
            json.dumps(result, ensure_ascii=False).encode()
            assert len(result["output"]) <= MAX_OUTPUT_CHARS
            return result

        call.reports = []
        access = Access(str(top), permissions, allow, data_root=str(top / ".callboard"))
        call.box = Toolbox([*tools, *extra], Setup("model", **setup), access, call.reports.append)
        call.names = tuple(tool.name for tool in call.box.offered)
        return call

    return make


@pytest.fixture
def call(make):
    return make()


class HostTool:
    name, description, parameters, needs = "lookup", "", None, "read"

    def __init__(self, function):
        self._function = function

    async def call(self, arguments, access):
        return self._function()


class TestGate:
    def test_schemas_are_flat_and_valid(self, call):
        assert call.names == (*TOOL_NAMES, "skill", "shell_output", "shell_stop")
        for tool in call.box.offered:
            jsonschema.Draft202012Validator.check_schema(tool.parameters)
            assert tool.description
            assert all("type" in each for each in tool.parameters["properties"].values())

    def test_the_set_up_narrows_the_tools(self, make):
        assert make("read").names == make().names
        assert make(tools=("Grep", "edit")).names == ("search", "edit")
        assert make(tools=()).names == ()
        call = make(read_only=True, allow=("*",))
        assert call.names == ("read", "list", "search", "skill")
        assert call("shell", command="true")["code"] == "TOOL_NOT_OFFERED"
        assert call("reed", path="a")["code"] == "UNKNOWN_TOOL"
        assert [each.lack.cause for each in call.reports] == ["A read-only task has no shell tool."]

    def test_a_call_above_the_level_is_refused_and_reported(self, make, top):
        call = make("read")
        refusal = call("write", path="a", content="")
        assert (refusal["ok"], refusal["code"]) == (False, "PERMISSION_DENIED")
        assert refusal["output"] == refusal["message"]
        assert call.reports == [ToolDenied("write", "write", "a")]
        call = make("write")
        assert call("shell", command="touch a")["code"] == "PERMISSION_DENIED"
        assert call.reports == [ToolDenied("shell", "shell", "touch a")]
        assert os.listdir(top) == []

    def test_a_granted_command_runs_without_a_shell(self, make, top):
        put(top, {"a": ""})
        call = make("read", allow=("echo *",))
        assert call("shell", command="echo * ~ 'a;  $b'")["stdout"] == "* ~ a;  $b\n"
        assert call("shell", command="echo > b")["code"] == "PERMISSION_DENIED"
        assert make("shell", allow=("echo *",))("shell", command="echo *")["stdout"] == "a\n"

    @pytest.mark.parametrize("command", ["pytest", " pytest -k 'a or (b)'\n", "git status", "bin/lint"])
    def test_granted(self, command):
        assert granted_argv(command, ["pytest *", "git status", "bin/*"])

    @pytest.mark.parametrize(
        "command",
        [
            *(f"pytest {rest}" for rest in ("; id", "&& id", "| id", "& id", "\nid", "> a", "< a", "'a")),
            *("pytest $(id)", "pytest `id`", 'pytest "$(id)"', "pytest $HOME", "pytest \\"),
            *("pytest-x", "./pytest", "A=1 pytest", "'pytest x'", "git status -s", "bin/../x", ""),
        ],
    )
    def test_not_granted(self, command):
        assert granted_argv(command, ["pytest *", "git status", "bin/*", "'broken"]) is None

    def test_bad_arguments_are_refused(self, call, shared):
        misspelt = call("read", file_path="a")
        assert "Did you mean 'path'?" in misspelt["message"]
        for refusal in (
            misspelt,
            call("read"),
            call("read", path=3),
            call("shell", command="true", timeout_seconds=601),
            call("edit", path="a", old_string="", new_string="x"),
            shared[0].run(call.box.call("read", ["a"])),
        ):
            assert refusal["code"] == "BAD_ARGUMENTS"

    def test_a_hosts_tool_can_neither_raise_nor_flood(self, make):
        assert make(extra=[HostTool(sys.exit)])("lookup")["code"] == "TOOL_FAILED"
        flood = make(extra=[HostTool(lambda: {"ok": True, "output": "\ud800" * 100_000})])("lookup")
        assert "left out" in flood["output"]


class TestFiles:
    def test_write_then_read(self, call):
        assert call("write", path="new/é.txt", content="a\nb\x0c\nc")["ok"]
        whole = call("read", path="new/é.txt", limit=None)
        assert (whole["output"], whole["text"], whole["total_lines"]) == ("a\nb\x0c\nc", "a\nb\x0c\nc", 3)
        part = call("read", path="new/é.txt", offset="2", limit=1)
        assert (part["text"], part["truncated"]) == ("b\x0c\n", True)
        assert "offset=3" in part["output"]
        assert call("read", path="new/é.txt", offset=4)["code"] == "BAD_ARGUMENTS"
        call("write", path="empty", content="")
        assert call("read", path="empty")["text"] == ""

    def test_following_the_notes_reads_all_of_a_long_file(self, call, top):
        text = "short line\n" * 9000 + "x" * 120_000 + "\nend\n"
        put(top, {"long": text})
        assert call("read", path="long")["text"] == text
        seen, onward = "", {}
        while "Go on with " in (output := call("read", path="long", **onward)["output"]):
            page, _, note = output.rpartition("[")
            seen += page.removesuffix("\n") if "column" in note else page
            onward = dict(pair.split("=") for pair in note.partition("with ")[2][:-2].split(", "))
        assert seen + output == text

    @pytest.mark.parametrize(
        ("before", "old", "new", "after"),
        [
            (b"\xef\xbb\xbfa\r\nb\r\nc\r\n", "a\nb", "1\n2\n3", b"\xef\xbb\xbf1\r\n2\r\n3\r\nc\r\n"),
            (b"a\r\nb\r\nc", "\nb\n", "\r\n", b"a\r\nc"),
            (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
            (b"a\r\nb\nc\r\n", "b", "1\n2", b"a\r\n1\n2\nc\r\n"),
            (b"caf\xe9\nb\n", "b", "e\\1", b"caf\xe9\ne\\1\n"),
        ],
    )
    def test_edit_changes_nothing_else(self, call, top, before, old, new, after):
        put(top, {"f": before})
        (top / "f").chmod(0o751)
        assert call("edit", path="f", old_string=old, new_string=new)["replacements"] == 1
        assert (top / "f").read_bytes() == after
        assert (top / "f").stat().st_mode & 0o777 == 0o751

    def test_edit_wants_one_match_unless_told(self, call, top):
        put(top, {"f": "aaa\r\nb\r\nb\r\n"})
        for old, code in {"c": "EDIT_NO_MATCH", "b": "EDIT_AMBIGUOUS", "aa": "EDIT_AMBIGUOUS"}.items():
            assert call("edit", path="f", old_string=old, new_string="x")["code"] == code
        huge = call(
            "edit", path="f", old_string="b", new_string="x" * (MAX_FILE_BYTES // 2), replace_all=True
        )
        assert huge["code"] == "FILE_TOO_LARGE"
        assert (
            call("edit", path="f", old_string="b", new_string="1\n2", replace_all=True)["replacements"] == 2
        )
        assert (top / "f").read_bytes() == b"aaa\r\n1\r\n2\r\n1\r\n2\r\n"

    def test_concurrent_edits_lose_nothing(self, make, shared, top):
        put(top, {"f": "".join(f"<{n}>" for n in range(35))})

        async def main():
            edits = ({"path": "f", "old_string": f"<{n}>", "new_string": f"[{n}]"} for n in range(35))
            await asyncio.gather(*(make().box.call("edit", edit) for edit in edits))

        shared[0].run(main())
        assert (top / "f").read_text() == "".join(f"[{n}]" for n in range(35))


class TestFinding:
    def test_git_decides_what_is_listed(self, call, top):
        commit(top, {".gitignore": "build/\n*.log\n", "a.py": "", "gone": "", "venv/kept.py": ""})
        (top / "gone").unlink()
        put(top, {"new.py": "", "build/x/out.js": "", "logs/a.log": "", ".callboard/data": ""})
        commit(top / "nested", {".gitignore": "skip", "n.py": "", "skip": ""})
        listed = [".gitignore", "a.py", "nested/.gitignore", "nested/n.py", "new.py", "venv/kept.py"]
        assert call("list")["paths"] == listed
        assert call("list", path="logs")["paths"] == []
        assert call("list", path="build")["paths"] == ["build/x/out.js"]

    def test_outside_git_dependency_folders_are_skipped(self, call, top):
        put(top, {"a.js": "", "node_modules/m/i.js": "", "p/__pycache__/a.pyc": "", ".callboard/data": ""})
        assert call("list")["output"] == "a.js"

    @pytest.mark.parametrize("in_git", [False, True])
    def test_links_lead_nowhere_out_of_bounds(self, call, top, in_git):
        put(top, {"../outside/a": "word", ".callboard/data": "word", "a": "word", "folder/a": ""})
        if in_git:
            commit(top, {})
        shutil.rmtree(top / "folder")
        links = {"folder": "../outside", "file": "../outside/a", "root": ".callboard/data", "self": "."}
        for name, target in (links | {"dangling": "none", "alias": "a"}).items():
            (top / name).symlink_to(target)
        fifo(top / "pipe")
        assert call("list")["paths"] == ["a", "alias"]
        assert call("search", pattern="word")["output"] == "a:1:word\nalias:1:word"
        assert call("list", path="folder")["code"] == "PATH_OUTSIDE_WORKSPACE"
        assert call("search", pattern="word", path=".callboard")["code"] == "PATH_HIDDEN"
        assert call("search", pattern="word", path="pipe")["code"] == "NOT_A_FILE"

    def test_listing_runs_no_program_from_gits_settings(self, call, top):
        commit(top, {"a": ""})
        git(top, "config", "core.fsmonitor", "touch ran; false")
        assert call("list")["paths"] == ["a"]
        assert not (top / "ran").exists()

    @pytest.mark.parametrize(
        ("path", "glob", "paths"),
        [
            (".", "*.py", ["a.py", "src/b.py", "src/deep/c.py"]),
            (".", "./*.py", ["a.py"]),
            (".", "src/*", ["src/b.py", "src/d.ts"]),
            (".", "src/deep/", ["src/deep/c.py"]),
            (".", "src/**/[!b].{py,ts}", ["src/d.ts", "src/deep/c.py"]),
            (".", "[a-b].p?", ["a.py", "src/b.py"]),
            ("src", "deep/*.py", ["src/deep/c.py"]),
            ("src", "src/*.ts", ["src/d.ts"]),
        ],
    )
    def test_globs(self, call, top, path, glob, paths):
        put(top, dict.fromkeys(["a.py", "src/b.py", "src/deep/c.py", "src/d.ts"], ""))
        assert call("list", path=path, glob=glob)["paths"] == paths

    @pytest.mark.skipif(sys.platform == "darwin", reason="macOS allows only UTF-8 names")
    def test_odd_file_names_come_out_as_utf_8(self, call, top):
        commit(top, {os.fsdecode(b"caf\xe9"): "word", "né w": "word"})
        assert call("search", pattern="word")["output"] == "caf\ufffd:1:word\nné w:1:word"

    def test_long_results_say_how_to_go_on(self, call, top):
        put(top, {f"{'a' if n < 590 else 'z'}/{n:03}": "word" for n in range(600)})
        listing = call("list")
        assert len(listing["paths"]) == 600
        assert "1-500 of 600. Go on with offset=500" in listing["output"]
        assert "z/ (10)" in listing["output"]
        assert call("list", offset=599)["output"] == "z/599"
        assert "1-200 of 600. Go on with offset=200" in call("search", pattern="word")["output"]
        page = call("search", pattern="word", offset=200, limit=1)
        assert (page["matches"], page["truncated"]) == ([{"path": "a/200", "line": 1, "text": "word"}], True)

    def test_search(self, call, top):
        minified = "x" * 9000 + "todo" + "y" * 9000
        put(top, {"a.py": "\ufeffTODO\r\nno\r\nTODO\r\n", "b.js": minified, "bin": "TODO\0", "large": ""})
        os.truncate(top / "large", MAX_FILE_BYTES + 1)
        found = call("search", pattern="^TODO$")
        assert [(match["path"], match["line"]) for match in found["matches"]] == [("a.py", 1), ("a.py", 3)]
        assert found["output"].endswith("not searched: large]")
        (match,) = call("search", pattern="TODO", ignore_case=True, glob="*.js")["matches"]
        assert match["text"] == f"…{'x' * 100}todo{'y' * 196}…"
        assert call("search", pattern="(")["code"] == "BAD_PATTERN"
        assert call("list", glob="{a")["code"] == "BAD_PATTERN"
        assert call("search", pattern="a", path="missing")["code"] == "FILE_NOT_FOUND"

    def test_a_runaway_regex_is_stopped(self, call, top, monkeypatch):
        monkeypatch.setattr(finding, "SECONDS", 0.2)
        put(top, {"a": "a" * 80 + "!"})
        assert call("search", pattern="(a+)+$")["code"] == "CHECK_TIMEOUT"


class TestShell:
    def test_success_failure_and_timeout(self, call):
        done = call("shell", command="echo a | tr a b")
        assert (done["ok"], done["exit_code"], done["stdout"]) == (True, 0, "b\n")
        failed = call("shell", command="echo out; echo err >&2; exit 2")
        assert (failed["ok"], failed["code"], failed["exit_code"]) == (False, "COMMAND_FAILED", 2)
        assert failed["output"] == "out\n[stderr]\nerr\n[The command exited with code 2.]"
        assert call("shell", command="sleep 600", timeout_seconds=0.05)["code"] == "COMMAND_TIMEOUT"

    def test_long_output_says_how_to_get_the_rest(self, call):
        done = call("shell", command="seq 50000; seq 50000 >&2")
        assert done["output"].count("bytes left out") == 2
        assert done["output"].endswith("send its output to a file.]")


class TestNames:
    def test_translate(self):
        names = ["Read", "Glob", "LS", "grep", "MultiEdit", "WebFetch", "web_search", "mcp__a__b", "Raed"]
        assert translate(names) == (
            ("read", "list", "search", "edit", "web_fetch", "web_search"),
            ("mcp__a__b",),
            ("Raed",),
        )
        assert translate(["*"]).known == (*TOOL_NAMES, *LATER_TOOLS)

    def test_a_scope_never_widens_what_is_allowed(self):
        assert translate(["Bash(git diff:*)"]) == ((), ("Bash(git diff:*)",), ())
        assert translate(["Bash(*)"]).known == ("shell",)
        assert translate_denied(["Bash(rm:*)", "Write", "TodoWrite"]) == ("shell", "write")


def test_an_isolated_childs_file_tools_cannot_reach_the_parent_checkout(shared, top):
    runner, tools = shared
    tree = top / ".callboard/worktrees/run-1/task-1"
    tree.mkdir(parents=True)
    (top / "a.txt").write_text("parent")
    (tree / "link").symlink_to(top)
    box = Toolbox(tools, Setup("model"), Access(str(tree), "write", data_root=str(top / ".callboard")), print)
    for path in (str(top / "a.txt"), "../../../../a.txt", "link/a.txt", "../task-2/a.txt"):
        for tool, arguments in {
            "read": {},
            "search": {"pattern": "parent"},
            "write": {"content": "child"},
            "edit": {"old_string": "parent", "new_string": "child"},
        }.items():
            result = runner.run(box.call(tool, {"path": path, **arguments}))
            assert result["code"] == "PATH_OUTSIDE_WORKSPACE"
    assert (top / "a.txt").read_text() == "parent"


@pytest.mark.parametrize(
    ("command", "said", "last"),
    [
        ("seq 20000; echo oh >&2", "the whole output", b"20000\n\n[stderr]\noh\n"),
        ("yes | head -c 9000000", "the first 8 MiB", b"y\n"),
    ],
)
def test_a_cut_output_is_kept_for_reading(shared, top, tmp_path, command, said, last):
    runner, tools = shared
    box = Toolbox(tools, Setup("model"), Access(str(top), "shell", outputs=str(tmp_path / "kept")), print)
    output = runner.run(box.call("shell", {"command": command}))["output"]
    [kept] = (tmp_path / "kept").iterdir()
    assert said in output
    assert f"read output:{kept.name}" in output
    assert kept.read_bytes().endswith(last)
    assert runner.run(box.call("read", {"path": f"output:{kept.name}", "offset": 10_000, "limit": 1}))["ok"]


@pytest.mark.parametrize(
    "rest", ["; X", "&& X", "|| X", "| X", "& X", "\nX", "$(X)", "`X`", '"$(X)"', "<(X)", "> made"]
)
def test_an_allow_pattern_is_not_stretched(make, top, rest):
    call = make("write", allow=("echo *",))
    assert call("shell", command=f"echo a {rest.replace('X', 'touch made')}")["code"] == "PERMISSION_DENIED"
    assert call("shell", command=f"echo '{rest}'")["stdout"] == f"{rest}\n"
    assert not (top / "made").exists()
