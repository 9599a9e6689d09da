from callboard.protocol import events

from ..seeds import FIRST_BATCH_SEED, world_of


def test_the_invariants_hold_with_batches():
    seen = set()
    for seed in range(FIRST_BATCH_SEED, FIRST_BATCH_SEED + 50):
        (world := world_of(seed)).play()
        for stream in world.store.streams.values():
            for fact in (record.fact for record in stream.records):
                seen.add(fact.reason if isinstance(fact, events.BatchUnanswered) else type(fact))
                if isinstance(fact, events.BatchPlanned) and fact.size:
                    seen.add("taken over")
    assert seen >= {events.BatchCreated, "expired", "canceled", "not created", "queue full", "taken over"}
