"""Operators' views of the actors, built from the immutable values that the actors publish.

Each view first asks the shared thread for fresh ones. If that thread is stuck, it shows the last ones.
"""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from ...actors.core.actor import JournaledActor
from ...actors.shared_thread import STUCK_SECONDS
from ...actors.supervisor import Supervisor
from ...protocol.cluster.workers import WorkerInfo
from ...protocol.control import GetQueue
from ...protocol.operator_views import (
    ActorView,
    CapacityView,
    ClusterView,
    Holder,
    Queue,
    QueuedTask,
    ScopeHolder,
    Waiters,
    Why,
)
from ...protocol.teams.plans import leaf_name
from ...protocol.teams.waits import QUEUED
from ...protocol.views.sites import node_name
from ...protocol.views.snapshot import Snapshot
from .actor_system import ActorSystem

_CLUSTER_WAITS = ("NO_WORKER", "HOST_CAPACITY_FULL")


def actor_views(system: ActorSystem) -> list[ActorView]:
    """Parents come before their children."""
    system.shared_thread.refresh()
    turn, now = system.shared_thread.turn, time.monotonic()
    stuck, since = turn if turn and now - turn[1] > STUCK_SECONDS else (None, now)
    blocker = stuck and f"its turn: {stuck.kind} {stuck.description.id} is stuck"
    views = [_journal_view(system, now)]
    members = {each.id: each for owner in _owners(system).values() for each in owner.details.members}
    for actor in system.shared_thread.actors:
        told = members.get(actor.description.id, actor.description)
        worker = _worker_of(system, actor)
        views.append(
            ActorView(
                id=told.id,
                kind=actor.kind,
                state="stuck" if actor is stuck else told.state,
                mailbox_depth=actor.mailbox_depth,
                age_ms=_ms(now - actor.born),
                parent=None if isinstance(actor, Supervisor) else told.parent or "supervisor",
                waits_for=blocker
                if blocker and actor is not stuck and actor.mailbox_depth
                else told.waits_for,
                name=told.name,
                stuck_ms=_ms(now - since) if actor is stuck else None,
                node=worker and worker.node,
                node_address=worker and worker.address,
                worker=worker and worker.id,
            )
        )
    return sorted(views, key=lambda view: view.parent is not None)


def _worker_of(system: ActorSystem, actor: object) -> WorkerInfo | None:
    if not system.cluster:
        return None
    from ..cluster.view import worker_of

    return worker_of(actor)


def cluster_of(system: ActorSystem) -> ClusterView | None:
    """A host with no cluster does not import the code for one."""
    if not system.cluster:
        return None
    from ..cluster.view import cluster_view

    return cluster_view(system.cluster)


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


def _owners(system: ActorSystem) -> dict[str, JournaledActor]:
    """The actors of the live runs and teams, by run id."""
    return {
        each.description.id: each for each in system.shared_thread.actors if isinstance(each, JournaledActor)
    }


def _holder_name(owner: JournaledActor, ticket: str) -> str | None:
    details = owner.details
    # A task is still listed as queued until its run has heard of the grant.
    queued = (task.name for task in details.queued if task.id == ticket)
    return details.names.get(ticket) or next(queued, ticket.partition(":")[2] or None)


def capacity_view(system: ActorSystem) -> CapacityView:
    fresh = system.shared_thread.refresh()
    survey, owners, now = system.semaphore.survey, _owners(system), time.monotonic()
    usage = survey.usage if fresh else system.semaphore.usage
    turns = {
        (owner, hold.member): (hold.worker.node, hold.worker.address)
        for (owner, _), hold in usage.held.items()
        if hold.seat == "turn" and hold.worker
    }
    holders = [
        Holder(
            owner,
            f"member:{member}",
            member,
            _ms(now - since),
            "member",
            member,
            *turns.get((owner, member), (None, None)),
        )
        for (owner, member), since in usage.members.items()
    ]
    for (owner, ticket), hold in usage.held.items():
        if hold.seat in ("task", "lead", "leaf"):
            name = _holder_name(owners[owner], ticket) if owner in owners else None
            site = (hold.worker.node, hold.worker.address) if hold.worker else (None, None)
            holders.append(
                Holder(owner, ticket, name, _ms(now - hold.granted_at), hold.seat, hold.member, *site)
            )
    queue = tuple(
        Waiters(
            run_id=owner,
            workflow=owners[owner].description.name if owner in owners else None,
            count=size,
            next_task_id=next_ticket,
            longest_ms=_ms(now - since),
            reason=why.cause or why.reason,
            code=why.code,
            member=member,
        )
        for (owner, member), size, next_ticket, since, why in survey.backlogs
    )
    return CapacityView(
        limit=usage.limit,
        used=usage.used,
        queued=usage.queued,
        holders=tuple(holders),
        queue=queue,
        leaves=usage.leaves,
        leaf_limit=usage.leaf_limit,
        members=len(usage.members),
        leads=usage.leads,
        lead_limit=usage.lead_limit,
        scope_holders=tuple(ScopeHolder(*ticket, paths) for ticket, paths in survey.scopes),
        cluster=cluster_of(system),
    )


def queue_of(system: ActorSystem, request: GetQueue) -> Queue:
    system.shared_thread.refresh()
    owner = _owners(system).get(request.run_id)
    tasks: Sequence[QueuedTask] = owner.details.queued if owner else ()
    if request.phase is not None or request.named:
        tasks = [
            t
            for t in tasks
            if request.phase in (None, t.phase)
            and (request.named in t.name.casefold() or request.named == t.id)
        ]
    page = tasks[request.skip : request.skip + request.count]
    reasons = _reasons(system, request.run_id, [task.id for task in page])
    shown = (replace(task, wait=reasons[task.id].reason) if task.id in reasons else task for task in page)
    return Queue(len(tasks), tuple(shown))


def _reasons(system: ActorSystem, owner: str, tickets: list[str]) -> dict[str, Why]:
    """The Semaphore's reasons. While it cannot answer, all get that of their owner's next request."""
    semaphore = system.semaphore
    reasons = system.shared_thread.between_turns(lambda: semaphore.reasons(owner, tickets)) if tickets else {}
    if reasons is not None:
        return reasons
    why = next((each.why for each in semaphore.survey.backlogs if each.lane[0] == owner), None)
    return dict.fromkeys(tickets, why) if why else {}


def _ms(seconds: float) -> int:
    return max(0, round(seconds * 1000))


def with_cluster_waits(snapshot: Snapshot, system: ActorSystem) -> Snapshot:
    """Add to a live run's `wait_reason` what only the Semaphore and the cluster know."""
    if not system.cluster or snapshot.status != "running":
        return snapshot
    system.shared_thread.refresh()
    id, survey = snapshot.run_id, system.semaphore.survey
    waits = [e.why.reason for e in survey.backlogs if e.lane[0] == id and e.why.code in _CLUSTER_WAITS]
    used = {hold.worker.id for (owner, _), hold in survey.usage.held.items() if owner == id and hold.worker}
    waits += (
        f"a worker on {node_name(each.info.node, each.info.address)}, which does not answer"
        " (its tasks move once its lease has run out)"
        for each in system.cluster.status
        if each.info.id in used and each.state != "ready"
    )
    reasons = dict.fromkeys(filter(None, (snapshot.wait_reason, *waits)))
    return replace(snapshot, wait_reason="; ".join(reasons) or None)


def with_slot_waits(snapshot: Snapshot, system: ActorSystem) -> Snapshot:
    """Give each of a live team's queued works the Semaphore's own reason."""
    if (team := snapshot.team) is None:
        return snapshot
    tickets = [leaf_name(work.work_id) for work in team.works if work.wait is QUEUED]
    reasons = _reasons(system, snapshot.run_id, tickets)
    works = tuple(
        replace(work, wait=reasons.get(leaf_name(work.work_id), QUEUED)) if work.wait is QUEUED else work
        for work in team.works
    )
    return replace(snapshot, team=replace(team, works=works))
