"""Plans, identity, authorisation and admission."""

import pytest

from support.teams import Team, deliverable, needs, slots, until


def test_a_deliverable_has_one_id_and_one_owner(host):
    team = Team.start(host)
    ann, bob = team.hire(), team.hire("bob")
    ann.plan("a", deliverable("dir", outputs=["pkg/"]))
    bob.refused_plan("IDENTITY_OWNER_MISMATCH", deliverable("a", outputs=["other"]))
    bob.refused_plan("IDENTITY_SCOPE_OWNER_CONFLICT", deliverable("b", outputs=["a.txt", "b.txt"]))
    bob.refused_plan("IDENTITY_SCOPE_OWNER_CONFLICT", deliverable("b", outputs=["pkg/b.py"]))
    bob.refused_plan("IDENTITY_DERIVATION_UNLINKED", deliverable("b", inputs=["a.txt"]))
    ann.refused_plan("IDENTITY_REUSE_REQUIRED", deliverable("b", inputs=["a.txt"]))
    ann.refused_plan("IDENTITY_REUSE_REQUIRED", "b", deliverable("c", outputs=["b.txt"]))
    bob.refused("DELEGATION_SCOPE", "plan_submit", **ann.planning("b"))
    bob.refused("DELEGATION_SCOPE", "dispatch_authorize", plan_revision=1, work_ids=["a"])
    bob.plan(deliverable("b", inputs=["a.txt"], dependencies=needs("a")))
    ann.plan_cancel(work_ids=["dir"], reason="Bob's")
    ann.refused_plan("IDENTITY_REUSE_REQUIRED", deliverable("again", outputs=["pkg"]))
    bob.plan(deliverable("his", outputs=["pkg"]))
    ann.refused_plan("IDENTITY_SCOPE_OWNER_CONFLICT", deliverable("dir", outputs=["pkg"]))


def test_relays_only_warn_under_that_policy(host):
    ann = Team.start(host, identity={"relay_policy": "warn"}).hire()
    assert "UNLINKED" in ann.plan("a", deliverable("b", inputs=["a.txt"]))["warnings"][0]


def test_bad_plans_are_refused(host):
    team = Team.start(host)
    ann, bob = team.hire(), team.hire("bob", write_scopes=["docs"])
    ann.plan(deliverable("a", part_of="api"), deliverable("b", dependencies=needs("a")))
    ann.refused_plan("SAME_DELIVERABLE_DEPENDENCY", deliverable("c", part_of="api", dependencies=needs("a")))
    ann.refused_plan("DEPENDENCY_WITHOUT_VERSION", deliverable("c", dependencies=[{"work_id": "a"}]))
    ann.refused_plan("DEPENDENCY_CYCLE", deliverable("c", dependencies=needs("c")))
    ann.refused_plan("DEPENDENCY_CYCLE", deliverable("a", dependencies=needs("b")))
    ann.refused_plan("PATH_OUTSIDE_ROOTS", deliverable("c", outputs=["../c.txt"]))
    for works in ([], ["c", "c"], [f"w{n}" for n in range(61)], [deliverable("c", acceptance=[" "])]):
        ann.refused_plan("SCHEMA_VIOLATION", *works)
    ann.refused("UNKNOWN_MISSION", "plan_submit", **ann.planning("c") | {"mission_id": "none"})
    bob.refused_plan("DELEGATION_SCOPE", "c")
    team.lead.refused("WORK_UNFINISHED", "finish", summary="Done")
    team.lead.mission_cancel(mission_id="ann", reason="No time")
    ann.refused_plan("MISSION_CANCELLED", "c")
    team.lead.refused("MISSION_UNPLANNED", "finish", summary="Done")


def test_authorising_is_idempotent_and_whole(host):
    team = Team.start(host)
    ann = team.hire()
    ann.plan("a", "gone", deliverable("own", execution="self"))
    ann.plan_cancel(work_ids=["gone"], reason="No")
    ann.refused("EXECUTION_SELF", "dispatch_authorize", plan_revision=1, work_ids=["a", "own"])
    ann.refused("WORK_TERMINAL", "dispatch_authorize", plan_revision=1, work_ids=["a", "gone"])
    first, again = (ann.dispatch_authorize(plan_revision=1, work_ids=["a"])["intents"][0] for _ in "12")
    assert (again["intent_id"], again["reused"]) == (first["intent_id"], True)
    team.running(1)
    ann.refused_plan("WORK_ALREADY_ACTIVE", "a")
    ann.refused("LEAF_IDENTITY_REQUIRED", "work_report", work_id="a", outcome="failed")
    team["a"].refused("ARTIFACTS_REQUIRED", "work_report", outcome="produced")
    ann.produce("own")
    ann.accept("own")
    assert (team.work("own").state, team.work("own").attempts) == ("accepted", ())


def test_a_dependency_waits_for_its_version(host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("a", deliverable("b", dependencies=needs("a", "published-interface", 2)))
    team["a"].produce()
    assert "version 2" in team.work("b").wait.reason
    ann.work_verify(work_id="a", outcome="rejected", note="Old")
    ann.work_continue(work_id="a", message="Again")
    team["a"].produce(version=2)
    assert team.running(1) == {"b"}


def test_work_starts_by_priority_then_age(host):
    team = Team.start(host, capacity=slots(2))
    team.hire().delegate("c", deliverable("d", priority=-1), deliverable("a", priority=5), "e")
    for id in "aced":
        assert team.running(1) == {id}
        team[id].produce()


@pytest.mark.parametrize(
    ("code", "capacity", "budget"),
    [
        ("RESIDENT_CAPACITY_FULL", slots(2), {}),
        ("WORKER_CAPACITY_FULL", {"global_leaf_limit": 1}, {}),
        ("PROVIDER_CAPACITY_FULL", {"provider_request_limit": 1}, {}),
        ("MISSION_BUDGET_FULL", {}, {"max_concurrent_leaves": 1}),
    ],
)
def test_a_limit_is_named_and_the_work_starts_when_it_lifts(host, code, capacity, budget):
    team = Team.start(host, capacity=capacity)
    ann = team.hire(budget=budget)
    ann.delegate("a", "b")
    team.running(1)
    ann.refused(code, "subagent_start", work_id="b")
    team["a"].produce()
    assert team.running(1) == {"b"}


def test_a_member_gets_no_more_than_its_share(host):
    team = Team.start(host, capacity={"global_leaf_limit": 4, "per_member_leaves": 2})
    ann, bob = team.hire(), team.hire("bob")
    bob.delegate("x")
    team.running(1)
    ann.delegate("a", "b", "c")
    team.running(3)
    ann.refused("MEMBER_FAIR_SHARE_FULL", "subagent_start", work_id="c")


def test_a_plan_renews_the_attempts_of_a_work_but_not_of_its_mission(host):
    team = Team.start(host)
    ann = team.hire(budget={"max_attempts": 2})
    for whose in ("a new plan", "a new mission"):
        ann.delegate(deliverable("a", max_attempts=1 if whose == "a new plan" else 6))
        team["a"].end()
        until(lambda: team.work("a").state == "blocked")
        assert whose in ann.refused("ATTEMPT_BUDGET_EXHAUSTED", "subagent_start", work_id="a")["message"]
    assert [each.code for each in team.work("a").attempts] == ["NO_RECEIPT"] * 2


def test_members_and_missions(host):
    team = Team.start(host, max_members=2)
    lead, order = team.lead, {"title": "T", "goal": "G"}
    team.hire()
    lead.refused("MEMBER_EXISTS", "member_create", name="Ann", description="Twin")
    lead.refused("MEMBER_EXISTS", "member_create", name="user", description="A person")
    team.hire("bob")
    lead.refused("MAX_MEMBERS", "member_create", name="cy", description="Third")
    before = team.recorded()
    assert lead.mission_assign(member="ann", mission_id="ann", **order)["reused"]
    assert team.recorded() == before
    lead.refused("MISSION_ID_TAKEN", "mission_assign", member="bob", mission_id="ann", **order)
    assert lead.refused("UNKNOWN_MEMBER", "message", target="an", text="Hi")["roster"] == [
        "lead",
        "ann",
        "bob",
    ]
    assert "lead, ann, bob" in team.order_refused("UNKNOWN_MEMBER", "instruct", "Hi", to="an")
