"""The manual's examples run, and its tables cover what exists."""

import re
import sys
from typing import get_args

from callboard.cli import main
from callboard.protocol.events import RunFact
from callboard.protocol.settings import Settings
from support.command import REPOSITORY, callboard


def page(name):
    return (REPOSITORY / name).read_text()


def blocks(name, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page(name))


def python(folder, program):
    return callboard(folder, "-c", program, command=[sys.executable])


def test_the_readmes_script_and_host(tmp_path):
    (tmp_path / "flags.js").write_text(blocks("README.md", "js")[0])
    (tmp_path / "app.py").write_text("if NEW_CART: ...")
    assert callboard(tmp_path, "run", "flags.js", "--args", '["A"]', "--model", "rehearsal").json == []
    assert python(tmp_path, blocks("README.md", "python")[0]).out == "completed ['OLD_LOGIN']\n"


def test_the_embedding_example(tmp_path):
    done = python(tmp_path, blocks("docs/embedding.md", "python")[0])
    assert (done.status, done.out.splitlines()[-1].split()[0]) == (0, "workflow-completed")


def test_the_team_of_functions(tmp_path):
    assert python(tmp_path, blocks("docs/teams.md", "python")[0]).out == "completed {'accepted': 1}\n"


def test_the_scripts_of_both_forms(tmp_path):
    for script in blocks("docs/workflows.md", "js"):
        (tmp_path / "example.js").write_text(script)
        done = callboard(tmp_path, "run", "example.js", "--args", '{"files": ["a"]}', "--model", "rehearsal")
        assert (done.status, "Warning" in done.err, "[rehearsal]" in done.out) == (0, False, True)


def test_the_reference_names_every_command_setting_and_event():
    reference = page("docs/reference.md")
    names = [*main.commands, *Settings.__struct_fields__]
    names += [f"team {name}" for name in main.commands["team"].commands]
    assert [name for name in names if f"`{name}" not in reference] == []
    tags = [fact.__struct_config__.tag for fact in get_args(RunFact)]
    assert [tag for tag in tags if f"{tag[tag.index('-') :]}`" not in reference] == []
