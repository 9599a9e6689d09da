"""A team's view is held to its events, cut at any point, both with its host and as if that were killed."""

import re
from collections import Counter
from copy import copy
from itertools import zip_longest

from callboard.protocol import events
from callboard.protocol.fold import apply, fold, lose_host
from callboard.protocol.run_state import TERMINAL
from callboard.protocol.teams import events as f
from callboard.protocol.teams.view import team_view
from callboard.protocol.views.snapshot import brief_snapshot

from .costs import check_cost, use_of_earlier
from .seeds import FIRST_TEAM_SEED, world_of

INTERNAL = re.compile(r"awaiting_verification|self_running|intent-\d|team_[a-z]+")
MOST_CUTS = 200


def killed(state):
    state = copy(state)
    state.active, state.reserved = set(state.active), dict(state.reserved)
    lose_host(state)
    return state


def check(state, facts, seen):
    view, status = team_view(state, state.team, state.status in TERMINAL), state.status
    works = {work.work_id: work for work in view.works}
    at_work = (
        set() if status in TERMINAL else state.active - {each.task_id for each in state.questions.values()}
    )
    owners = {member.name: member for member in view.members}
    assert sum(view.counts.values()) == len(works) == sum(map(len, view.findings.values()))
    requests = sum(isinstance(fact, events.ModelResponded) for fact in facts)
    assert sum(member.spend.requests for member in view.members) == view.usage.total.requests == requests
    failed = Counter(fact.member for fact in facts if isinstance(fact, f.TurnEnded) and fact.error)
    assert failed == Counter(e.owner for e in view.errors if e.code == "TURN_FAILED" for _ in range(e.count))

    for member in view.members:
        assert member.status != "in a turn" or member.task_id in at_work
        assert member.status != "done" or status == "completed"
        assert member.wait or member.task_id in at_work or status in ("completed", "denied")
    for work in view.works:
        if work.status == "in progress":
            doer = owners[work.owner] if work.plan.execution == "self" else work.attempts[-1]
            assert doer.task_id in at_work
        elif status not in ("completed", "denied"):
            assert (work.wait is None) == (work.status in ("accepted", "cancelled"))
        for need in work.needs:
            assert need.status == works[need.work_id].status
            assert not need.met or need.status in ("accepted", "produced")
            if not need.met and work.state == "blocked" and work.wait:
                assert need.status == "accepted" or work.work_id in works[need.work_id].blocks
                assert work.wait.code != "DEPENDENCY_UNMET" or f"'{need.work_id}'" in work.wait.reason
    for each in (*view.members, *view.works):
        if why := each.wait:
            seen.add(why.code)
            assert not INTERNAL.search(why.reason)
            assert why.reason.startswith("the team to be resumed") == (status != "running")
            assert status == "running" or "a slot" not in why.reason
            assert why.question_id is None or why.question_id in state.questions
    seen.add(status)


def test_a_teams_view_is_true_wherever_its_history_is_cut():
    seen = set()
    for seed in range(FIRST_TEAM_SEED + 1, FIRST_TEAM_SEED + 19):
        print(f"make simulate SEED={seed}")
        (world := world_of(seed)).play()
        streams = world.store.streams
        for stream in (each for each in streams.values() if each.launch.cast):
            records, earlier = stream.records, use_of_earlier(streams[id] for id in stream.launch.ancestors)
            state, facts, step = fold(records[:1]), [records[0].fact], len(records) // MOST_CUTS + 1
            before = None
            for record, following in zip_longest(records[1:], records[2:]):
                apply(state, record)
                facts.append(record.fact)
                if following and following.time == record.time:
                    continue  # One decision's events are committed together.
                if state.team and (state.status != before or (record.seq + seed) % step == 0):
                    before = state.status
                    for shown in (state, killed(state)):
                        check(shown, facts, seen)
                        cost = brief_snapshot(shown).cost
                        check_cost(cost, facts, stream.launch, earlier, shown is not state)
                    if cost.with_earlier_runs and cost.with_earlier_runs.estimate:
                        seen.add("linked cost")
                    if cost.unreported and cost.unreported.requests > 1:
                        seen.add("cut off")
    assert seen >= {"running", "paused", "interrupted", "stopped", "completed", "linked cost", "cut off"}
    assert seen >= {"APPROVAL_PENDING", "DEPENDENCY_UNMET", "ATTEMPT_WAITING", "QUEUED"}
