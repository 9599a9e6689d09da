import pytest

from callboard.actors.runs.team_link import BorrowingLedger
from callboard.actors.semaphore.decisions import Slots
from callboard.actors.teams.scheduling.lending import LendingLedger
from callboard.actors.teams.scheduling.workflow_runs import WorkflowRuns
from callboard.storage.reader import Reader

from ..seeds import FIRST_OWNED_SEED, catch_planted, world_of


def test_the_invariants_hold_for_teams_with_workflows():
    unseen = {"WORKFLOW_FAILED", "WORKFLOW_STOPPED", "WorkflowAsked", "finished on two slots"}
    unseen |= {
        f"its {each}" for each in ("RunRecovered", "RunPaused", "RunStopped", "CacheHit", "RequestReserved")
    }
    for seed in range(FIRST_OWNED_SEED, FIRST_OWNED_SEED + 20):
        print(f"make simulate SEED={seed}")
        (world := world_of(seed)).play()
        for stream in (each for each in world.store.streams.values() if each.launch):
            for fact in (record.fact for record in stream.records):
                unseen -= {
                    "its " * bool(stream.launch.owner) + type(fact).__name__,
                    getattr(fact, "code", None),
                }
            if world.cramped and stream.state.workflows and stream.state.status == "completed":
                unseen.discard("finished on two slots")
    assert unseen == set()


def keeps_its_slot(release, self, ticket, keep_scopes):
    if not (keep_scopes and ticket[1].startswith("work:")):
        release(self, ticket, keep_scopes)


def forgets_its_loans(_, self):
    return super(LendingLedger, self).committed()


def keeps_a_pause_to_itself(keep_in_step, self):
    for run in self.opened.values():
        run.held |= self._state.pause is not None and not self._state.pause.cause
    keep_in_step(self)


def asks_no_leave(requests, self):
    found = requests(self)
    for serial in found:
        self.granted(serial)
    return found


def trusts_the_teams_record(*_):
    return None


# The last number says where to begin the search. Any start would do, in time.
@pytest.mark.parametrize(
    ("owner", "method", "bug", "rule", "start"),
    [
        (Slots, "_release", keeps_its_slot, "no-slot-leaks", 0),
        (LendingLedger, "committed", forgets_its_loans, "limit-holds", 8),
        (BorrowingLedger, "requests", asks_no_leave, "limit-holds", 3),
        (WorkflowRuns, "keep_in_step", keeps_a_pause_to_itself, "pause-holds", 19),
        (Reader, "catch_up_with_workflows", trusts_the_teams_record, "spend-counts-once", 2),
    ],
)
def test_a_bug_planted_between_a_team_and_its_runs_is_caught(monkeypatch, owner, method, bug, rule, start):
    seeds = range(FIRST_OWNED_SEED + start, FIRST_OWNED_SEED + start + 100)
    catch_planted(monkeypatch, owner, method, bug, rule, seeds)
