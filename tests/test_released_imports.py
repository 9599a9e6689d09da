"""Every import that a released manual shows keeps working."""

import subprocess
import sys

from callboard import Snapshot

RELEASED = """
from callboard import Runtime, Workbench, Workflow, read_only
from callboard.agents.tools.typed import TypedTool
from callboard.cli.group import json_option
from callboard.cli.text import say, say_json
from callboard.host.authoring import author
from callboard.host.library import Library
from callboard.host.review import review_args
from callboard.protocol.errors import Refusal
from callboard.protocol.fold import TERMINAL, RunState, RunStatus, TaskState, apply, fold, lose_host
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


def test_the_released_fields_of_a_snapshot_keep_their_positions():
    released = """
        run_id workflow display_name status source execution permissions started_at total_spawned
        active_agents event_count process cost model rehearsal ended_at phase wait_reason paused_for
        max_tokens max_cost result result_summary error source_run_id saved_workflow_name
        resumed_from_run_id open_questions questions outcome artifacts warnings goal team
    """
    assert Snapshot.__match_args__[:34] == tuple(released.split())
