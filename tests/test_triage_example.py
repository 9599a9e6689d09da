"""The example that runs, corrects and compares. TRIAGE_ROWS=5000 runs it at full size."""

import csv
import json
import os
import subprocess
import sys

from callboard.storage.reader import Reader
from support.command import REPOSITORY, callboard
from support.model_server import MODELS

ROWS = int(os.environ.get("TRIAGE_ROWS", "200"))
WORDS = {"invoice": "billing", "parcel": "shipping", "password": "account", "disputes are": "billing"}


def categories(path):
    with path.open(newline="") as file:
        return {row["name"]: (row["category"], row["kept"]) for row in csv.DictReader(file)}


def test_a_better_prompt_goes_to_the_wrong_rows_alone(tmp_path, serve):
    def answer(request):
        found = (category for word, category in WORDS.items() if word in request.prompt)
        return json.dumps({"category": next(found, "other")})

    server = serve(answer)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", REPOSITORY / "examples/triage/run.sh", str(ROWS)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "CALLBOARD_MODEL": MODELS["openai"]},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    wrong = [f"ticket-{number}" for number in range(100, ROWS + 1, 100)]
    assert len(server.requests) == ROWS + len(wrong)
    assert wrong[0] in done.stdout

    before, after = categories(tmp_path / "results.csv"), categories(tmp_path / "corrected.csv")
    assert [name for name in before if before[name][0] == "other"] == wrong
    others = {name: (category, "true") for name, (category, _) in before.items()}
    assert (len(after), after) == (ROWS, others | dict.fromkeys(wrong, ("billing", "false")))

    second, first = (run.run_id for run in Reader(tmp_path / ".callboard").runs())
    compared = callboard(tmp_path, "compare", first, second, "--json").json
    assert sorted(each["name"] for each in compared["changed"]) == sorted(wrong)
    assert (compared["same"], compared["onlyA"], compared["onlyB"]) == (ROWS - len(wrong), [], [])
