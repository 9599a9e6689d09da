"""examples/team_package.py as a process, on the real model loop, with a `kill -9` midway."""

import json
import os
import sys
import threading
from collections import Counter
from pathlib import Path

from callboard import connect
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import REPOSITORY, callboard, collect, start
from support.model_server import MODELS
from support.team_model import TeamModel, deliverable, latest, who

MODULES = {
    "words": "import re\ndef words(text): return re.findall(r'[^\\W_]+', text.lower())\n",
    "counts": "from collections import Counter\nfrom .words import words\n"
    "def top(text, n): return Counter(words(text)).most_common(n)\n",
    "table": "def table(rows): return '\\n'.join(f'{word} {count}' for word, count in rows)\n",
}
CLAIMS = {
    "words": "words('A b, a') == ['a', 'b', 'a']",
    "counts": "top('b A a', 1) == [('a', 2)]",
    "table": "table([('a', 2), ('b', 1)]) == 'a 2\\nb 1'",
}


def files(name, repair):
    source = MODULES[name] if repair else MODULES[name].replace(".lower()", "")
    test = f"from textstats.{name} import *\ndef test_it(): assert {CLAIMS[name]}\n"
    return {f"textstats/{name}.py": source, f"test_{name}.py": test}


def module(name, **more):
    check = {
        "check_id": "t",
        "command": "pytest",
        "argv": ["-q", f"test_{name}.py"],
        "acceptance_indexes": [0],
    }
    plan = {"deliverable": f"The module {name}.", "acceptance": ["Its tests pass."], "checks": [check]}
    return deliverable(name, outputs=list(files(name, False)), **plan, **more)


def test_the_example_builds_its_package_across_a_kill(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    needs_words = [{"work_id": "words", "version": 1}]
    model = TeamModel([module("words"), module("counts", dependencies=needs_words), module("table")], files)
    leaf_held, member_held, killed = threading.Event(), threading.Event(), threading.Event()
    answered = []

    def answer(request):
        name, (news, results) = who(request), latest(request)
        if not killed.is_set():
            if name == "work:table":
                assert leaf_held.wait(PATIENCE)
            elif (name == "work:counts" and results) or "'table' is produced" in news:
                (member_held if name == "maker" else leaf_held).set()
                return str(request.disconnected.wait(PATIENCE))
        answered.append(request)
        return model(request)

    server = serve(answer)
    # The team's end would otherwise cut off a slow last request.
    (tmp_path / "callboard.toml").write_text(f"grace_seconds = {PATIENCE}")
    example = {"command": [sys.executable, REPOSITORY / "examples" / "team_package.py"]}
    arguments = tmp_path, ".", "--model", MODELS["openai"]
    with start(*arguments, **example) as first:
        try:
            assert member_held.wait(PATIENCE)
            with connect(tmp_path / ".callboard") as client:
                client.get("last").instruct("Keep it small.", to="maker")
        finally:
            first.kill()
    killed.set()
    before = len(server.requests)
    done = collect(start(*arguments, **example))
    assert (done.status, done.err) == (0, "")
    assert "All is verified." in done.out
    assert (tmp_path / "textstats" / "words.py").read_text() == MODULES["words"]

    reader = Reader(tmp_path / ".callboard")
    [brief] = reader.runs()
    team = reader.snapshot(brief.run_id).team
    words, counts, _ = team.works
    assert team.counts == {"accepted": 3}
    assert [verdict.outcome for verdict in words.verdicts] == ["rejected", "accepted"]
    assert [[run.evidence.exit_code for run in work.runs] for work in team.works] == [[1, 0], [0], [0]]
    assert [len(work.attempts) for work in team.works] == [2, 1, 1]
    assert len({attempt.child_id for attempt in words.attempts}) == 1
    assert counts.attempts[0].started_at >= words.attempts[1].ended_at

    # Only the two requests that the kill cut off are made again, and no finished leaf is heard from.
    assert team.usage.total.requests == len(answered) == len(server.requests) - 2
    assert set(Counter((who(each), each.responses) for each in answered).values()) == {1}
    assert {who(each) for each in server.requests[before:]} == {"lead", "maker", "work:counts"}

    last = {who(each): each for each in server.requests}
    repair = json.dumps(last["work:words"].body["messages"])
    assert repair.index("def words") < repair.index("Your work was rejected") < repair.index("1 failed")
    heard = "\n".join(last["maker"].user_texts)
    once = ("Your mission", "'table' is produced", "'counts' is produced", "Keep it small.", "[recovery]")
    assert [heard.count(text) for text in (*once, "'words' is produced")] == [1, 1, 1, 1, 1, 2]
    assert [member.unread for member in team.members] == [0, 0]

    states = [text for text in last["maker"].user_texts if "words: " in text and "[Team state]" in text]
    repaired = [text for text in states if "words: awaiting_verification" in text][-1]
    assert "Known failure of words" in last["work:words"].last_user
    assert "Known failure" not in repaired

    own = {"lead": "team_member_create", "maker": "team_plan_submit", "work": "team_ask_owner"}
    for request in server.requests:
        assert set(request.tools) & set(own.values()) == {own[who(request).partition(":")[0]]}
        assert request.last_user.startswith(f"[Team state] You are {who(request)}.")
        assert len(request.last_user) <= 1200
    lent = {name for name in last["work:words"].tools if name.startswith("team_")}
    assert lent == {"team_work_report", "team_ask_owner", "team_snapshot"}
    assert callboard(tmp_path, "doctor").status == 0
