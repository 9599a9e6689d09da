"""Closed files, deny rules, a worktree's paths, stale writes and the forms of files."""

import asyncio
import os
import re

import pytest

from callboard import Runtime
from callboard.agents.acp.calls import ToolCall
from callboard.agents.acp.permissions import AcpPermissions
from callboard.agents.tools.toolbox import Toolbox, standard_tools
from callboard.protocol.errors import Refusal
from callboard.protocol.settings import Secrets
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import Access, Turn, WorktreeView
from callboard.sandbox.checker.pool import Checker
from callboard.sandbox.evidence.materialize import materialize
from callboard.sandbox.files import search
from callboard.sandbox.files.deny_rules import why_command_denied
from callboard.sandbox.files.paths import read_text
from callboard.sandbox.files.secret_files import closed_paths
from support.workspaces import commit, put


@pytest.fixture(scope="module")
def shared():
    checker = Checker()
    with asyncio.Runner() as runner:
        yield runner, standard_tools(checker)
        runner.run(checker.close())


@pytest.fixture
def top(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "top").mkdir()
    return tmp_path / "top"


@pytest.fixture
def agent(shared, top):
    """Each call is a new turn of the task with that name."""
    runner, tools = shared

    def agent(name="a", kind="model", **fields):
        usual = {"workspace": str(top), "permissions": "shell", "secrets": Secrets()}
        access = Access(**usual | fields, outputs=str(top.parent / "outputs" / name))
        box = Toolbox(tools, Setup(kind), access, lambda report: None)
        return lambda tool, /, **arguments: runner.run(box.call(tool, arguments))

    return agent


class TestClosedFiles:
    def test_defaults(self, agent, top):
        closed = [
            "example.com.key",
            "schema-registry.env",
            "dist.keystore",
            ".env",
            "a/.env.local",
            "prod.env",
            "id_ed25519",
            "k.pem",
            ".aws/credentials",
            ".netrc",
        ]
        ordinary = [
            ".env.example",
            "id_rsa.pub",
            "credentials.py",
            "b/.env/bin/python",
            "node_modules/m/.env",
        ]
        put(top, dict.fromkeys(closed + ordinary, "word"))
        put(top, {"ca.pem": "-----BEGIN CERTIFICATE-----", ".npmrc": "save-exact=true"})
        (top / "alias").symlink_to(".env")
        call = agent()
        for path in (*closed, "alias", f"{top}/a/../.env"):
            assert "[secrets] allow" in call("read", path=path)["message"]
            assert call("search", path=path, pattern="w")["code"] == "PATH_CLOSED"
            assert call("write", path=path, content="")["code"] == "PATH_CLOSED"
            assert call("edit", path=path, old_string="w", new_string="x")["code"] == "PATH_CLOSED"
        assert all(call("read", path=path)["ok"] for path in (*ordinary, "ca.pem", ".npmrc"))
        assert {match["path"] for match in call("search", pattern="word")["matches"]} == set(ordinary[:-1])
        assert not {*closed, "alias"} & set(call("list")["paths"])
        assert call("write", path="new/.env", content="")["ok"]
        assert read_text(".env", Access(str(top), "read", secrets=Secrets()).for_script()) == "word"

    def test_settings_and_rules(self, agent, top):
        put(top, dict.fromkeys([".env", ".env.test", "prod.yml", "x/secrets/a", "gen/a", "x/gen/a"], "word"))
        rules = ("Read(./secrets/**)", "Edit(/gen/**)", "Read(.env.test)")
        call = agent(secrets=Secrets(deny=("prod.yml",), allow=(".env*",)), deny=rules)
        assert call("list")["paths"] == [".env", "gen/a", "x/gen/a"]
        assert "Read(./secrets/**)" in call("list", path="x/secrets")["message"]
        for path in ("gen/a", "gen/new", "secrets/new", "prod.yml"):
            assert call("write", path=path, content="")["code"] == "PATH_CLOSED"
        assert call("write", path="x/gen/a", content="")["ok"]

    def test_paths_to_mask(self, top):
        home = top.parent / "home"
        put(home, dict.fromkeys([".ssh/id", ".netrc", "notes/a.txt", "notes/b.md"], ""))
        commit(top, {".gitignore": ".env", ".env": "", ".env.example": "", "secrets/.env": "", "gen/a": ""})
        rules = ("Read(secrets/**)", "Edit(/gen)", "Read(~/notes/*.txt)")
        access = Access(str(top), "shell", secrets=Secrets(), deny=rules)
        hidden = [home / ".netrc", home / ".ssh", home / "notes/a.txt", top / ".env", top / "secrets"]
        assert closed_paths(access) == (list(map(str, hidden)), [str(top / "gen")])
        put(top, {"gen/new.key": ""})
        assert str(top / "gen/new.key") in closed_paths(access)[0]
        assert closed_paths(access.for_script()) == ([], [])

    def test_a_team_cannot_copy_one_into_the_open(self, top):
        put(top, {".env": "word"})
        access = Access(str(top), "write", secrets=Secrets())
        with pytest.raises(Refusal) as refused:
            materialize(
                "copy", ".env", "a", access, scopes=(".",), overwrite=True, expect_sha256=None, max_bytes=9
            )
        assert refused.value.code == "MATERIALIZE_PERMISSION_DENIED"

    @pytest.mark.parametrize(
        ("permissions", "kind", "given", "admitted"),
        [
            ("shell", "read", {"path": "alias"}, False),
            ("shell", "read", {"path": "~/.ssh/id"}, False),
            ("shell", "edit", {"path": "gen/a"}, False),
            ("shell", "read", {"path": "gen/a"}, True),
            ("shell", "execute", {"command": ["bash", "-lc", "ls; rm a"]}, False),
            ("shell", "execute", {"command": "ls"}, True),
            ("write", "edit", {"path": ".claude/settings.json"}, False),
        ],
    )
    def test_acp_requests(self, top, permissions, kind, given, admitted):
        put(top, {".env": ""})
        (top / "alias").symlink_to(".env")
        access = Access(str(top), permissions, secrets=Secrets(), deny=("Edit(gen/**)", "Bash(rm:*)"))
        gate = AcpPermissions(Turn("run", "task", "name", "", Setup("acp"), access), lambda report: None)
        assert (
            asyncio.run(gate.admits(ToolCall({"kind": kind, "rawInput": given}), possible=True)) == admitted
        )

    def test_protected_files(self, agent, top):
        put(top, {"config/a": "", "sub/real/a": ""})
        (top / ".claude").symlink_to("config")
        (top / "sub/.claude").symlink_to("real")
        for path in ("config/settings.json", "sub/.claude/settings.json", ".worktreeinclude", ".callboard/x"):
            assert agent()("write", path=path, content="")["code"] == "PATH_PROTECTED"
        assert agent()("write", path=".claude/agents/a.md", content="")["ok"]


class TestDeniedCommands:
    RULES = ("Bash(rm:*)", "Bash(git push *)", "Bash(npm publish)", "Bash(* --force)")

    @pytest.mark.parametrize(
        "line",
        [
            *("rm", "ls && rm a", "ls|rm a", "ls\nrm a", "(rm a)", "{ rm a; }", "if x; then rm a; fi"),
            *("A=1 /bin/rm a", "'r'm a", "\\rm a", "2>x rm a", "npm  publish >log 2>&1", "git \\\n push"),
            *(
                "timeout -s KILL 5 nice rm a",
                "env -i A=1 rm",
                "ls | xargs -I {} rm {}",
                "find . -exec rm {} +",
            ),
            *(
                "bash -lc 'ls; rm a'",
                "eval 'rm a'",
                'echo "$(rm a)"',
                "echo `rm a`",
                "cat <(rm a)",
                "x --force",
            ),
            *("sh <<E\nrm a\nE", "cat <<E\n$(rm a)\nE", "cat <<'E'\nit's\nE\nrm a", "ls # it's\nrm a"),
            "$(" * 5000,
        ],
        ids=lambda line: line[:30],
    )
    def test_denied(self, line):
        assert why_command_denied(self.RULES, line)

    @pytest.mark.parametrize(
        "line",
        [
            *(
                "rmdir a",
                "echo rm a",
                "echo 'a; rm b'",
                'git commit -m "git push; rm a"',
                "npm publish --dry-run",
            ),
            *(
                "cat <<'E'\nrm a\n$(rm a)\nE",
                "timeout 5 echo rm",
                "command -v rm",
                "ls # rm",
                "echo '",
                "a >",
            ),
        ],
    )
    def test_not_denied(self, line):
        assert why_command_denied(self.RULES, line) is None

    @pytest.mark.parametrize("grant", [{}, {"permissions": "read", "allow": ("rm *",), "attended": True}])
    def test_a_rule_outranks_every_grant(self, agent, top, grant):
        put(top, {"a": ""})
        assert agent(deny=self.RULES, **grant)("shell", command="rm a")["code"] == "PERMISSION_DENIED"
        assert (top / "a").exists()

    def test_a_bare_name_denies_the_tool(self, agent):
        call = agent(deny=("Bash", "Edit", "WebFetch"))
        assert call("shell", command="true")["code"] == "PERMISSION_DENIED"
        assert call("write", path="a", content="")["code"] == "PERMISSION_DENIED"
        assert call("list")["ok"]


def test_a_worktree_answers_to_the_projects_paths(agent, top):
    tree = top / ".callboard/worktrees/w"
    put(top, {"src/a.py": "main", "node_modules/m/i.js": "dependency"})
    put(tree, {"src/a.py": "tree", "private/a": "tree"})
    (tree / "alias").symlink_to(top / "src/a.py")
    (top / "node_modules/own").symlink_to("../src")
    view = WorktreeView(str(tree), str(top), "branch", ("node_modules",))
    call = agent(
        workspace=str(tree), data_root=str(top / ".callboard"), worktree=view, deny=(f"Read(/{top}/private)",)
    )
    for path in ("src/a.py", f"{top}/src/a.py", f"{tree}/src/a.py", "alias", "node_modules/own/a.py"):
        assert call("read", path=path)["text"] == "tree"
    assert call("list", path=str(top), glob=f"{top}/src/*.py")["paths"] == ["src/a.py"]
    assert call("search", pattern="tree")["output"] == "alias:1:tree\nsrc/a.py:1:tree"
    assert (
        call("search", pattern="dep", path="node_modules/m")["output"] == "node_modules/m/i.js:1:dependency"
    )
    assert call("write", path="node_modules/m/i.js", content="")["code"] == "PATH_PROTECTED"
    assert call("read", path="../x")["message"].endswith(f"workspace, {top}.")
    assert call("write", path=f"{top}/src/a.py", content="new")["ok"]
    assert ((top / "src/a.py").read_text(), (tree / "src/a.py").read_text()) == ("main", "new")


class TestStaleWrites:
    def test_a_change_is_not_overwritten_until_all_of_it_is_read(self, agent, top):
        put(top, {"f": "1\n2\n"})
        agent("a")("read", path="f")
        agent("b")("read", path="f")
        assert agent("b")("write", path="f", content="1\n2\nb\n")["ok"]
        call = agent("a")
        assert call("edit", path="f", old_string="1", new_string="one")["ok"]
        call("read", path="f", limit=1)
        assert call("write", path="./f", content="a")["code"] == "FILE_CHANGED"
        assert call("read", path="f")["text"] == "one\n2\nb\n"
        assert call("write", path="f", content="a")["ok"]
        assert call("edit", path="f", old_string="a", new_string="b")["ok"]
        assert call("write", path="f", content="c")["ok"]

    def test_deletion_and_creation_are_changes(self, agent, top):
        call = agent()
        put(top, {"f": ""})
        call("read", path="f")
        (top / "f").unlink()
        assert call("write", path="f", content="a")["code"] == "FILE_CHANGED"
        assert call("read", path="f")["code"] == "FILE_NOT_FOUND"
        put(top, {"f": "theirs"})
        assert call("write", path="f", content="a")["code"] == "FILE_CHANGED"

    def test_a_file_that_was_not_read_is_replaced(self, agent, top):
        put(top, {"f": b"\0\xff"})
        assert all(agent(name)("write", path="f", content=name)["ok"] for name in "aba")
        agent(kind="function")("read", path="f")
        put(top, {"f": "other"})
        assert agent(kind="function")("write", path="f", content="afresh")["ok"]

    def test_in_a_run(self, top):
        def work(task):
            text = task.call_tool("read", path="f")["text"]
            put(top, {"f": "theirs"})
            return [
                task.call_tool("write", path="f", content=text)["code"],
                task.call_tool("read", path=".env")["code"],
            ]

        put(
            top,
            {
                "f": "",
                ".env": "",
                "w.js": "export const meta = {name: 'w', description: 'd'}\nreturn await agent('x')",
            },
        )
        with Runtime(
            top / ".callboard", top, agents={"work": work}, default_agent="work", permissions="write"
        ) as runtime:
            result = runtime.start(top / "w.js").wait().result
        assert re.findall("[A-Z_]+", str(result)) == ["FILE_CHANGED", "PATH_CLOSED"]


class TestForms:
    @pytest.mark.parametrize(
        ("before", "after"),
        [
            (b"a\r\nb\r\n", b"a\r\nnew\r\nb\r\n"),
            (b"\xef\xbb\xbfa\nb", b"\xef\xbb\xbfa\nnew\nb"),
            (b"\xef\xbb\xbfa\r\nb\r\r\n", b"\xef\xbb\xbfa\r\nnew\r\nb\r\r\n"),
            (b"a\nb\r\nc\nb\n", b"a\nnew\r\nb\r\nc\nnew\nb\n"),
        ],
    )
    def test_write_keeps_the_form(self, agent, top, before, after):
        put(top, {"f": before})
        call = agent()
        call("write", path="f", content=call("read", path="f")["text"])
        assert (top / "f").read_bytes() == before
        call("write", path="f", content=call("read", path="f")["text"].replace("b", "new\nb"))
        assert (top / "f").read_bytes() == after

    @pytest.mark.parametrize(("encoding", "code"), [("latin-1", "NOT_UTF8"), ("utf-16", "BINARY_FILE")])
    def test_another_encoding_is_refused(self, agent, top, encoding, code):
        put(top, {"f": "café x".encode(encoding)})
        call = agent()
        call("read", path="f")
        assert call("write", path="f", content="café y")["code"] == "NOT_UTF8"
        assert call("edit", path="f", old_string="x", new_string="é")["code"] == code
        assert call("edit", path="f", old_string="caf\ufffd", new_string="e")["code"] == code
        assert (top / "f").read_bytes() == "café x".encode(encoding)


class TestSearch:
    def test_context(self, agent, top):
        put(top, {"f": "1\nx\nx\n4\n5\n6\nx\n"})
        found = agent()("search", pattern="x", context=1)
        assert found["output"] == "f-1-1\nf:2:x\nf:3:x\nf-4-4\n--\nf-6-6\nf:7:x"
        assert found["matches"][0] == {"path": "f", "line": 2, "text": "x", "before": ["1"], "after": ["x"]}

    @pytest.mark.parametrize("in_git", [False, True])
    def test_git_changes_no_result(self, top, monkeypatch, in_git):
        texts = ["\ufeffword\r\n", "WORD", "\u0130s", "café", "CAFÉ", "a.b", "ab", "wd 12", "none"]
        put(top, {f"d/{at}": text for at, text in enumerate(texts)})
        if in_git:
            commit(top, {})
        monkeypatch.setattr(search, "_MANY_FILES", 0)
        scope = {"access": {"workspace": str(top), "permissions": "read"}, "path": ".", "glob": ""}
        scope["environment"] = {"PATH": os.environ["PATH"]}
        for pattern in (
            "^word$",
            "(?i)word",
            "(?i:WO)rd",
            "(?i)is",
            "(?i)café",
            "é",
            r"a\.?b",
            "w(or)?d",
            r"ab|\d+",
            "^(?!word)",
        ):
            wanted = [
                f"d/{at}" for at, text in enumerate(texts) if re.search(pattern, text.strip("\ufeff\r\n"))
            ]
            found = search.search(scope, pattern, False, 0, [0, 99], 10)["matches"]
            assert [match["path"] for match in found] == wanted, pattern
        assert search.search(scope, "word", False, 0, [0, 99], -1)["stopped"] == "d/0"
