"""A Python file is read without being run, and runs only under a grant for its text."""

import hashlib
import shutil
import sys

import pytest

from callboard import BadInput
from callboard.host.launch.dry_run import dry_run
from callboard.host.scripts.loader import ScriptLoader
from callboard.protocol.control import ResumeRun, Terms
from callboard.sandbox.lint.python import inspect
from support.agents import PATIENCE
from support.command import REPOSITORY, callboard
from support.model_server import MODELS

MARKING = '''"""Leaves a mark
when it is executed.

More."""
from __future__ import annotations
import dataclasses, pathlib

with pathlib.Path({marks!r}).open("a") as marks:
    marks.write("x")

@dataclasses.dataclass
class Said:
    text: str | None

async def run(wf, args):
    result = await wf.run_agent({word!r}, agent_type=args.get("agent", "echo"))
    return Said(result and result.final_text)
'''


class Marking:
    def __init__(self, folder):
        self._marks = folder / "marks"
        self.path = folder / ".callboard" / "workflows" / "marking.py"
        self.path.parent.mkdir(parents=True)
        self.write("one")

    def write(self, word):
        self.text = MARKING.format(marks=str(self._marks), word=word)
        self.path.write_text(self.text)

    @property
    def executions(self):
        return len(self._marks.read_text()) if self._marks.exists() else 0


@pytest.fixture
def file(tmp_path):
    return Marking(tmp_path)


def unapproved(run):
    done = run.wait(PATIENCE)
    return done.status == "failed" and "needs approval" in done.error


@pytest.mark.parametrize("mode", ["never", "generated-and-local", "always"])
def test_invariant_07_python_runs_only_after_a_grant_for_its_hash(host, file, tmp_path, mode):
    runtime = host(approval_mode=mode)
    with ScriptLoader(runtime.root) as loader:
        (entry,) = (each for each in loader.listing(tmp_path).entries if each.name == "marking")
    assert (entry.valid, entry.description) == (True, "Leaves a mark when it is executed.")
    first = runtime.start("marking")
    assert unapproved(first)
    assert unapproved(runtime.start(file.path, model="rehearsal"))
    assert unapproved(runtime.rerun(first.id))
    assert unapproved(runtime.resume(first.id))
    with pytest.raises(BadInput) as refused:
        dry_run(runtime.root, runtime.settings, ResumeRun(Terms({}), first.id))
    assert (refused.value.code, file.executions) == ("NOT_GRANTED", 0)

    modules = set(sys.modules)
    granted = runtime.start("marking", approved=True)
    assert granted.wait(PATIENCE).result == {"text": "one"}
    digest = hashlib.sha256(file.text.encode()).hexdigest()
    assert [each.name for each in (runtime.root / "grants").iterdir()] == [digest]
    assert not [
        name for name in set(sys.modules) - modules if "marking" in name or "callboard_workflow" in name
    ]
    assert list(file.path.parent.iterdir()) == [file.path]

    file.write("two")
    assert unapproved(runtime.start("marking"))
    assert unapproved(runtime.rerun("marking"))
    assert unapproved(runtime.resume(granted.id, script=file.path))
    assert file.executions == 1


def test_a_grant_outlasts_its_host_but_covers_no_run_that_a_model_starts(host, file):
    with host() as runtime:
        first = runtime.start(file.path, approved=True)
        first.wait(PATIENCE)
    file.path.write_bytes(b"\xef\xbb\xbf" + file.text.replace("\n", "\r\n").encode())
    runtime = host(approval_mode="never")
    assert runtime.start(file.path).wait(PATIENCE).result == {"text": "one"}
    generated = runtime.start(file.path, generated=True)
    assert unapproved(generated)
    assert unapproved(runtime.rerun(generated.id))
    file.write("two")
    assert runtime.rerun(first.id).wait(PATIENCE).result == {"text": "one"}
    next((runtime.root / "grants").iterdir()).unlink()
    assert unapproved(runtime.rerun(first.id))


def test_a_grant_that_came_with_a_copy_of_the_project_is_void(host, file, tmp_path):
    with host() as runtime:
        runtime.start(file.path, approved=True).wait(PATIENCE)
    shutil.copytree(runtime.root / "grants", tmp_path / "copy" / ".callboard" / "grants")
    elsewhere = host(workspace=tmp_path / "copy")
    assert unapproved(elsewhere.start(file.path))
    elsewhere.start(file.path, approved=True).wait(PATIENCE)
    assert elsewhere.start(file.path).wait(PATIENCE).status == "completed"


def test_what_the_question_shows_is_what_runs(runtime, file):
    denied = runtime.start(file.path, attended=True)
    runtime.answer(runtime.questions()[0].id, False)
    assert (denied.wait(PATIENCE).status, file.executions) == ("denied", 0)
    run = runtime.start(file.path, attended=True)
    (question,) = runtime.questions()
    assert question.source == file.text
    assert "full authority" in question.text
    file.write("swapped")
    runtime.answer(question.id, True)
    assert run.wait(PATIENCE).result == {"text": "one"}


def test_a_dry_run_plays_a_granted_file_and_grants_nothing(host, file):
    runtime = host(approver=lambda question: True)
    run = runtime.start(file.path, args={"agent": "fail"})
    run.wait(PATIENCE)
    played = dry_run(runtime.root, runtime.settings, ResumeRun(Terms({}), run.id))
    assert [item.title for item in played.first] == ["one"]
    file.write("two")
    played = dry_run(
        runtime.root, runtime.settings, ResumeRun(Terms({}, approved=True), run.id, str(file.path))
    )
    assert [item.title for item in played.first] == ["two"]
    assert len(list((runtime.root / "grants").iterdir())) == 1


def test_inline_text_is_never_python(runtime, file):
    with pytest.raises(BadInput) as refused:
        runtime.start(source=file.text, approved=True)
    assert (refused.value.code, file.executions) == ("BAD_SCRIPT", 0)


def test_a_manifest_governs_the_run(runtime, tmp_path):
    manifest = {
        "name": "strict",
        "description": "Takes a number.",
        "phases": ["only"],
        "readOnly": True,
        "maxAgents": 1,
        "maxConcurrency": 1,
        "patterns": ["tournament"],
        "inputSchema": {"type": "integer"},
    }
    path = tmp_path / "a.py"
    path.write_text(f"manifest = {manifest!r}\nasync def run(wf, n):\n    return 1 / n")
    with pytest.raises(BadInput) as refused:
        runtime.start(path, args="x", approved=True)
    assert refused.value.code == "BAD_ARGS"
    done = runtime.start(path, args=0, approved=True).wait(PATIENCE)
    assert (done.workflow, done.error) == ("strict", "a.py:3: ZeroDivisionError: division by zero")


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        ("x = 1\nasync def run(wf:\n", "SYNTAX", 2),
        ("async def run(wf): pass\nawait run(1)", "SYNTAX", 2),
        ("x = '\0'", "SYNTAX", 1),
        ("x = " + "-" * 100_000 + "1", "SYNTAX", 1),
        ("x = 1", "NO_ENTRY_POINT", 1),
        ("\ndef run(wf, args): pass", "NO_ENTRY_POINT", 2),
        ("async def run(wf, args, more): pass", "NO_ENTRY_POINT", 1),
        ("async def run(wf): pass\nmeta = dict(name='a')", "BAD_META", 2),
        ("async def run(wf): pass\nmeta = {'name': 1}", "BAD_META", 2),
        ("async def run(wf): pass\nmanifest = {'name': 'a'}", "BAD_CAPSULE", 2),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_flawed_file_is_refused_with_its_line(text, code, line):
    found = inspect(text, "a.py")
    assert (found.source, [(each.code, each.line) for each in found.findings]) == (None, [(code, line)])


def test_meta_names_and_describes():
    text = (
        "meta = {'name': 'n', 'description': 'd', 'phases': ['a', {'title': 'b'}]}\nasync def run(wf): pass"
    )
    source = inspect(text, "a.py").source
    assert (source.name, source.description, source.phases) == ("n", "d", ("a", "b"))


def test_the_example_keeps_what_survives_a_second_look(tmp_path, serve):
    def answer(request):
        if request.prompt.startswith("List"):
            return '{"claims": ["It has a cache.", "It has a GUI."]}'
        return '{"holds": %s, "reason": "I looked."}' % ("true" if "cache" in request.prompt else "false")

    serve(answer)
    (tmp_path / "README.md").write_text("It has a cache and a GUI.")
    example = REPOSITORY / "examples" / "fact_check.py"
    done = callboard(tmp_path, "run", example, "--yes", "--model", MODELS["openai"])
    assert done.json == {
        "checked": 2,
        "wrong": [{"file": "README.md", "claim": "It has a GUI.", "reason": "I looked."}],
        "unchecked": [],
    }
