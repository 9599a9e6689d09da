import re
import shlex
import subprocess
import sys
from json import dumps

from support.command import REPOSITORY, callboard
from support.model_server import MODELS, Call
from support.workspaces import commit, git

PYTEST = [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]
FILES = {
    "add.py": "def add(a, b):\n    return a - b\n",
    "test_add.py": "from add import add\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    "half.py": "def half(a):\n    return a * 2\n",
    "test_half.py": "from half import half\n\ndef test_half():\n    assert half(3) == 1.5\n",
    "test_fine.py": "def test_fine():\n    assert 1 + 1 == 2\n",
}


def edit(path, old, new):
    return Call("edit", {"path": path, "old_string": old, "new_string": new})


ANSWERS = {
    "test_add.py": [edit("add.py", "a - b", "a + b"), "It subtracted."],
    "test_half.py": [
        edit("half.py", "* 2", "// 2"),
        "Fixed.",
        edit("half.py", "a // 2", "0.5 * a"),
        "It doubled.",
    ],
}


def test_failing_files_are_fixed_apart_then_merged(tmp_path, serve):
    head = commit(tmp_path, FILES)
    server = serve(lambda request: ANSWERS[re.search(r"test_\w+\.py", request.prompt)[0]][request.responses])
    done = callboard(
        tmp_path,
        *("run", REPOSITORY / "examples/fix_tests.js", "--model", MODELS["openai"], "--permissions", "write"),
        *("--allow", f"{shlex.join(PYTEST)} *", "--args", dumps({"pytest": PYTEST})),
    )
    assert done.status == 0, done.err
    assert done.json == {
        "fixed": [
            {"file": "test_add.py", "cause": "It subtracted."},
            {"file": "test_half.py", "cause": "It doubled."},
        ],
        "unfixed": [],
    }
    assert any("assert 1 == 1.5" in request.last_user for request in server.requests)
    assert git(tmp_path, "status", "--porcelain") == ""

    patch = callboard(tmp_path, "diff", "last").out
    assert re.findall(r"^\+ +(.*)", patch, re.MULTILINE) == ["return a + b", "return 0.5 * a"]
    assert callboard(tmp_path, "merge", "last").status == 0
    assert git(tmp_path, "status", "--porcelain").split() == ["M", "add.py", "M", "half.py"]
    assert git(tmp_path, "rev-parse", "HEAD") == head
    assert git(tmp_path, "branch", "--format=%(refname:short)") == "main"
    after = subprocess.run(PYTEST, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in after.stdout
