"""A team builds a small Python package, and accepts each module only once its tests pass.

python examples/team_package.py FOLDER --model anthropic:claude-sonnet-5-5

It needs `pytest` on the PATH, and runs the tests that the agents write. If it is cut short, run it again:
the team goes on where it was.
"""

import argparse
import shutil
import sys
from pathlib import Path

from callboard import CallboardError, Runtime

GOAL = """Build the Python package `textstats` in this folder, with the standard library only.

- textstats/words.py: `words(text)` lists the words in lower case. A word is a run of letters and digits.
- textstats/counts.py: `top(text, n)` lists the n commonest words as (word, count), built on `words`.
  Of words with the same count, the one that came first is first.
- textstats/table.py: `table(rows)` gives a line `word count` for each row, joined by newlines.

Each module has its tests in test_MODULE.py, beside the package, and `pytest -q test_MODULE.py` must pass.
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where to build the package")
    parser.add_argument("--model", help="the model of every role; by default, the configured one")
    given = parser.parse_args()
    if not shutil.which("pytest"):
        raise SystemExit("The team's checks need pytest on the PATH. Activate an environment that has it.")
    given.folder.mkdir(parents=True, exist_ok=True)
    with Runtime(workspace=given.folder, model=given.model) as runtime:
        if runtime.runs():
            team = runtime.resume("last")
        else:
            team = runtime.start_team(GOAL, permissions="write", allow=["pytest *"])
        for event in team.events():
            if event.type in ("work-reported", "work-judged"):
                say(f"{event.data['workId']}: {event.data['outcome']}")
        done = team.wait()
    say(done.result if done.status == "completed" else f"{done.status}: {done.error or done.wait_reason}")
    say(f"For plans, evidence and cost, run this in {given.folder}: callboard team show last")
    return 0 if done.status == "completed" else 1


def say(text: str) -> None:
    # A model wrote some of this, and a terminal must not take it for commands.
    print("".join(char if char.isprintable() or char == "\n" else " " for char in text), flush=True)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CallboardError as error:
        sys.exit(f"Error: {error}")
