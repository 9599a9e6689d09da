"""Looking at the actors from outside. No message is sent, so this works while one of them is stuck.

Each container is copied in one step and then read, so a view may be a moment out of date, but is whole.
"""

import time
from typing import Protocol, runtime_checkable

from msgspec.structs import replace

from ...actors.runs.actor import Run
from ...actors.shared_thread import Description
from ...actors.supervisor import Supervisor
from ...protocol.control import GetQueue
from ...protocol.operator_views import (
    ActorView,
    CapacityView,
    Holder,
    Queue,
    QueuedTask,
    ScopeHolder,
    Waiters,
)
from ...protocol.teams.plans import leaf_name
from ...protocol.teams.waits import QUEUED
from ...protocol.views.snapshot import Snapshot
from .actor_system import ActorSystem

STUCK_SECONDS = 1.0


def actor_views(system: ActorSystem) -> list[ActorView]:
    """Parents come before their children."""
    turn, now = system.stage.turn, time.monotonic()
    stuck, since = turn if turn and now - turn[1] > STUCK_SECONDS else (None, now)
    blocker = stuck and f"its turn: {type(stuck).__name__} {stuck.describe().id} is stuck"
    views = [_journal_view(system, now)]
    for actor in list(system.stage.actors):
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


def _journal_view(system: ActorSystem, now: float) -> ActorView:
    since = system.pulse.committing_since
    stuck = since is not None and now - since > STUCK_SECONDS
    working = "stuck" if stuck else "idle" if since is None else "committing"
    return ActorView(
        id="journal",
        kind="Journal",
        state=working if system.journal_ref.is_alive() else "dead",
        mailbox_depth=system.journal_depth(),
        age_ms=_ms(now - system.pulse.born),
        parent="supervisor",
        waits_for=None if since is None else "the disk",
        stuck_ms=_ms(now - since) if since is not None and stuck else None,
    )


@runtime_checkable
class _Owner(Protocol):
    """The actor of a run or a team."""

    def describe(self) -> Description: ...
    def task_name(self, task_id: str, /) -> str | None: ...


def capacity_view(system: ActorSystem) -> CapacityView:
    slots = system.slots
    survey, now = slots.survey(), time.monotonic()
    owners = {actor.describe().id: actor for actor in list(system.stage.actors) if isinstance(actor, _Owner)}
    holders = [
        Holder(owner, f"member:{member}", member, _ms(now - since), "member", member)
        for (owner, member), since in survey.members.items()
    ]
    for (owner, ticket), hold in survey.held.items():
        if hold.seat in ("task", "lead", "leaf"):
            name = owners[owner].task_name(ticket) if owner in owners else None
            holders.append(Holder(owner, ticket, name, _ms(now - hold.granted_at), hold.seat, hold.member))
    queue = tuple(
        Waiters(
            run_id=owner,
            workflow=owners[owner].describe().name if owner in owners else None,
            count=size,
            next_task_id=next_ticket,
            longest_ms=_ms(now - since),
            reason=why.reason.partition(": ")[2],
            code=why.code,
            member=member,
        )
        for (owner, member), size, next_ticket, since, why in survey.backlogs
    )
    return CapacityView(
        limit=slots.limit,
        used=survey.used,
        queued=sum(each.count for each in queue),
        holders=tuple(holders),
        queue=queue,
        leaves=survey.leaves,
        leaf_limit=slots.leaf_limit,
        members=len(survey.members),
        leads=survey.leads,
        lead_limit=slots.lead_limit,
        scope_holders=tuple(
            ScopeHolder(*ticket, paths) for ticket, paths in slots.scopes.held.copy().items()
        ),
    )


def queue_of(system: ActorSystem, request: GetQueue) -> Queue:
    for actor in list(system.stage.actors):
        if isinstance(actor, Run) and (told := actor.describe()).id == request.run_id:
            tasks, held_back = actor.queued()
            if request.phase is not None or request.named:
                tasks = [
                    t
                    for t in tasks
                    if request.phase in (None, t.phase) and request.named in t.name.casefold()
                ]
            shown: list[QueuedTask] = []
            for task in tasks[request.skip :][: request.count]:
                why = system.slots.why(told.id, task.id)
                shown.append(
                    QueuedTask(task.id, task.name, task.phase, task.call, why.reason if why else held_back)
                )
            return Queue(len(tasks), tuple(shown))
    return Queue(0, ())


def _ms(seconds: float) -> int:
    return max(0, round(seconds * 1000))


def with_slot_waits(snapshot: Snapshot, system: ActorSystem) -> Snapshot:
    """Give each of a live team's queued works the Semaphore's own reason."""
    if (team := snapshot.team) is None:
        return snapshot
    works = tuple(
        replace(work, wait=system.slots.why(snapshot.run_id, leaf_name(work.work_id)) or QUEUED)
        if work.wait is QUEUED
        else work
        for work in team.works
    )
    return replace(snapshot, team=replace(team, works=works))
