"""Finding skills and reading their files, as people really save them."""

import pytest

from callboard.agents.project import front_matter
from callboard.agents.project.plugins import Plugin
from callboard.agents.project.skill_text import listing, skill_text, usable_skill
from callboard.agents.project.skills import load_skills
from callboard.protocol.errors import Refusal
from callboard.protocol.settings import Secrets
from callboard.protocol.turns import Access, Skill
from support.workspaces import fifo, put

ABOUT = "Use it: when asked"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def load(files, plugins=(), deny=(), **options):
        put(tmp_path, files)
        access = Access(str(tmp_path / "project"), "read", secrets=Secrets(), deny=deny)
        skills, warnings = load_skills(access, plugins, **options)
        return {each.name: each for each in skills}, warnings

    return load


def text_of(skill, arguments=""):
    return skill_text(skill, Access("/", "read"), arguments)


@pytest.mark.parametrize(
    "saved",
    [
        f'---\nname: pdf\ndescription: "{ABOUT}"\n---\nBody.',
        f"\ufeff---\r\nname: pdf\r\ndescription: {ABOUT}\r\n---\r\n\r\nBody.\r\n",
        f"\n\n--- \n# A note\nName:pdf\nDescription:\t{ABOUT}\n---\t\nBody.",
        f"---\nname:\xa0pdf\ndescription:\xa0{ABOUT}\nargument-hint: [a] [b]\n---\nBody.",
        "---\ndescription: >\n\tUse it:\n\twhen asked\nallowed-tools: Bash(git:*)\n---\nBody.",
        "---\nname: PDF Tools\ndescription: 'Use it:'\nwhen_to_use: when asked\n---\nBody.",
        "---\ndescription: Use it: when\n  asked\ndisable-model-invocation: 'false'\n---\nBody.",
    ],
    ids=range(7),
)
def test_a_file_as_people_save_it(load, saved):
    skills, warnings = load({"project/.claude/skills/pdf/SKILL.md": saved})
    assert (skills["pdf"].description, skills["pdf"].refusal, warnings) == (ABOUT, None, [])
    assert text_of(skills["pdf"]) == '<skill name="pdf">\nBody.\n</skill>'


@pytest.mark.parametrize(
    "value",
    [
        ' ["**/*.{ts,tsx}", "docs/**"]',
        " **/*.{ts,tsx}, docs/** # Why",
        "\n  - **/*.{ts,tsx}\n  - 'docs/**'",
        "\n\t- \u201c**/*.{ts,tsx}\u201d\n\t- docs/**",
        " [**/*.{ts,tsx}, docs/**]",
    ],
)
def test_a_list_as_people_type_it(value):
    fields = front_matter.parse(f"---\npaths:{value}\nother: 1\n---\n").fields
    assert (front_matter.names(fields["paths"]), fields["other"]) == (("**/*.{ts,tsx}", "docs/**"), 1)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "empty"),
        ("---\nname: x\nBody.", "does not end"),
        ("x".encode("utf-16"), "UTF-16"),
        (None, "pipe"),
    ],
)
def test_a_broken_skill_is_only_a_warning(load, tmp_path, saved, cause):
    put(tmp_path, {"project/.claude/skills/bad/SKILL.md": saved or ""})
    if saved is None:
        (tmp_path / "project/.claude/skills/bad/SKILL.md").unlink()
        fifo(tmp_path / "project/.claude/skills/bad/SKILL.md")
    skills, (warning,) = load({"project/.claude/skills/good/skill.md": "# Good\n\nBody."})
    assert {name: each.description for name, each in skills.items()} == {"good": "Good"}
    assert "bad/SKILL.md" in warning
    assert cause in warning


def test_which_skill_a_name_finds(load, tmp_path):
    root = tmp_path / "kit"
    kit = Plugin("kit", str(root), skills=(f"{root}/skills",), commands=(f"{root}/commands",))
    files = {
        "project/.claude/skills/a/SKILL.md": "project",
        "project/.agents/skills/a/SKILL.md": "project",
        "project/.agents/skills/group/folder/SKILL.md": "---\nname: b\n---\ngrouped",
        "project/.claude/commands/git/tidy.md": "command",
        "home/.claude/skills/a/SKILL.md": "hidden",
        "home/.claude/skills/c/SKILL.md": "home",
        "kit/skills/a/SKILL.md": "in ${CLAUDE_PLUGIN_ROOT}",
        "kit/commands/d.md": "its command",
    }
    skills, (warning,) = load(files, [kit])
    known = list(skills.values())
    assert "home/.claude/skills/a/SKILL.md is skipped" in warning
    found = {"a": "project", "b": "grouped", "Folder": "grouped", "/git:tidy": "command", "c": "home"}
    for name, body in (found | {"kit:a": f"in {root}", "d": "its command"}).items():
        assert text_of(usable_skill(known, name)).splitlines()[1] == body
    assert usable_skill(known, "a", "kit").name == "kit:a"
    assert [line[2:].split(": ")[0] for line in listing(known).splitlines()[2:]] == ["a", "b", "c", "kit:a"]


@pytest.mark.parametrize(
    ("body", "arguments", "filled"),
    [
        ("Fix $ARGUMENTS.", r"\1 $0", r"Fix \1 $0."),
        ("$1, $ARGUMENTS[0], $2, $1.50", "'a b' c", "c, a b, $2, $1.50"),
        ("awk '{print $1}'", "", "awk '{print $1}'"),
        ("Fix it.", "don't", "Fix it.\n\nArguments: don't"),
    ],
)
def test_arguments_are_filled_in(load, body, arguments, filled):
    skills, _ = load({"project/.claude/skills/a/SKILL.md": body})
    assert text_of(skills["a"], arguments) == f'<skill name="a">\n{filled}\n</skill>'


def test_some_skills_are_not_for_agents(load):
    files = {f"project/.claude/skills/{name}/SKILL.md": "Body." for name in ("deploy", "deploy-docs")}
    files["project/.claude/skills/mine/SKILL.md"] = "---\ndisable-model-invocation: true\n---\nBody."
    skills = list(load(files, deny=("Skill(deploy *)",))[0].values())
    assert listing(skills).splitlines()[2:] == ["- deploy-docs: Body."]
    for name, code in {
        "deploy": "PERMISSION_DENIED",
        "mine": "PERMISSION_DENIED",
        "x": "UNKNOWN_SKILL",
    }.items():
        with pytest.raises(Refusal) as refused:
            usable_skill(skills, name)
        assert refused.value.code == code


def test_a_projects_links_reach_only_skills(load, tmp_path):
    put(tmp_path, {"shared/SKILL.md": "Shared.", "diary.md": "Mine.", "project/.env": "A=b"})
    top = tmp_path / "project/.claude/skills"
    for name, target in {"diary": "diary.md", "env": "project/.env"}.items():
        (top / name).mkdir(parents=True)
        (top / name / "SKILL.md").symlink_to(tmp_path / target)
    (top / "shared").symlink_to(tmp_path / "shared")
    (top / "again").symlink_to(".")
    skills, (diary, env) = load({})
    assert (list(skills), "leads out" in diary, "secrets" in env) == (["shared"], True, True)
    assert load({}, untrusted=True)[0] == {}


@pytest.mark.parametrize("count", [30, 200, 1000])
def test_a_long_list_is_shortened_but_names_all(count):
    text = listing([Skill(f"skill-{n}", "word " * 200, "") for n in range(count)])
    assert len(text) < 21_000
    assert f"skill-{count - 1}" in text
