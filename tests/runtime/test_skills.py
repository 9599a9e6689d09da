"""Agents see skills, load them and read the files beside them, in runs, reviews and teams."""

import json
import re
import threading

import pytest

from callboard.host.launch import launcher
from callboard.host.launch.review import review_args
from callboard.protocol.launch import Launch
from support import acp_agent
from support.agents import PATIENCE
from support.command import callboard
from support.model_server import MODELS, Call, Error, Reply
from support.runs import data_of, dialect, finish, result_of
from support.team_model import TeamModel, deliverable, who
from support.workspaces import commit, put

NOTES = "---\ndescription: Writes notes.\nallowed-tools: Bash\n---\nSee ${CLAUDE_SKILL_DIR}/form.md. !`date`"
LOAD = Call("skill", {"name": "notes"})


@pytest.fixture
def notes(tmp_path, monkeypatch):
    """The folder of one of the user's skills, outside the project."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    folder = tmp_path / "home/.claude/skills/notes"
    put(folder, {"SKILL.md": NOTES, "form.md": "The form.", ".env": "A=b", "run.sh": "echo ran"})
    return folder


@pytest.fixture
def project(tmp_path):
    commit(tmp_path / "project", {"a.txt": "one\n", ".gitignore": "own/\n"})
    return tmp_path / "project"


@pytest.fixture
def start(host, project):
    return lambda **more: host(workspace=project, default_agent=None, model=MODELS["openai"], **more)


def calling(*calls):
    return lambda request: json.dumps(request.tool_results) if request.responses else Reply(calls=calls)


def agent(**options):
    return dialect(f"return agent('go', {json.dumps(options)})")


def read(path):
    return Call("read", {"path": str(path)})


def test_a_model_sees_a_description_and_loads_the_rest(start, serve, notes, tmp_path):
    put(tmp_path, {"home/diary.md": "Mine."})
    (notes / "out.md").symlink_to(tmp_path / "home/diary.md")
    calls = [
        LOAD,
        Call("Skill", {"skill": "/notes v2"}),
        read(notes / "form.md"),
        read("~/.claude/skills/notes/form.md"),
        Call("search", {"pattern": "The form|A=b|Mine", "path": str(notes)}),
        Call("skill", {"name": "note"}),
        *(read(notes / name) for name in (".env", "out.md", "../../../diary.md")),
        Call("shell", {"command": "true"}),
    ]
    server = serve(calling(*calls))
    text, again, form, by_home, found, unknown, secret, *outside, shell = json.loads(
        result_of(start(), agent())
    )
    first, second = server.requests
    assert "- notes: Writes notes." in first.system
    assert "form.md" not in first.system
    assert (first.system, first.tools) == (second.system, second.tools)
    assert f"See {notes}/form.md. !`date`" in text
    assert "have not been run" in text
    assert "form.md, out.md, run.sh]" in text
    assert "Arguments: v2" in again
    assert (form, by_home, found) == ("The form.", "The form.", f"{notes}/form.md:1:The form.")
    assert "Did you mean 'notes'" in unknown
    assert "closed to agents" in secret
    assert all("outside the workspace" in each for each in outside)
    assert "needs the 'shell' permission" in shell


def test_the_summary_names_a_skill_that_is_missing(serve, project):
    server = serve(calling(Call("Skill", {"skill": "deploy"})))
    put(project, {"a.js": agent()})
    done = callboard(project, "run", "a.js", "--model", MODELS["openai"])
    assert "There is no skill 'deploy'" in server.requests[1].tool_results[0]
    assert "The run had no skill 'deploy'. Add it to .claude/skills/" in " ".join(done.err.split())


def test_its_folder_can_be_run_but_not_written(start, serve, notes):
    write = Call("write", {"path": f"{notes}/form.md", "content": "x"})
    serve(calling(write, Call("shell", {"command": f"sh {notes}/run.sh"})))
    written, ran = json.loads(result_of(start(permissions="shell"), agent()))
    assert ("outside the workspace" in written, ran.split()[0]) == (True, "ran")


def test_only_a_task_that_may_load_skills_is_told_of_them(start, serve, notes):
    server, runtime = serve(lambda _: "done"), start()
    for options, offered in [
        ({"tools": ["Read", "Skill"]}, True),
        ({"disallowedTools": ["Grep"]}, True),
        ({"agentType": "Explore"}, True),
        ({"tools": ["Read"]}, False),
        ({"disallowedTools": ["Skill"]}, False),
    ]:
        assert not finish(runtime, agent(**options)).warnings
        request = server.requests[-1]
        assert ("skill" in request.tools, "Writes notes." in request.system) == (offered, offered)
    (notes / "SKILL.md").unlink()
    finish(runtime, agent())
    assert "skill" not in server.requests[-1].tools


def test_an_agent_file_preloads_and_a_change_repeats_no_work(start, serve, notes, project):
    put(project, {".claude/agents/editor.md": "---\ntools: Read\nskills: notes, gone\n---\nEdit."})
    server, runtime = serve(calling(read(notes / "form.md"))), start()
    done = finish(runtime, agent(agentType="editor"))
    assert json.loads(done.result) == ["The form."]
    assert f"See {notes}/form.md." in server.requests[0].system
    assert [("'editor'" in each, "no skill 'gone'" in each) for each in done.warnings] == [(True, True)]
    put(notes, {"SKILL.md": "Changed."})
    put(project, {"new.js": f"{agent(agentType='editor')}\n"})
    assert runtime.resume(done.run_id, script="new.js").wait(PATIENCE).cost.cache_hits == 1


def test_a_run_from_before_skills_keeps_its_results(start, serve, notes, project, monkeypatch):
    put(project, {".claude/agents/editor.md": "---\ntools: Read, Skill\nskills: [notes]\n---\nEdit."})
    serve(lambda _: "done")
    with monkeypatch.context() as patch:
        patch.setattr(launcher, "Launch", lambda task_controls, later_tools, **fields: Launch(**fields))
        run = start().start(source=agent(agentType="editor"))
    # As the first release gave it.
    assert data_of(run, "agent-started")[0]["cacheKey"] == "291ab8402bea0e8de2652c74e636adc2-1"


def test_a_plugins_agent_preloads_its_own_skill_and_reads_its_plugin(start, serve, notes, tmp_path):
    files = {
        ".claude-plugin/plugin.json": '{"name": "kit"}',
        "agents/editor.md": "---\nskills: [notes]\n---\nEdit.",
        "skills/notes/SKILL.md": "---\ndescription: The kit's.\n---\nSee ${CLAUDE_PLUGIN_ROOT}/shared.md.",
        "shared.md": "Shared.",
        "workflows/a.js": agent(agentType="kit:editor"),
    }
    put(kit := tmp_path / "kit", files)
    server = serve(calling(read(kit / "shared.md")))
    assert json.loads(start().start(str(kit / "workflows/a.js")).wait(PATIENCE).result) == ["Shared."]
    assert "- notes: Writes notes.\n- kit:notes: The kit's." in server.requests[0].system
    assert f"See {kit}/shared.md." in server.requests[0].system


def test_a_function_loads_and_preloads_them(host, notes, project):
    put(project, {".claude/agents/editor.md": "---\nskills:\n  - notes\n---\nEdit."})

    def own(task):
        return str(task.instructions == f"Edit.\n\n{task.call_tool('skill', name='notes')['output']}")

    runtime = host({"own": own}, workspace=project, default_agent="own")
    assert result_of(runtime, agent(agentType="editor")) == "True"


def test_every_role_of_a_team_has_them(start, serve, notes, project):
    put(project, {".claude/agents/editor.md": "---\nskills: [notes]\n---\nEdit."})
    server = serve(TeamModel([deliverable("a")]))
    team = start().start_team("Make it.", leaf="editor", permissions="write", allow=["test *"])
    assert team.wait(PATIENCE).status == "completed"
    for request in server.requests:
        assert ("skill" in request.tools, "Writes notes." in request.system) == (True, True)
        assert ("form.md" in request.system) == (who(request) == "work:a")


def test_a_review_and_its_resume_take_them_from_the_base(start, serve, project):
    def skill(word):
        files = {"SKILL.md": f"---\ndescription: {word} rules\n---\n{word} body", "more.md": f"{word} file"}
        return {f".agents/skills/notes/{name}": text for name, text in files.items()}

    commit(project, skill("Base"))
    put(project, skill("Branch") | {".claude/skills/new/SKILL.md": "Branch skill"})
    clean = {"specVerdict": "compliant", "qualityVerdict": "approved"}
    endings = [Error(400)]

    def model(request):
        if not request.responses:
            return LOAD
        if request.responses == 1 and len(endings) > 1:
            folder = re.search(r"folder is (\S+),", request.tool_results[0])[1]
            search = Call("search", {"pattern": "file", "path": folder})
            return Reply(calls=[read(f"{folder}/more.md"), read(".agents/skills/notes/more.md"), search])
        return endings[-1]

    server = serve(model)
    with start() as runtime:
        failed = runtime.start("scoped-review", args=review_args(project)).wait(PATIENCE)
    endings.append(json.dumps(clean | {"unverifiedRequirements": [], "findings": []}))
    assert start().resume(failed.run_id).wait(PATIENCE).status == "completed"
    last = server.requests[-1]
    assert ("Base rules" in last.system, "Branch" in last.system) == (True, False)
    text, *files, found = last.tool_results
    assert ("Base body" in text, files) == (True, ["Base file", "Branch file"])
    assert found.endswith("/more.md:1:Base file")


def test_a_worktree_reads_a_skill_that_git_ignores(start, serve, project):
    put(project, {".claude/skills/own/SKILL.md": "Own.", ".claude/skills/own/form.md": "The form."})
    serve(calling(read(project / ".claude/skills/own/form.md")))
    assert json.loads(result_of(start(), agent(isolation="worktree"))) == ["The form."]


def test_an_acp_agent_preloads_them(host, notes, project, tmp_path):
    put(project, {".claude/agents/editor.md": "---\nskills: [notes]\n---\nEdit."})
    runtime = host(
        workspace=project, acp={"it": {"command": acp_agent.command(tmp_path)}}, default_agent="it"
    )
    assert f"See {notes}/form.md." in result_of(runtime, agent(agentType="editor"))


@pytest.mark.parametrize("halt", ["pause", "stop"])
def test_they_can_be_loaded_after_a_pause_or_a_stop(start, serve, notes, halt):
    asked = threading.Event()

    def model(request):
        if not asked.is_set():
            asked.set()
            # The first host gets no answer, or closing it could cut the calls off.
            request.disconnected.wait(PATIENCE)
        return calling(LOAD, read(notes / "form.md"))(request)

    serve(model)
    with start() as runtime:
        run = runtime.start(source=agent())
        assert asked.wait(PATIENCE)
        getattr(run, halt)()
    text, form = json.loads(start().resume(run.id).wait(PATIENCE).result)
    assert (f"See {notes}/form.md." in text, form) == (True, "The form.")
