import json
import re
import sys

from support.command import REPOSITORY, callboard
from support.model_server import MODELS, Call

EXAMPLES = REPOSITORY / "examples"
ON_MODEL = ("--model", MODELS["openai"])


def python(folder, example, *arguments):
    return callboard(folder, *arguments, command=[sys.executable, EXAMPLES / example])


def test_the_audit_keeps_only_findings_that_survive(tmp_path, serve):
    def answer(request):
        if request.prompt.startswith("List"):
            return '{"files": ["a.py", "b.py"]}'
        if request.prompt.startswith("Audit"):
            return json.dumps({"findings": [{"line": 1, "claim": "It is wrong."}]})
        return json.dumps({"holds": "a.py" in request.prompt, "reason": "I looked."})

    serve(answer)
    found = callboard(tmp_path, "run", EXAMPLES / "audit.js", *ON_MODEL).json
    assert [[each["file"] for each in found[key]] for key in ("confirmed", "refuted")] == [["a.py"], ["b.py"]]


def test_the_migration_edits_reviews_and_tries_again(tmp_path, serve):
    for name in "abc":
        (tmp_path / f"{name}.py").write_text("old\n")

    def answer(request):
        file = re.search(r"\w\.py", request.prompt)[0]
        now = (tmp_path / file).read_text().strip()
        if request.prompt.startswith("Review"):
            return json.dumps({"approved": now == "new", "objection": "A typo."})
        if request.tool_results or file == "c.py":
            return "Done."
        new = "nwe" if file == "b.py" and "A typo." not in request.prompt else "new"
        return Call("edit", {"path": file, "old_string": now, "new_string": new})

    serve(answer)
    args = json.dumps({"files": ["a.py", "b.py", "c.py", "absent.py"], "change": "Say new."})
    done = callboard(
        tmp_path, "run", EXAMPLES / "migrate.js", *ON_MODEL, "--permissions", "write", "--args", args
    )
    assert [each["status"] for each in done.json] == ["migrated", "migrated", "unchanged", "failed"]
    assert [(tmp_path / f"{name}.py").read_text() for name in "abc"] == ["new\n", "new\n", "old\n"]


def test_the_link_check_finds_a_broken_link(tmp_path):
    (tmp_path / "a.md").write_text("[b](b.md#top), [gone](gone.md), [web](https://example.com)")
    (tmp_path / "b.md").write_text("[a](a.md)")
    done = python(tmp_path, "link_check.py", tmp_path)
    assert (done.status, done.out) == (1, "a.md: gone.md: no such file\n2 pages, 3 links, 1 broken\n")


def test_this_projects_own_pages_have_no_broken_link(tmp_path):
    done = python(tmp_path, "link_check.py", REPOSITORY)
    assert done.status == 0, done.out


def test_every_example_script_is_free_of_lint(tmp_path):
    assert callboard(tmp_path, "lint", *EXAMPLES.glob("*.js"), "--json").json == []
