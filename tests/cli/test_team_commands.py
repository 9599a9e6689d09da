"""`callboard team`, and what the other commands make of a team."""

import os
import pty
import signal
import threading
from contextlib import suppress

import pytest
from msgspec.structs import replace
from rich.console import Console

from callboard import Runtime, connect
from callboard.cli.render.live_team import tree
from callboard.protocol.teams import events as f
from callboard.protocol.teams.state import Work
from callboard.protocol.views.audit import audit
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard, start
from support.model_server import MODELS, Reply
from support.runs import dialect

REHEARSE = ("--model", "rehearsal")


@pytest.fixture(scope="module")
def rehearsed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rehearsed")
    (folder / "goal.md").write_bytes("\ufeffBuild \x1b[2J[red]it\r\nwell\r\n".encode())
    return folder, callboard(folder, "team", "run", "@goal.md", *REHEARSE)


def test_a_rehearsal_shows_the_cycle_and_reading_it_writes_nothing(rehearsed):
    folder, done = rehearsed
    assert (done.status, "REHEARSAL" in done.err, "Works: 4 accepted" in done.err) == (0, True, True)
    places = [
        done.err.index(f"] {step} part-two") for step in ("started", "produced", "rejected", "accepted")
    ]
    assert places == sorted(places)
    stored = (folder / ".callboard/store/data.mdb").read_bytes()
    view = callboard(folder, "team", "show", "--json").json
    assert (view["goal"], view["counts"]) == ("Build \x1b[2J[red]it\nwell", {"accepted": 4})
    assert (view["status"], view["waitReason"], view["usage"]["cost"]) == ("completed", None, None)
    text = callboard(folder, "team", "show").out
    assert ("\x1b" in text + done.err, "\\x1b[2J[red]it" in text) == (False, True)
    assert "rejected by builder" in callboard(folder, "team", "show", "part-two").out
    wrong = callboard(folder, "team", "show", "last", "bilder")
    assert (wrong.status, "builder" in wrong.err) == (2, True)
    assert "Would keep 4 accepted works" in callboard(folder, "resume", "--dry-run").out
    assert (folder / ".callboard/store/data.mdb").read_bytes() == stored


def test_invariant_13_and_14_the_audit_finds_attempts_and_acceptances_without_grounds(rehearsed):
    reader = Reader(rehearsed[0] / ".callboard")
    records = list(reader.records(reader.find("last")))

    def breaches(kind, change):
        facts = [new for r in records for new in (change(r.fact) if isinstance(r.fact, kind) else [r.fact])]
        changed = [replace(records[0], seq=seq, fact=fact) for seq, fact in enumerate(facts)]
        return {breach.invariant for breach in audit("run", changed)}

    def with_run(**changes):
        return lambda fact: [replace(fact, run=replace(fact.run, **changes))]

    evidence = next(r.fact.run.evidence for r in records if isinstance(r.fact, f.CheckRan))
    assert audit("run", records) == []
    for kind, change in (
        (f.WorkAuthorized, lambda _: []),
        (f.AttemptClosed, lambda _: []),
        (f.AttemptReserved, lambda fact: [replace(fact, plan_revision=2)]),
    ):
        assert breaches(kind, change) == {"authorised-attempts"}
    for kind, change in (
        (f.CheckRan, lambda _: []),
        (f.CheckRan, with_run(acceptance_indexes=())),
        (f.CheckRan, with_run(plan_revision=2)),
        (f.CheckRan, lambda fact: with_run(evidence=replace(fact.run.evidence, status="failed"))(fact)),
        (f.CheckRan, lambda fact: with_run(evidence=replace(fact.run.evidence, artifacts=()))(fact)),
        (f.WorkJudged, lambda fact: [replace(fact, run_ids=(evidence.id,))]),
    ):
        assert breaches(kind, change) == {"accepted-on-evidence"}


def test_the_tree_of_a_thousand_works_fits_the_screen(rehearsed):
    reader = Reader(rehearsed[0] / ".callboard")
    run_id = reader.find("last")
    team = (state := reader.state(run_id)).team
    for number in range(1000):
        spec = replace(team.works["draft"].spec, work_id=f"w{number}")
        team.works[spec.work_id] = Work(spec, "builder", "builder", number)
        team.members["builder"].works.append(spec.work_id)
    console = Console(width=80)
    with console.capture() as screen:
        console.print(tree(state, reader.brief(run_id), 24))
    text = screen.get()
    assert len(text.splitlines()) <= 22
    assert ("w0  planned" in text, " more" in text, "└─ reviewer  2/2 accepted" in text) == (True,) * 3


@pytest.mark.parametrize("goal", [" ", "@missing.md", "@."])
def test_a_bad_goal_starts_nothing(tmp_path, goal):
    assert callboard(tmp_path, "team", "run", goal, *REHEARSE).status == 2
    assert Reader(tmp_path / ".callboard").runs() == []


def test_a_stalled_team_takes_orders_without_a_host(tmp_path):
    with Runtime(
        tmp_path / ".callboard", tmp_path, agents={"idle": lambda _: ""}, default_agent="idle"
    ) as host:
        assert host.start_team("Nothing").wait(PATIENCE).paused_for == "stalled"
        assert host.registry.get_sample_value("callboard_teams_stalled") == 1
        host.start(source=dialect("return 1")).wait(PATIENCE)
    assert [each["goal"] for each in callboard(tmp_path, "team", "list", "--json").json] == ["Nothing"]
    sent = callboard(tmp_path, "team", "instruct", "last", "Try again")
    assert (sent.status, "callboard resume run-" in sent.out) == (0, True)
    assert callboard(tmp_path, "team", "show", "lead", "--json").json["inbox"][-1]["text"] == "Try again"
    nobody = callboard(tmp_path, "team", "instruct", "last", "Hi", "--to", "ghost")
    assert (nobody.status, nobody.out) == (2, "")
    assert nobody.err.startswith("Error: UNKNOWN_MEMBER: The team has no member 'ghost'.")
    ours, theirs = pty.openpty()
    start(tmp_path, "team", "instruct", "last", "Hi", "--to", "ghost", stderr=theirs).communicate()
    assert os.read(ours, 4096).startswith(b"Error: The team has no member 'ghost'.")
    os.close(ours)
    os.close(theirs)
    nobody = callboard(tmp_path, "team", "instruct", "last", "Hi", "--to", "ghost", "--json")
    assert (nobody.status, nobody.json["accepted"], nobody.json["code"]) == (2, False, "UNKNOWN_MEMBER")
    assert callboard(tmp_path, "team", "stop", "last").status == 0
    assert callboard(tmp_path, "team", "instruct", "last", "Late").status == 1
    assert callboard(tmp_path, "doctor").status == 0


def test_a_joined_team_is_watched_steered_and_interrupted(tmp_path):
    def lead(task):
        task.call_tool("team_member_create", name="m", description="Works.")
        task.call_tool("team_mission_assign", member="m", mission_id="job", title="Job", goal="Work.")
        return ""

    def member(task):
        check = {"check_id": "c", "command": "true", "acceptance_indexes": [0]}
        plan = [
            {
                "work_id": id,
                "title": id,
                "deliverable": id,
                "outputs": [id],
                "acceptance": ["ok"],
                "checks": [check],
            }
            for id in ("busy", "queued", "needy", "unasked")
        ]
        plan[2]["dependencies"] = [{"work_id": "busy", "version": 1, "requires": "verified-result"}]
        task.call_tool("team_plan_submit", mission_id="job", expected_plan_revision=0, deliverables=plan)
        task.call_tool("team_dispatch_authorize", plan_revision=1, work_ids=["busy", "queued", "needy"])
        return ""

    def leaf(task):
        working.set()
        task.cancelled.wait(PATIENCE)
        return ""

    def drain():
        with suppress(OSError):
            while data := os.read(screen, 65_536):
                seen.extend(data)
                if "├─ busy".encode() in seen:
                    drawn.set()

    working, drawn, seen = threading.Event(), threading.Event(), bytearray()
    screen, terminal = pty.openpty()
    agents, capacity = {"lead": lead, "member": member, "leaf": leaf}, {"global_leaf_limit": 1}
    with Runtime(tmp_path / ".callboard", tmp_path, agents=agents, capacity=capacity) as host:
        roles = [word for role in agents for word in (f"--{role}", role)]
        environment = os.environ | {"TERM": "xterm", "LINES": "24", "COLUMNS": "100"}
        command = start(tmp_path, "team", "run", "Work", *roles, stderr=terminal, env=environment)
        os.close(terminal)
        threading.Thread(target=drain, daemon=True).start()
        try:
            assert working.wait(PATIENCE)
            assert drawn.wait(PATIENCE)
            waiting = callboard(tmp_path, "capacity", "--json").json["waitingWorks"]
            assert {each["workId"]: each["wait"]["code"] for each in waiting} == {
                "queued": "WORKER_CAPACITY_FULL",
                "needy": "DEPENDENCY_UNMET",
                "unasked": "DISPATCH_NOT_AUTHORIZED",
            }
            assert "unasked: waits for m to authorise it" in callboard(tmp_path, "capacity").out
            for order in (
                ("interrupt", "last", "turn", "busy"),
                ("continue", "last", "busy", "Go on"),
                ("interrupt", "last", "work", "unasked"),
                ("pause", "last", "m"),
                ("resume", "last", "m"),
            ):
                assert callboard(tmp_path, "team", *order).status == 0
            assert host.get("last").snapshot().team.counts["cancelled"] == 1
            command.send_signal(signal.SIGTERM)
            assert command.wait(PATIENCE) == 143
        finally:
            command.kill()
            command.communicate()
        assert host.get("last").snapshot().status == "interrupted"
    os.close(screen)


def test_a_team_from_another_process_is_counted(tmp_path):
    with Runtime(tmp_path / ".callboard", tmp_path) as host:
        done = connect(host.root).start_team("Build", model="rehearsal").wait(PATIENCE)
        assert done.team.counts == {"accepted": 4}
        for name, labels, number in (
            ("teams", {"status": "completed"}, 1),
            ("team_works", {"state": "accepted"}, 4),
            ("team_attempts_total", {"outcome": "produced"}, 5),
            ("team_verdicts_total", {"outcome": "rejected"}, 1),
            ("team_checks_total", {"status": "completed"}, 4),
        ):
            assert host.registry.get_sample_value(f"callboard_{name}", labels) == number


@pytest.mark.parametrize("command", [("team", "run", "Build"), ("run", "one.js")])
def test_the_way_on_from_a_budget_pause_names_the_limit(tmp_path, serve, command):
    serve(lambda _: Reply("Nothing to say."))
    (tmp_path / "one.js").write_text(dialect("return agent('Hi')"))
    done = callboard(tmp_path, *command, "--model", MODELS["openai"], "--max-tokens", 1)
    assert (done.status, done.err.splitlines()[-1].endswith(" --max-tokens MORE")) == (4, True)


def test_a_team_that_stalls_says_what_to_do(tmp_path, serve):
    serve(lambda _: Reply("Nothing to say."))
    done = callboard(tmp_path, "team", "run", "Build", "--model", MODELS["openai"])
    assert (done.status, "callboard team instruct run-" in done.err) == (4, True)
    assert callboard(tmp_path, "team", "resume", "last").status == 4
    assert callboard(tmp_path, "team", "stop", "last").status == 0
    linked = callboard(tmp_path, "resume", "--json")
    assert (linked.status, "resumedFromRunId" in linked.json) == (4, True)
    again = callboard(tmp_path, "rerun", "last", *REHEARSE)
    assert (again.status, "] accepted review" in again.err) == (0, True)
