"""Every import that a released manual shows keeps working."""

import subprocess
import sys

RELEASED = """
from callboard import Runtime, Workbench, Workflow, read_only
from callboard.agents.tools.typed import TypedTool
from callboard.cli.group import json_option
from callboard.cli.text import say, say_json
from callboard.host.authoring import author
from callboard.host.library import Library
from callboard.host.review import review_args
from callboard.protocol.errors import Refusal
from callboard.protocol.turns import Answered
from callboard.sandbox.paths import read_text
from callboard.storage.reader import Reader

import callboard.host.library
assert (author, Library, review_args) == (callboard.author, callboard.Library, callboard.review_args)
assert callboard.host.library.Library is Library
"""


def test_in_a_fresh_interpreter():
    done = subprocess.run([sys.executable, "-c", RELEASED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
