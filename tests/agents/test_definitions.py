import pytest

from callboard.agents.project.agent_types import find_agent_type
from callboard.agents.project.definitions import load_agent_types
from callboard.protocol.tasks import AgentType
from support.workspaces import fifo, put


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def load(files):
        put(tmp_path / "project/.claude/agents", files)
        return load_agent_types(str(tmp_path / "project"))

    return load


def definition(name, body=""):
    return f"---\nname: {name}\n---\n{body}"


def test_the_built_in_types_come_first(load):
    assert list(load({})[0]) == ["general-purpose", "Explore", "Plan"]
    types, (warning,) = load({"explore.md": definition("Explore")})
    assert types["Explore"].read_only
    assert "built in" in warning


def test_every_field_with_a_bom_and_crlf(load):
    text = (
        "\ufeff---\nname: réviseur\ntools: Read, Bash(git diff:*, git log:*) Grep\n"
        "disallowedTools:\n  - Write\nmodel: opus\neffort: high\nisolation: worktree\ncolor: red\n"
        "---\n\nReview.\n---\nWell.\n"
    )
    types, warnings = load({"any.md": text.replace("\n", "\r\n")})
    assert warnings == []
    assert types["réviseur"] == AgentType(
        name="réviseur",
        instructions="Review.\n---\nWell.",
        tools=("Read", "Bash(git diff:*, git log:*)", "Grep"),
        denied_tools=("Write",),
        model="opus",
        effort="high",
        worktree=True,
    )


@pytest.mark.parametrize(
    ("line", "tools"),
    [
        ("", None),
        ("tools: []", ()),
        ("tools: *", ("*",)),
        ('tools: ["Read", Grep]', ("Read", "Grep")),
        ("tools:\n- Read\n- Grep", ("Read", "Grep")),
    ],
)
@pytest.mark.parametrize(
    "description", ["Plain", 'Use when: needed.\n<example>\nuser: "hi" there\n</example>']
)
def test_a_description_need_not_be_yaml(load, description, line, tools):
    types, warnings = load(
        {"helper.md": f"---\ndescription: {description}\nmodel: inherit\n{line}\n---\nHelp."}
    )
    assert warnings == []
    assert types["helper"] == AgentType("helper", "Help.", tools)


@pytest.mark.parametrize(
    "content",
    [
        "No front matter",
        "---\nname: open",
        "---\njust words\n---",
        "---\ntools: [Read\n---",
        "---\ntools: {Read: true}\n---",
        "---\nisolation: container\n---",
        "---\nname: " + "[" * 600 + "\n---",
        b"\xff\xfe-\0-\0",
    ],
    ids=range(8),
)
def test_a_broken_file_is_only_a_warning(load, content):
    types, (warning,) = load({"broken.md": content, "good.md": definition("good")})
    assert list(types)[2:] == ["good", "Plan"]
    assert "broken.md" in warning


def test_pipes_and_link_loops_do_not_hang(load, tmp_path):
    load({"good.md": definition("good")})
    fifo(tmp_path / "project/.claude/agents/pipe.md")
    (tmp_path / "project/.claude/agents/again").symlink_to(".")
    types, (warning,) = load({})
    assert list(types)[2:] == ["good", "Plan"]
    assert "pipe.md" in warning


def test_which_definition_a_name_finds(load, tmp_path):
    put(tmp_path / "home/.claude/agents", {"a.md": definition("a", "home"), "b.md": definition("b", "home")})
    types, _ = load({"z.md": definition("a", "project"), "kit/agents/a.md": definition("a", "kit")})
    for name, body in {"a": "project", "b": "home", "kit:a": "kit", "other:a": "project"}.items():
        assert find_agent_type(types, name).instructions == body
    assert find_agent_type(types, "kit:c") is None
