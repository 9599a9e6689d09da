"""Looking at the actors from outside. No message is sent, so this works while one of them is stuck.

Each container is copied in one step and then read, so a view may be a moment out of date, but is whole.
"""

import time
from collections import Counter

from ..actors.runs.run import Run
from ..actors.scopes import overlap
from ..actors.supervisor import Supervisor
from ..protocol.status import ActorView, CapacityView, Holder, Waiters
from .parts import Parts

STUCK_SECONDS = 1.0


def actor_views(parts: Parts) -> list[ActorView]:
    """Parents come before their children."""
    turn, now = parts.stage.turn, time.monotonic()
    stuck, since = turn if turn and now - turn[1] > STUCK_SECONDS else (None, now)
    blocker = stuck and f"its turn: {type(stuck).__name__} {stuck.describe().id} is stuck"
    views = [_journal_view(parts, now)]
    for actor in list(parts.stage.actors):
        told = actor.describe()
        views.append(
            ActorView(
                id=told.id,
                kind=type(actor).__name__,
                state="stuck" if actor is stuck else told.state,
                mailbox_depth=actor.mailbox_depth,
                age_ms=_ms(now - actor.born),
                parent=None if isinstance(actor, Supervisor) else told.parent or "supervisor",
                waits_for=blocker
                if blocker and actor is not stuck and actor.mailbox_depth
                else told.waits_for,
                name=told.name,
                stuck_ms=_ms(now - since) if actor is stuck else None,
            )
        )
    return sorted(views, key=lambda view: view.parent is not None)


def _journal_view(parts: Parts, now: float) -> ActorView:
    since = parts.pulse.committing_since
    stuck = since is not None and now - since > STUCK_SECONDS
    working = "stuck" if stuck else "idle" if since is None else "committing"
    return ActorView(
        id="journal",
        kind="Journal",
        state=working if parts.journal_ref.is_alive() else "dead",
        mailbox_depth=parts.journal_depth(),
        age_ms=_ms(now - parts.pulse.born),
        parent="supervisor",
        waits_for=None if since is None else "the disk",
        stuck_ms=_ms(now - since) if since is not None and stuck else None,
    )


def capacity_view(parts: Parts) -> CapacityView:
    slots, now = parts.slots, time.monotonic()
    runs = {actor.describe().id: actor for actor in list(parts.stage.actors) if isinstance(actor, Run)}
    held = slots.held.copy()
    holders = tuple(
        Holder(
            owner,
            ticket,
            runs[owner].task_name(ticket) if owner in runs else None,
            _ms(now - hold.granted_at),
        )
        for (owner, ticket), hold in held.items()
    )
    queue = tuple(
        Waiters(
            run_id=owner,
            workflow=runs[owner].describe().name if owner in runs else None,
            count=len(waiting),
            next_task_id=waiting[0][0],
            longest_ms=_ms(now - min(asked_at for _, asked_at in waiting)),
            reason=f"all {slots.limit} slots are in use",
        )
        for owner, tickets in list(slots.queues.items())
        if (waiting := tickets.copy())
    )
    queue += _scope_waiters(parts, runs, now)
    return CapacityView(slots.limit, len(held), sum(each.count for each in queue), holders, queue)


def _scope_waiters(parts: Parts, runs: dict[str, Run], now: float) -> tuple[Waiters, ...]:
    held, waiting = parts.slots.scopes.held.copy(), parts.slots.scopes.waiting.copy()
    counts = Counter(owner for owner, _ in waiting)
    found: dict[str, Waiters] = {}
    for (owner, ticket), (paths, since) in waiting.items():
        if owner not in found:
            holders = (f"{task} of {run}" for (run, task), theirs in held.items() if overlap(paths, theirs))
            reason = f"its write scope overlaps that of {next(holders, 'a task ahead of it')}"
            workflow = runs[owner].describe().name if owner in runs else None
            found[owner] = Waiters(owner, workflow, counts[owner], ticket, _ms(now - since), reason)
    return tuple(found.values())


def _ms(seconds: float) -> int:
    return max(0, round(seconds * 1000))
