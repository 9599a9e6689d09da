from pathlib import PurePosixPath

from hypothesis import given, settings
from hypothesis import strategies as st

from callboard.actors.semaphore.decisions import Slots
from callboard.protocol.messages import AcquireSlot, Leave, ReleaseSlot, SlotGranted, Withdraw


def test_a_second_release_frees_nobody_elses_slot():
    slots = Slots(1)
    for ticket in "abc":
        slots.decide(AcquireSlot("run", ticket))
    assert slots.decide(ReleaseSlot("run", "a")) == [("run", SlotGranted("b"))]
    assert slots.decide(ReleaseSlot("run", "a")) == []


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.integers(1, 5), st.lists(st.tuples(st.sampled_from("aaarrwl"), st.sampled_from("xyz")), max_size=80)
)
def test_slots_are_never_overdrawn_nor_idle_and_go_in_order(limit, steps):
    slots = Slots(limit)
    waiting, held = {owner: [] for owner in "xyz"}, {owner: [] for owner in "xyz"}
    for number, (kind, owner) in enumerate(steps):
        if kind == "a":
            waiting[owner].append(str(number))
            request = AcquireSlot(owner, str(number))
        elif kind == "r":
            request = ReleaseSlot(owner, held[owner].pop() if held[owner] else "none")
        else:
            waiting[owner].clear()
            held[owner] = held[owner] if kind == "w" else []
            request = Withdraw(owner) if kind == "w" else Leave(owner)
        for to, answer in slots.decide(request):
            if isinstance(answer, SlotGranted):
                assert answer.ticket == waiting[to].pop(0)
                held[to].append(answer.ticket)
        used = sum(map(len, held.values()))
        assert used == limit or (used < limit and not any(waiting.values()))


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("aaarrw"),
            st.sampled_from("xy"),
            st.sampled_from(["/a", "/a/b", "/a/c", "/ab", "/"]),
        ),
        max_size=60,
    )
)
def test_overlapping_scopes_are_never_held_together_and_every_request_gets_its_turn(steps):
    slots, paths, held, waiting = Slots(3), {}, [], set()

    def decide(request):
        for owner, answer in slots.decide(request):
            if isinstance(answer, SlotGranted):
                mine = PurePosixPath(paths[answer.ticket])
                assert not any(
                    mine.is_relative_to(paths[t]) or PurePosixPath(paths[t]).is_relative_to(mine)
                    for _, t in held
                )
                waiting.remove((owner, answer.ticket))
                held.append((owner, answer.ticket))

    for number, (kind, owner, path) in enumerate(steps):
        if kind == "a":
            paths[str(number)] = path
            waiting.add((owner, str(number)))
            decide(AcquireSlot(owner, str(number), scopes=(path,)))
        elif kind == "w":
            waiting -= {each for each in waiting if each[0] == owner}
            decide(Withdraw(owner))
        elif held:
            decide(ReleaseSlot(*held.pop(0)))
    while held:
        decide(ReleaseSlot(*held.pop()))
    assert (waiting, slots.scopes.held, slots.scopes.waiting) == (set(), {}, {})
