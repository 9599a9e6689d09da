"""A team that gets nowhere pauses, and a person can set it going again."""

from support.teams import Team, check_of, deliverable, until


def lead(task):
    task.call_tool("team_member_create", name="ann", description="Makes files")
    task.call_tool("team_mission_assign", member="ann", mission_id="m", title="Files", goal="Make them")
    task.call_tool("team_finish", summary="Made")


def produce(task, revision):
    works = [deliverable("a", execution="self")]
    task.call_tool("team_plan_submit", mission_id="m", expected_plan_revision=revision, deliverables=works)
    (task.workspace / "a.txt").write_text("good")
    task.call_tool("team_work_report", work_id="a", outcome="produced", artifacts=[{"path": "a.txt"}])


def test_a_member_that_redoes_its_own_work_for_ever_is_stopped_by_max_idle_turns(host):
    turns = []

    def member(task):
        produce(task, len(turns))
        turns.append(
            task.call_tool("team_work_verify", work_id="a", outcome="rejected", run_ids=[], note="No")
        )
        task.call_tool("team_message", target="lead", text="It failed")

    def nag(task):
        lead(task)
        task.call_tool("team_message", target="ann", text="Try again")

    runtime = host({"nag": nag, "member": member}, permissions="shell", scheduler={"max_idle_turns": 10})
    done = runtime.start_team("Make it.", lead="nag", member="member").wait(20)
    assert (done.status, done.paused_for) == ("paused", "stalled")
    assert "10 turns" in done.wait_reason
    assert 3 <= len(turns) <= 10
    assert all(turn["ok"] for turn in turns[:3])


def test_resuming_with_the_missing_permission_gives_the_owner_a_turn(host):
    prompts = []

    def member(task):
        if not prompts:
            produce(task, 0)
        prompts.append(task.prompt)
        if (run := task.call_tool("team_exec_check", work_id="a", **check_of("a")))["ok"]:
            task.call_tool("team_work_verify", work_id="a", outcome="accepted", run_ids=[run["run_id"]])

    runtime = host({"lead": lead, "member": member}, permissions="write")
    stalled = runtime.start_team("Make it.", lead="lead", member="member").wait(20)
    assert (stalled.paused_for, stalled.team.works[0].wait.code) == ("stalled", "AWAITING_VERIFICATION")
    assert "a turn in which to verify '" in stalled.team.members[1].wait.reason
    done = runtime.resume(stalled.run_id, allow=["grep *"]).wait(20)
    assert (done.status, done.team.counts) == ("completed", {"accepted": 1})
    assert "write, commands like `grep *`" in prompts[-1]


def test_a_lead_that_fails_before_any_work_fails_the_team(runtime):
    done = runtime.start_team("Make it.", lead="fail").wait(20)
    assert done.status == "failed"
    assert done.error.startswith("The lead has failed.")


def test_a_lead_that_fails_later_pauses_the_team(host):
    team = Team.start(host)
    ann = team.hire()
    ann.plan(deliverable("a", execution="self"), "b")
    ann.end()
    for turn in range(1, 4):
        until(lambda turn=turn: len(team.lead.turns) == turn)
        team.lead.end(RuntimeError("Broken"))
    done = team.run.wait(20)
    assert (done.status, done.paused_for) == ("paused", "stalled")
    assert "the lead has failed" in done.wait_reason


def test_a_member_stopped_while_it_planned_gets_a_turn_when_the_stalled_team_resumes(host):
    prompts = []

    def member(task):
        prompts.append(task.prompt)
        if len(prompts) == 1:
            task.cancelled.wait(20)
            return
        produce(task, 0)
        run = task.call_tool("team_exec_check", work_id="a", **check_of("a"))
        task.call_tool("team_work_verify", work_id="a", outcome="accepted", run_ids=[run["run_id"]])

    runtime = host({"lead": lead, "member": member}, permissions="shell")
    team = runtime.start_team("Make it.", lead="lead", member="member")
    until(lambda: prompts)
    team.interrupt("turn", member="ann")
    assert team.wait(20).paused_for == "stalled"
    done = runtime.resume(team.id).wait(20)
    assert (done.status, done.team.counts) == ("completed", {"accepted": 1})
    assert "Make them" in prompts[1]


def test_an_order_to_a_stalled_team_records_only_itself(host):
    team = host({"idle": lambda task: None}).start_team("Make it.", lead="idle")
    assert team.wait(20).paused_for == "stalled"
    before = len(list(team.events()))
    team.instruct("Try again.")
    assert [event.type for event in team.events()][before:] == ["message-posted"]
    assert team.snapshot().paused_for == "stalled"
