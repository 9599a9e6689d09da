"""The manual's examples run, its links resolve, and its tables cover what exists."""

import json
import re
import shlex
import sys
import types
from pathlib import Path
from typing import get_args

import click
import pytest
import yaml
from click.testing import CliRunner
from msgspec import Struct

from callboard import Runtime
from callboard.cli import main
from callboard.host.live import actor_system as parts
from callboard.host.project.inputs import load_settings
from callboard.protocol.events import RunEventData
from callboard.protocol.settings import Settings
from callboard.protocol.teams.events import TeamEventData
from callboard.testing import run_workflow
from support.agents import PATIENCE
from support.command import REPOSITORY
from support.runs import dialect, git, make_repository

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in REPOSITORY.glob("docs/*.md"))]
CONTRIBUTORS_PAGES = ("docs/architecture.md", "docs/extending.md", "docs/testing.md")
FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
COMMANDS = main.commands | {f"team {name}": each for name, each in main.commands["team"].commands.items()}


def page(name):
    return (REPOSITORY / name).read_text()


def prose(name):
    return FENCED.sub("", page(name))


def blocks(name, language):
    return [text for found, text in FENCED.findall(page(name)) if found == language]


def every(language):
    return [(name, text) for name in PAGES for text in blocks(name, language)]


@pytest.fixture(autouse=True)
def _in_an_empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def example(monkeypatch):
    """Runs a page's Python blocks as one module, and gives it."""

    def run(name):
        module = types.ModuleType("manual_example")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        Path("example.py").write_text("\n\n".join(blocks(name, "python")))
        exec(compile(Path("example.py").read_text(), Path("example.py").resolve(), "exec"), vars(module))
        return module

    return run


def test_every_block_is_of_a_kind_that_is_checked_here():
    languages = {language for name in PAGES for language, _ in FENCED.findall(page(name))}
    assert languages <= {"", "sh", "js", "python", "toml", "json", "yaml"}
    with_python = {Path(name).stem for name, _ in every("python")}
    assert with_python == {
        *("README", "authoring", "builtins", "embedding", "extending", "python", "teams", "workbench"),
        *("asyncio", "workflow-tests"),
    }


# Scripts, settings and shell lines.


def test_every_script_is_rehearsed_without_a_warning(host):
    runtime = host(model="rehearsal", default_agent=None)
    for name, script in every("js"):
        if "export const meta" not in script and "function run" not in script:
            script = dialect(f"{script}\nreturn agent('Go on.')")
        args = ["A"] if name == "README.md" else {"files": ["a"]}
        done = runtime.start(source=script, args=args, permissions="shell").wait(PATIENCE)
        assert (name, done.error, done.outcome.status, list(done.warnings)) == (name, None, "completed", [])
        assert done.total_spawned, name


def test_the_capsule_runs(runtime):
    [capsule] = blocks("docs/catalog.md", "json")
    Path("explain.workflow.json").write_text(capsule)
    done = runtime.start("explain.workflow.json", args={"path": "a.py"}).wait(PATIENCE)
    assert done.result["finalText"] == "Explain a.py"


def test_every_settings_file_loads(tmp_path):
    for _, text in every("toml"):
        Path("callboard.toml").write_text(text)
        # The block on commands shows the defaults.
        assert (load_settings(tmp_path, {}) == Settings()) == text.startswith("[commands]")


def parse(words):
    """Raises click's error for a command line that is wrong, and runs nothing."""
    command = main
    while isinstance(command, click.Group):
        name, *words = words
        command = command.commands[name]
    return command.make_context(name, words).params


def test_every_shell_line_parses():
    lines = [shlex.split(line, comments=True) for _, text in every("sh") for line in text.splitlines()]
    lines = [words[words.index("--") + 1 :] if "--" in words else words for words in lines]
    ours = [words[1:] for words in lines if words[:1] == ["callboard"]]
    assert len(ours) > 30
    Path("explain.js").touch()
    for words in ours:
        assert parse(words), words
    targets = {words[1] for words in lines if words[:1] == ["make"]}
    assert [target for target in targets if f"\n{target}:" not in page("Makefile")] == []


def test_the_mcp_clients_settings_parse():
    [harness], [opencode] = blocks("docs/mcp.md", "yaml"), blocks("docs/mcp.md", "json")
    first = parse(yaml.safe_load(harness)[0]["insert"][0]["config"]["args"])
    assert first == parse(json.loads(opencode)["mcp"]["callboard"]["command"][1:])
    assert first["max_cost"] == 5


def test_getting_started_from_top_to_bottom(serve, monkeypatch):
    server = serve(lambda request: '{"job": "It works."}')
    name = "docs/getting-started.md"
    Path("explain.js").write_text(blocks(name, "js")[0])
    for line in "".join(blocks(name, "sh")).splitlines():
        match shlex.split(line, comments=True):
            case ["export", setting] if setting.startswith("CALLBOARD_"):
                monkeypatch.setenv(*setting.split("="))
            case ["callboard", command, *words] if command not in ("top", "serve"):
                done = CliRunner().invoke(main, [command, *words], catch_exceptions=False)
                assert done.exit_code == 0, (line, done.output)
    assert len(server.requests) == 3


# Python.


def test_the_readmes_host(example, capsys):
    Path("flags.js").write_text(blocks("README.md", "js")[0])
    Path("app.py").write_text("if NEW_CART: ...")
    # The example's own text must not be among the files that it searches.
    Path(".gitignore").write_text("example.py\n")
    make_repository(Path.cwd(), {"README": ""})
    example("README.md")
    assert capsys.readouterr().out == "completed ['OLD_LOGIN']\n"


def test_the_embedding_example(example, capsys):
    example("docs/embedding.md")
    assert capsys.readouterr().out.splitlines()[-1].startswith("workflow-completed ")


def test_the_team_of_functions(example, capsys):
    example("docs/teams.md")
    assert capsys.readouterr().out == "completed {'accepted': 1}\n"


def test_the_python_workflow(example, monkeypatch):
    monkeypatch.setenv("CALLBOARD_MODEL", "rehearsal")
    done = example("docs/python.md").done
    assert (done.status, done.total_spawned, "[rehearsal]" in done.result) == ("completed", 2, True)


def test_the_python_workflow_with_models(example, monkeypatch):
    monkeypatch.setenv("CALLBOARD_MODEL", "rehearsal")
    added = example("docs/python.md")
    for team, result in (("billing", "billing"), ("legal", None)):
        args = added.Ticket(text=team)
        done = run_workflow(added.triage, args=args, agent=lambda task: {"team": task.prompt.split()[-1]})
        assert done.result == result


def test_the_asyncio_example(example, capsys):
    example("docs/asyncio.md")
    assert sorted(capsys.readouterr().out.splitlines()) == ["a A", "b B"]


def test_the_test_of_a_workflow(example):
    example("docs/workflow-tests.md").test_a_failure_is_fixed_before_the_release()


def test_the_review(example, monkeypatch):
    monkeypatch.setenv("CALLBOARD_MODEL", "rehearsal")
    make_repository(Path.cwd(), {"tokens.py": "OLD = 1\n"})
    git(Path.cwd(), "branch", "-M", "main")
    assert "[rehearsal]" in example("docs/builtins.md").result["summary"]


def test_authoring(example, serve):
    manifest = json.loads(blocks("docs/catalog.md", "json")[0])["manifest"]
    del manifest["inputSchema"]
    draft = {"source": dialect("return agent('Sum up.')"), "manifest": manifest}
    draft["inputs"] = {"description": "None"}
    serve(lambda request: json.dumps(draft))
    assert example("docs/authoring.md").draft.rehearsed_agents == 1
    assert Path(".callboard/workflows/explain.workflow.json").is_file()


def test_the_mounted_workbench(example, host, monkeypatch, capsys):
    from starlette.testclient import TestClient

    # The example never closes its Runtime; this one is closed after the test.
    monkeypatch.setattr("callboard.Runtime", host)
    client = TestClient(example("docs/workbench.md").app, base_url="http://ops.example.com")
    response = client.get(capsys.readouterr().out.strip())
    assert (response.status_code, "app.min.js" in response.text) == (200, True)


def test_the_extensions(example, monkeypatch):
    added = example("docs/extending.md")
    standard = parts.standard_tools
    monkeypatch.setattr(parts, "standard_tools", lambda checker: (*standard(checker), added.WORDS))
    monkeypatch.setattr(parts, "AcpAgent", lambda *_: added.EchoAgent())
    monkeypatch.setitem(main.commands, "status", *added.COMMANDS)
    Path("a.txt").write_text("one two three")

    def count(task):
        answer = task.call_tool("words", path=task.prompt)
        return answer["output"] if answer["ok"] else answer["code"]

    script = dialect("""return [
        await agent('Hello', {agentType: 'echo'}),
        await agent('a.txt', {agentType: 'count'}),
        await agent('../a.txt', {agentType: 'count'}),
        await agent('Hello', {agentType: 'echo', effort: 'low'}).catch(error => error.code)]""")
    with Runtime(agents={"count": count}, acp={"echo": {"command": ["unused"]}}) as runtime:
        done = runtime.start(source=script).wait(PATIENCE)
    assert done.result == ["Hello", "3 words", "PATH_OUTSIDE_WORKSPACE", "OPTION_UNSUPPORTED"]
    assert CliRunner().invoke(main, ["status"]).output == "completed\n"


# The text.


def anchors(name):
    headings = re.findall(r"(?m)^#+ (.*)", prose(name))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_resolves():
    broken = []
    for name in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(name)):
            path, _, anchor = link.partition("#")
            target = (REPOSITORY / name).parent / path if path else REPOSITORY / name
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((name, link))
    assert broken == []


def quoted(name):
    return re.findall(r"`([^`\s]+)`", prose(name))


def test_every_source_path_exists():
    folders = "actors|agents|benchmarks|cli|docs|examples|host|protocol|sandbox|storage|tests|workflows"
    paths = {
        (name, word)
        for name in PAGES
        for word in quoted(name)
        # A bare module name on a contributor's page would escape this check, so it counts as a path.
        if re.match(rf"({folders})/", word) or (name in CONTRIBUTORS_PAGES and word.endswith(".py"))
    }
    assert len(paths) > 50
    assert sorted((name, path) for name, path in paths if not (REPOSITORY / path).exists()) == []


def test_every_class_that_the_contributors_pages_name_exists():
    folders = ("actors", "agents", "host", "protocol", "storage")
    source = "\n".join(path.read_text() for each in folders for path in (REPOSITORY / each).rglob("*.py"))
    defined = set(re.findall(r"(?m)^(?:class )?([A-Z]\w+)", source))
    words = {word for name in CONTRIBUTORS_PAGES for word in quoted(name)}
    named = {word for word in words if re.fullmatch(r"([A-Z][a-z]+)+", word)}
    assert len(named) > 30
    assert named - defined == set()


def test_the_readme_lists_every_page():
    assert [name for name in PAGES[1:] if f"]({name}) |" not in page("README.md")] == []


def test_prose_is_at_most_120_wide():
    lines = [(name, line) for name in PAGES for line in prose(name).splitlines() if not line.startswith("|")]
    assert [(name, line) for name, line in lines if len(line) > 120] == []


def test_the_testing_page_names_every_target():
    targets = re.findall(r"(?m)^([a-z][\w-]*):", page("Makefile"))
    assert sorted(re.findall(r"(?m)^\| `([a-z-]+)` \|", page("docs/testing.md"))) == sorted(targets)


def test_the_reference_names_every_command_option_setting_and_event():
    reference = page("docs/reference.md")
    assert [name for name in (*COMMANDS, *Settings.__struct_fields__) if f"`{name}" not in reference] == []
    options = {max(each.opts, key=len) for command in COMMANDS.values() for each in command.params}
    assert [
        name for name in options if name[0] == "-" and not re.search(rf"{name}(?![\w-])", reference)
    ] == []
    tables = [getattr(Settings(), name) for name in Settings.__struct_fields__]
    keys = [key for table in tables if isinstance(table, Struct) for key in table.__struct_fields__]
    assert [key for key in keys if f".{key}`" not in reference] == []
    tags = [fact.__struct_config__.tag for fact in (*get_args(RunEventData), *get_args(TeamEventData))]
    assert [tag for tag in tags if f"{tag[tag.index('-') :]}`" not in reference] == []
