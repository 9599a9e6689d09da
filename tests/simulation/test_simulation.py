import pytest
from msgspec.structs import replace

from callboard.actors.core.ledger import Ledger
from callboard.actors.core.memo import Memo
from callboard.actors.core.outbox import Outbox
from callboard.actors.core.replay import Replay
from callboard.actors.core.slots import SlotClient
from callboard.actors.runs.admission import Admission
from callboard.actors.runs.questions import Questions
from callboard.actors.runs.replies import Replies
from callboard.protocol import events
from callboard.protocol.scripts import Delivery

from .programs import RACING_ASKS, SHAPES, TIMED_ASKS, WIDE
from .seeds import catch_planted, failure_of
from .world import World


@pytest.mark.parametrize("first", [0, 100, 200])
def test_the_invariants_hold(first):
    for seed in range(first, first + 100):
        failure = failure_of(seed)
        assert failure is None, str(failure)


def test_the_invariants_hold_for_questions_with_deadlines():
    assert not any(map(failure_of, range(TIMED_ASKS, 60 * SHAPES, SHAPES)))


def test_a_seed_always_tells_the_same_story():
    one, other = World(7), World(7)
    one.play()
    other.play()
    assert [s.records for s in one.store.streams.values()] == [
        s.records for s in other.store.streams.values()
    ]


def test_the_stories_reach_every_kind_of_trouble():
    wanted = """RunRecovered RunPaused RunInterrupted RunStopped RunFailed RunCompleted CacheHit AgentWaiting
        AgentContinued AgentMessaged TaskStopped QuestionAnswered QuestionWithdrawn RequestReserved
        RequestReleased"""
    unseen = {getattr(events, name) for name in wanted.split()}
    for seed in range(2000):
        (world := World(seed)).play()
        unseen -= {type(record.fact) for stream in world.store.streams.values() for record in stream.records}
        if not unseen:
            break
    assert unseen == set()


def delivers_before_the_commit(ready, self):
    early = [effect for effect in self._sent[-1] if isinstance(effect, Delivery)] if self._sent else []
    for effect in early:
        self._sent[-1].remove(effect)
    return early + ready(self)


def keeps_a_late_grant(granted, self, grant):
    self._taken_back.clear()
    return granted(self, grant)


def uses_a_late_grant(granted, self, grant):
    return self.drop(grant.ticket) or granted(self, grant)


def keeps_one_slot(give_up, self, ticket):
    if ticket != "task-2":
        give_up(self, ticket)


def forgets_its_notes(init, self, records, conversation):
    init(self, records, conversation)
    self.notes = 0


def forgets_conversations(init, self, records, _):
    init(self, records, lambda _: ())


def gives_hits_in_call_order(hit, self, call, _, *value, **result):
    hit(self, call, call, *value, **result)


def reuses_failures(read, self, records):
    def whitewashed(record):
        if isinstance(fact := record.fact, events.AgentCompleted) and fact.result:
            return replace(record, fact=replace(fact, result=replace(fact.result, status="completed")))
        return record

    return read(self, map(whitewashed, records))


def knows_only_its_parent(init, self, ancestors=(), *others):
    init(self, ancestors := list(map(list, ancestors)), *others)
    last_task = self.last_task
    init(self, ancestors[-1:], *others)
    self.last_task = last_task


def forgets_answers(read, self, records):
    return read(self, (record for record in records if not isinstance(record.fact, events.QuestionAnswered)))


def ranks_answers_as_typed(read, self, records):
    def unlinked(record):
        if isinstance(fact := record.fact, events.QuestionAsked) and fact.call:
            return replace(record, fact=replace(fact, call=replace(fact.call, id=0)))
        return record

    return read(self, map(unlinked, records))


def forgets_approvals(init, self, records, conversation):
    init(self, records, conversation)
    self.unused_answers = set()


def forgets_deadlines(mind, self, id):
    if id not in self._by_call.values():
        mind(self, id)


def ignores_reservations(committed, self):
    return self.used()


# These bugs show only in programs of one shape, so only the seeds of that shape are searched.
RARE = {
    ranks_answers_as_typed: range(RACING_ASKS, 100_000, SHAPES),
    gives_hits_in_call_order: range(RACING_ASKS, 100_000, SHAPES),
    forgets_deadlines: range(TIMED_ASKS, 100_000, SHAPES),
    ignores_reservations: range(WIDE, 100_000, SHAPES),
}


@pytest.mark.parametrize(
    ("owner", "method", "bug", "rule"),
    [
        (Outbox, "ready", delivers_before_the_commit, "durable-before-reply"),
        (SlotClient, "granted", keeps_a_late_grant, "no-slot-leaks"),
        (Admission, "granted", uses_a_late_grant, "pause-holds"),
        (SlotClient, "give_up", keeps_one_slot, "no-slot-leaks"),
        (Replay, "__init__", forgets_its_notes, "notes-once"),
        (Replay, "__init__", forgets_conversations, "conversation-goes-on"),
        (Replies, "hit", gives_hits_in_call_order, "only-failures-run"),
        (Memo, "_read", reuses_failures, "hits-are-identical"),
        (Memo, "__init__", knows_only_its_parent, "paid-once"),
        (Questions, "mind_deadline", forgets_deadlines, "deadlines-hold"),
        (Memo, "_read", forgets_answers, "paid-once"),
        (Memo, "_read", ranks_answers_as_typed, "only-failures-run"),
        (Replay, "__init__", forgets_approvals, "asked-once"),
        (Ledger, "committed", ignores_reservations, "limit-holds"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, owner, method, bug, rule):
    seeds = RARE.get(bug, range(6000))
    caught = catch_planted(monkeypatch, owner, method, bug, rule, seeds)
    assert f"make simulate SEED={caught.seed}" in str(caught)


def test_a_failing_run_stops_a_child_that_waits_for_approval():
    assert failure_of(1287) is None


def test_a_conversation_is_not_continued_once_its_retry_was_stopped():
    assert failure_of(1693) is None


def test_a_conversation_is_not_continued_once_a_later_run_has_gone_further():
    assert failure_of(602) is None
