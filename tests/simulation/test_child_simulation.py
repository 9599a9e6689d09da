import pytest
from msgspec.structs import replace

from callboard.actors.child import effects as e
from callboard.actors.child import states
from callboard.actors.child.decisions import ChildDecisions
from callboard.actors.child.verifier import VerificationFindings
from callboard.protocol import events

from .seeds import FIRST_TEAM_SEED, catch_planted
from .world import World


def test_the_stories_reach_every_state_effect_and_ending_of_a_child(monkeypatch):
    unseen = {*states.ChildState.__args__, *e.ChildEffect.__args__, events.TaskRetried, events.AgentTimed}
    unseen |= {"completed", "completed_unverified", "failed", "stopped", "interrupted"}
    unseen |= {"repaired", "abandoned", events.VerificationFailed}
    decide = ChildDecisions.decide

    def watched(self, message):
        unseen.discard(type(self.state))
        for effect in (effects := decide(self, message)):
            flags = [flag for flag in ("repaired", "abandoned") if getattr(effect, flag, False)]
            unseen.difference_update([type(self.state), type(effect), getattr(effect, "status", ""), *flags])
        return effects

    monkeypatch.setattr(ChildDecisions, "decide", watched)
    for seed in range(300):
        (world := World(seed)).play()
        unseen -= {type(record.fact) for stream in world.store.streams.values() for record in stream.records}
        if not unseen:
            break
    assert unseen == set()


def repairs_again(validated, self, checked, repair):
    self._may_repair = self._converses
    validated(self, checked, repair)


def trusts_a_repair(validated, self, checked, repair):
    validated(self, replace(checked, problems=None) if repair else checked, repair)


def skips_the_later_checks(after_check, self, *result):
    return replace(after_check(self, *result), checks=())


def runs_a_refused_check(decided, self, findings, _):
    decided(self, findings, True)


def starts_a_turn_after_a_stop(_, self, turn):
    self._enter(states.InTurn(turn.repair), e.StartTurn(turn))


def drops_a_crossed_message(turn_ended, self, end, repair):
    self._steers.clear()
    turn_ended(self, end, repair)


def forgets_what_was_said(start, self, turn):
    start(self, turn if turn.repair else replace(turn, history=self._assignment.turn.history))


def retakes_the_baseline(take, self):
    self._assignment = replace(self._assignment, baseline=None)
    take(self)


def sweeps_a_shared_worktree(sweep, self, end):
    if place := self._assignment.place:
        self._assignment = replace(self._assignment, place=replace(place, name=None))
    sweep(self, end)


def waits_for_a_deaf_agent(*_):
    pass


def ends_before_its_agent(_, self, request):
    self.stop_request = request
    self._finish(self._as_stopped())


@pytest.mark.parametrize(
    ("owner", "method", "bug", "rule", "first"),
    [
        (ChildDecisions, "_validated", repairs_again, "one-repair", 0),
        (ChildDecisions, "_validated", trusts_a_repair, "done-is-proven", 0),
        (VerificationFindings, "after_check", skips_the_later_checks, "done-is-proven", 0),
        (ChildDecisions, "_check_decided", runs_a_refused_check, "approval-comes-first", 0),
        (ChildDecisions, "_start", starts_a_turn_after_a_stop, "stop-holds", 0),
        (ChildDecisions, "_turn_ended", drops_a_crossed_message, "no-message-lost", 0),
        (ChildDecisions, "_start", forgets_what_was_said, "conversation-goes-on", 0),
        (ChildDecisions, "_take_baseline", retakes_the_baseline, "baseline-first", 0),
        (ChildDecisions, "_sweep", sweeps_a_shared_worktree, "shared-worktrees-stay", 0),
        (ChildDecisions, "_abandon", waits_for_a_deaf_agent, "progress", 0),
        (ChildDecisions, "_stop", ends_before_its_agent, "nothing-outlives-its-child", FIRST_TEAM_SEED + 1),
    ],
)
def test_a_bug_planted_in_the_child_is_caught(monkeypatch, owner, method, bug, rule, first):
    seeds = range(first, first + 1000)
    catch_planted(monkeypatch, owner, method, bug, rule, seeds)
