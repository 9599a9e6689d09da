"""Members, leaves and leads on the one pool of slots."""

import gc
import random
import sys
from collections import Counter
from pathlib import PurePosixPath

import pytest

from callboard.actors.semaphore.decisions import Slots
from callboard.actors.semaphore.write_scopes import Scopes
from callboard.protocol.messages import AcquireSlot, Leave, ReleaseSlot, SlotGranted, Withdraw
from callboard.protocol.settings import Capacity


def pool(allowance=35, **limits):
    return Slots.of(Capacity(allowance, 0, 0, **limits))


def granted(answers):
    return [answer.ticket for _, answer in answers if isinstance(answer, SlotGranted)]


def ask(slots, ticket, seat="leaf", team="t", **fields):
    """A ticket's first letter names its member."""
    member = ticket[0] if seat in ("leaf", "turn") else None
    return granted(slots.decide(AcquireSlot(team, ticket, seat=seat, member=member, **fields)))


def release(slots, ticket, team="t", **fields):
    return granted(slots.decide(ReleaseSlot(team, ticket, **fields)))


def code(slots, ticket, team="t"):
    why = slots.why(team, ticket)
    return why and why.code


def leaves_by_member(slots):
    return Counter(hold.member for hold in slots.held.values() if hold.seat == "leaf")


def test_a_member_takes_one_slot_while_it_has_a_turn_or_a_leaf():
    slots = pool(2)
    assert (ask(slots, "a1"), slots.used) == (["a1"], 2)
    assert (ask(slots, "a", "turn"), slots.used) == (["a"], 2)
    release(slots, "a1")
    assert (slots.used, slots.leaves) == (1, 0)
    assert (ask(slots, "b", "turn"), code(slots, "b")) == ([], "RESIDENT_CAPACITY_FULL")
    assert (release(slots, "a"), slots.used) == (["b"], 1)


def test_five_members_fill_35_slots_and_lent_leaves_come_back():
    slots = Slots.of(Capacity())
    for member in "abcde":
        for n in range(7):
            ask(slots, f"{member}{n}")
    assert (slots.leaves, slots.used) == (30, 35)
    assert list(leaves_by_member(slots).values()) == [7, 7, 7, 7, 2]
    assert [release(slots, f"{member}0") for member in "abcd"] == [["e2"], ["e3"], ["e4"], ["e5"]]
    assert (set(leaves_by_member(slots).values()), slots.used) == ({6}, 35)


def test_members_that_ask_by_turns_get_six_each():
    slots = Slots.of(Capacity())
    for n in range(7):
        for member in "abcde":
            ask(slots, f"{member}{n}")
    assert (set(leaves_by_member(slots).values()), slots.used) == ({6}, 35)


@pytest.mark.parametrize("teams", [("a", "b"), ("ab", "cd"), ("abc", "def")])
def test_two_equally_busy_teams_come_to_five_leaves_each(teams):
    slots, rng = pool(global_leaf_limit=10), random.Random(1)
    for team in teams:
        for member in team:
            for n in range(200):
                ask(slots, f"{member}{n}", team=team)
        assert Counter(owner for owner, _ in slots.held) == {teams[0]: 10}
    for step in range(100):
        team, ticket = rng.choice(list(slots.held))
        assert len(release(slots, ticket, team)) == 1
        if step > 50:
            assert Counter(owner for owner, _ in slots.held) == dict.fromkeys(teams, 5)


def test_a_members_turn_goes_first_then_its_leaves_by_priority_and_age():
    slots = pool(2)
    ask(slots, "x", "task"), ask(slots, "y", "task")
    (
        ask(slots, "a-old"),
        ask(slots, "a-new"),
        ask(slots, "a-high", priority=5),
        ask(slots, "a-back", first=True),
    )
    ask(slots, "a", "turn")
    order = release(slots, "x") + release(slots, "y")
    while more := release(slots, order[-1]):
        order += more
    assert order == ["a", "a-back", "a-high", "a-old", "a-new"]


def test_a_slot_is_kept_for_a_first_leaf_but_not_for_one_at_a_cap():
    slots = pool(3, global_leaf_limit=1)
    for ticket in "xyz":
        ask(slots, ticket, "task")
    ask(slots, "a1"), ask(slots, "b1"), ask(slots, "w", "task")
    assert (release(slots, "x"), code(slots, "w")) == ([], "RESIDENT_CAPACITY_FULL")
    assert release(slots, "y") == ["a1"]
    assert release(slots, "z") == ["w"]


def test_turns_and_leaves_that_overlap_do_not_shut_another_member_out():
    slots = pool(2)
    ask(slots, "a", "turn"), ask(slots, "b", "turn")
    assert ask(slots, "a1") + ask(slots, "a2") == ["a1"]
    release(slots, "a")
    assert ask(slots, "a", "turn") == ["a"]
    assert release(slots, "a1") + release(slots, "a") == ["b"]


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"allowance": 4, "global_leaf_limit": 2}, "RESIDENT_CAPACITY_FULL"),
        ({"global_leaf_limit": 2, "per_member_leaves": 1}, "WORKER_CAPACITY_FULL"),
        (
            {"global_leaf_limit": 4, "per_member_leaves": 2, "provider_request_limit": 3},
            "MEMBER_FAIR_SHARE_FULL",
        ),
        ({"provider_request_limit": 3}, "PROVIDER_CAPACITY_FULL"),
    ],
)
def test_a_leaf_waits_for_the_first_limit_that_is_reached(limits, expected):
    slots = pool(**limits)
    for ticket in ("b1", "a1", "a2", "a3"):
        ask(slots, ticket)
    assert [code(slots, ticket) for ticket in ("a3", "a1", "unknown")] == [expected, None, None]


def test_leads_have_slots_of_their_own_unless_there_is_no_reserve():
    slots = Slots.of(Capacity(3, 0, 2))
    ask(slots, "x", "task")
    assert [ask(slots, "lead", "lead", team) for team in "pqrs"] == [["lead"], ["lead"], [], []]
    assert (slots.used, slots.leads, code(slots, "lead", "r")) == (1, 2, "INTERACTIVE_CAPACITY_FULL")
    assert slots.decide(Leave("p")) == [("r", SlotGranted("lead"))]
    slots = pool(1)
    assert (ask(slots, "lead", "lead"), slots.used, slots.leads) == (["lead"], 1, 0)


def test_a_release_takes_a_request_back_and_a_grant_repeats_the_serial():
    slots = pool(2)
    ask(slots, "a1", scopes=("/a",)), ask(slots, "a2", serial=1), ask(slots, "a3", scopes=("/a",))
    release(slots, "a2"), release(slots, "a3"), ask(slots, "a2", serial=2)
    assert slots.decide(ReleaseSlot("t", "a1")) == [("t", SlotGranted("a2", 2))]
    assert (release(slots, "a2"), slots.used, slots.queued, slots.scopes.held) == ([], 0, 0, {})


def test_scopes_alone_take_no_slot_and_outlast_a_withdrawal():
    slots = pool()
    ask(slots, "b1", team="u", scopes=("/src",))
    assert ask(slots, "a1", "scopes", scopes=("/src/a",)) == []
    assert slots.why("t", "a1").reason.endswith("b1 of u")
    slots.decide(Withdraw("t"))
    assert release(slots, "b1", "u") + ask(slots, "b2", team="u", scopes=("/src",)) == []
    assert (slots.used, code(slots, "b2", "u")) == (0, "WRITE_SCOPE_CONFLICT")
    assert ask(slots, "a1", scopes=("/src/a",)) == ["a1"]
    assert (release(slots, "a1", keep_scopes=True), slots.used) == ([], 0)
    assert release(slots, "a1") == ["b2"]


def test_a_ticket_holds_its_scopes_exactly_when_no_older_one_overlaps():
    rng, scopes, asked = random.Random(0), Scopes(), {}
    paths = ["/", "/a", "/a/b", "/a/b/c", "/a/d", "/ab", "/e", "/e/f", "/e/g"]
    overlaps = {(p, q) for p in paths for q in paths if PurePosixPath(p).is_relative_to(q)}
    overlaps |= {(q, p) for p, q in overlaps}
    for n in range(4000):
        if rng.random() > len(asked) / 14:
            asked["t", str(n)] = mine = tuple(rng.choices(paths, k=rng.randint(1, 2)))
            scopes.take(("t", str(n)), mine)
        else:
            gone, before = rng.sample(list(asked), min(len(asked), rng.randint(1, 2))), set(scopes.held)
            asked = {ticket: mine for ticket, mine in asked.items() if ticket not in gone}
            assert scopes.give_up(gone) == [t for t in asked if t in scopes.held and t not in before]
        older = set()
        for ticket, mine in asked.items():
            assert (ticket in scopes.waiting) == any((p, q) in overlaps for p in mine for q in older)
            older.update(mine)


@pytest.mark.parametrize("allowance", range(2, 36))
def test_48_members_and_three_runs_that_never_rest_all_get_their_turns(allowance):
    """Whatever ends is asked for again, so nobody is served merely because the others ran out of work."""
    rng = random.Random(allowance)
    capacity = Capacity(
        allowance + (reserve := rng.choice([0, 2])),
        0,
        reserve,
        global_leaf_limit=rng.choice([1, 4, 30, 30]),
        provider_request_limit=rng.choice([None, None, 3]),
    )
    slots, requests, holding, served = Slots.of(capacity), {}, [], Counter()
    for n in range(48):
        team, member = f"team{n % 3}", f"m{n}"
        requests[team, f"turn:{n}"] = {"seat": "turn", "member": member}
        for leaf in range(rng.choice([1, 2, 8])):
            scopes = (f"/shared/{rng.randrange(3)}",) if rng.random() < 0.05 else ()
            requests[team, f"work:{n}.{leaf}"] = {"seat": "leaf", "member": member, "scopes": scopes}
    for n in range(3):
        requests[f"team{n}", "lead"] = {"seat": "lead"}
        requests.update({(f"run{n}", str(task)): {} for task in range(rng.choice([1, 40]))})

    def decide(request):
        for owner, answer in slots.decide(request):
            holding.append((owner, answer.ticket))
            served[owner, answer.ticket] += 1
        seats = Counter(requests[ticket].get("seat", "task") for ticket in holding)
        members = {requests[ticket].get("member") for ticket in holding} - {None}
        used = seats["task"] + seats["leaf"] + len(members) + (0 if reserve else seats["lead"])
        assert (slots.used, slots.leaves) == (used, seats["leaf"])
        assert used <= allowance > len(members)
        assert seats["leaf"] <= min(capacity.global_leaf_limit, capacity.provider_request_limit or 30)
        assert used >= allowance - 1 or not any(member is None for _, member in slots.queues)

    for ticket in rng.sample(list(requests), len(requests)):
        decide(AcquireSlot(*ticket, **requests[ticket]))
    due_turns = set()
    for _ in range(30_000):
        if len(served) == len(requests):
            break
        decide(ReleaseSlot(*(ticket := holding.pop(rng.randrange(len(holding))))))
        fields = requests[ticket]
        if fields.get("seat") == "turn":
            due_turns.add(fields["member"])
            continue
        # A leaf's receipt wakes its member, as the leaf ends or while another is at work.
        if fields.get("member") in due_turns:
            due_turns.remove(fields["member"])
            turn = ticket[0], f"turn:{fields['member'][1:]}"
            decide(AcquireSlot(*turn, **requests[turn]))
        decide(AcquireSlot(*ticket, **fields))
    assert set(requests) - set(served) == set()
    assert all(
        (ticket in holding) == (slots.why(*ticket) is None) for ticket in requests if "turn" not in ticket[1]
    )

    for owner in sorted({owner for owner, _ in requests}):
        holding[:] = [ticket for ticket in holding if ticket[0] != owner]
        decide(Leave(owner))
    assert slots.usage()[3:] == (0, 0, 0, 0, {}, {})
    assert slots.survey().backlogs == ()
    assert (slots.queued, slots.scopes.held, slots.scopes.waiting) == (0, {}, {})


@pytest.mark.parametrize("seat", ["task", "leaf"])
@pytest.mark.parametrize("shared", [(), ("/src",)])
def test_a_decision_takes_no_more_steps_with_a_long_queue(seat, shared):
    def steps(queued):
        slots, lines = pool(), []
        for n in range(queued):
            ask(slots, f"a{n}", seat, scopes=(f"/out/{n}", *shared))
        before = sys.gettrace()
        gc.disable()  # Its callbacks, and other tests' finalizers, would count as steps.
        sys.settrace(trace := lambda *_: lines.append(1) or trace)
        try:
            assert len(release(slots, "a0")) == 1
        finally:
            sys.settrace(before)
            gc.enable()
        return len(lines)

    assert steps(2000) <= steps(100) * 1.1
