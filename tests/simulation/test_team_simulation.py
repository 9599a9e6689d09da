import pytest

from callboard.actors.core.slots import SlotClient
from callboard.actors.semaphore.decisions import Slots
from callboard.actors.teams.gate import Gate
from callboard.actors.teams.scheduling.children import RunningChild
from callboard.actors.teams.scheduling.leaves import Dispatch
from callboard.actors.teams.state.inboxes import Reading
from callboard.protocol.teams import events as facts

from .seeds import FIRST_TEAM_SEED, catch_planted, failure_of, world_of


def test_the_invariants_hold_for_teams_beside_workflows():
    unseen = {"TeamStalled", "TeamFinished", "MemberChanged", "MissionCancelled", "WorkContinued"}
    unseen |= {"AttemptWaiting", "AttemptResumed", "EvidenceStale", "IntentWithdrawn", "WorkCancelled"}
    unseen |= {"RunRecovered", "RunPaused", "RunStopped", "QuestionAnswered", "RequestReserved", "Replied"}
    unseen |= {"GateRan", "TeamWaiting"}
    unseen |= {"LEASE_EXPIRED", "CHILD_LOST", "NO_RECEIPT", "CHILD_FAILED", "m47"}
    unseen |= {"ChecksChanged"}
    for seed in range(FIRST_TEAM_SEED, FIRST_TEAM_SEED + 40):
        print(f"make simulate SEED={seed}")
        (world := world_of(seed)).play()
        for fact in (record.fact for stream in world.store.streams.values() for record in stream.records):
            unseen -= {type(fact).__name__, getattr(fact, "code", None), getattr(fact, "member", None)}
    assert unseen == set()


def test_a_team_seed_always_tells_the_same_story():
    stories = []
    for world in (world_of(FIRST_TEAM_SEED + 3), world_of(FIRST_TEAM_SEED + 3)):
        world.play()
        stories.append([stream.records for stream in world.store.streams.values()])
    assert stories[0] == stories[1]
    assert any(isinstance(record.fact, facts.AttemptReserved) for each in stories[0] for record in each)


def sees_no_deadlock(*_):
    return None


def stays_out_of_agents(settle, self, work, may_start):
    before = set(self.out_of_agents)
    settle(self, work, may_start)
    self.out_of_agents |= before


def trusts_a_polite_end(_, self, end):
    return end.status == "interrupted" or end.fatal


def keeps_a_turn(give_up, self, ticket):
    if ticket != "turn:m0":
        give_up(self, ticket)


def frees_a_waiting_scope(_, self, ticket, scopes):
    self.give_up(ticket)


def has_room_for_all(*_):
    return True


def reads_only_at_the_end(*_):
    return None


def is_always_quiet(*_):
    return True


def serves_one_member_last(next_lane, self):
    for key in [key for key in self.queues if key[1] == "m1"]:
        self.queues.move_to_end(key)
    return next_lane(self)


# The last number says where to begin the search. Any start would do, in time.
@pytest.mark.parametrize(
    ("owner", "method", "bug", "rule", "start"),
    [
        (Slots, "_why_deadlocked", sees_no_deadlock, "progress", 41),
        (Slots, "_next_lane", serves_one_member_last, "no-starvation", 1620),
        (Dispatch, "_settle", stays_out_of_agents, "true-reason", 89),
        (Dispatch, "_has_room", has_room_for_all, "mission-budget", 55),
        (RunningChild, "was_cut_short", trusts_a_polite_end, "tidy-teams-never-stall", 391),
        (SlotClient, "give_up", keeps_a_turn, "no-slot-leaks", 1),
        (SlotClient, "rest", frees_a_waiting_scope, "attempts-keep-their-scopes", 3),
        (Gate, "_is_quiet", is_always_quiet, "gate-runs-alone", 57),
        (Reading, "said", reads_only_at_the_end, "each-message-once", 1),
    ],
)
def test_a_bug_planted_in_a_team_is_caught(monkeypatch, owner, method, bug, rule, start):
    seeds = range(FIRST_TEAM_SEED + start, FIRST_TEAM_SEED + start + 300)
    catch_planted(monkeypatch, owner, method, bug, rule, seeds)


def test_a_stall_is_noticed_when_the_requests_change_with_no_event():
    assert failure_of(FIRST_TEAM_SEED + 10_313) is None
