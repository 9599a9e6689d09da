"""Starts each authorised work's leaf or workflow once it has a slot, and handles the end of a leaf's turn."""

import heapq
import posixpath
from collections import Counter, defaultdict

from ....protocol.messages import ChildEnded
from ....protocol.teams import events as f
from ....protocol.teams.plans import leaf_name
from ....protocol.teams.state import Work
from ....protocol.teams.waits import QUEUED, wait_of
from ....protocol.values import clip
from ...core.slots import SlotClient
from ..state.context import Caller, TeamContext
from ..state.freshness import accepted_producers, refresh
from ..state.notifications import close_attempt
from ..state.pending_calls import PendingCalls
from ..state.prompt_text import leaf_prompt, prompt
from .approval_waits import ApprovalWaits
from .children import RunningChild, TeamChildren
from .workflow_runs import WorkflowRuns


class Dispatch:
    """Looks only at the works that have changed, so a decision costs the same in a team of any size."""

    def __init__(
        self,
        ctx: TeamContext,
        children: TeamChildren,
        slots: SlotClient,
        pending: PendingCalls,
        waits: ApprovalWaits,
        workflows: WorkflowRuns,
        max_agents: int,
    ) -> None:
        self.agents_left = max_agents - sum(bool(part.work_id) for part in ctx.team.parts.values())
        """What the leaves have left of `max_agents`. The tasks of the team's runs come out of it too."""
        self.out_of_agents: set[str] = set()
        """The works that need a new leaf, when the team has had as many as it may."""
        self._ctx = ctx
        self._team = ctx.team
        self._children = children
        self._slots = slots
        self._pending = pending
        self._waits = waits
        self._workflows = workflows
        self._rehashed: dict[str, list[bool]] = {}
        """By work that has its slot, whether its producers' files have been hashed again by now."""
        self._counted: dict[str, str] = {}
        """By work, the mission against whose `max_concurrent_leaves` it counts."""
        self._leaves: Counter[str] = Counter()
        self._held_back: defaultdict[str, list[tuple[int, int, str]]] = defaultdict(list)

    def advance(self, may_start: bool) -> None:
        changed, self._ctx.changed_works = self._ctx.changed_works, {}
        # Interleave members, or the first would take the slots that the others are about to ask for.
        ranks: Counter[str] = Counter()
        queue: list[tuple[int, int, Work]] = []
        for work in sorted(map(self._team.works.__getitem__, changed), key=_urgency):
            # Open attempts go first: after a restart they must have their scopes and budgets back.
            if not work.attempt and wait_of(self._team, work) is QUEUED:
                ranks[work.owner] += 1
                queue.append((ranks[work.owner], work.number, work))
            else:
                self._settle(work, may_start)
        for *_, work in sorted(queue):
            self._settle(work, may_start)
        for mission_id, heap in list(self._held_back.items()):
            while heap and self._has_room(mission_id):
                self._settle(self._team.works[heapq.heappop(heap)[-1]], may_start)
            if not heap:
                del self._held_back[mission_id]

    def _has_room(self, mission_id: str) -> bool:
        most = self._team.missions[mission_id].order.budget.max_concurrent_leaves
        return most is None or self._leaves[mission_id] < most

    def _count(self, work: Work, counts: bool) -> None:
        if mission_id := self._counted.pop(work.id, None):
            self._leaves[mission_id] -= 1
        if counts:
            self._counted[work.id] = work.mission_id
            self._leaves[work.mission_id] += 1

    def scopes(self, work: Work) -> tuple[str, ...]:
        top = self._ctx.place.path if self._ctx.place else self._ctx.workspace
        return tuple(posixpath.normpath(f"{top}/{path}") for path in work.spec.claims)

    def _settle(self, work: Work, may_start: bool) -> None:
        ticket, slots = leaf_name(work.id), self._slots
        self.out_of_agents.discard(work.id)
        if child := self._children.by_ticket.get(ticket):
            self._watch(work, child, may_start)
            return
        if self._children.open_tasks.get(ticket, work.task_id) != work.task_id:
            self._retire(work, ticket)
        if self._workflows.occupies(work):
            self._count(work, True)
            slots.rest(ticket, self.scopes(work))
            return
        wanted = may_start and wait_of(self._team, work) is QUEUED
        if wanted and self._needs_new_leaf(work) and self.agents_left <= self._workflows.agents:
            wanted = False
            self.out_of_agents.add(work.id)
        if wanted and not (work.attempt or work.id in self._counted or self._has_room(work.mission_id)):
            wanted = False
            heapq.heappush(self._held_back[work.mission_id], (*_urgency(work), work.id))
        self._count(work, wanted or work.attempt is not None)
        if not wanted:
            self._rehashed.pop(work.id, None)
            if work.attempt:
                slots.rest(ticket, self.scopes(work))
            else:
                slots.give_up(ticket)
        elif ticket not in slots.held:
            needs, begun = self._children.needs(ticket, "leaf"), bool(work.attempt)
            slots.ask(ticket, "leaf", work.owner, self.scopes(work), work.spec.priority, begun, needs)
        elif work.attempt or self._rests_on_fresh_work(work):
            self._start(work, ticket)

    def _needs_new_leaf(self, work: Work) -> bool:
        return not work.by_workflow and leaf_name(work.id) not in self._children.open_tasks

    def _watch(self, work: Work, child: RunningChild, may_start: bool) -> None:
        attempt = work.attempt
        if child.leaving or child.stopping:
            pass
        elif attempt is None or attempt.state == "waiting":
            self._children.stop(child)
        else:
            self._children.steer(child)
        self._waits.settle_slot(child, may_start, self.scopes(work))

    def _retire(self, work: Work, ticket: str) -> None:
        task_id = self._children.open_tasks[ticket]
        last = next(each for each in reversed(work.attempts) if each.reservation.task_id == task_id)
        status = (
            "completed" if last.state == "produced" else "failed" if last.state == "failed" else "stopped"
        )
        reason = last.code and f"{last.code}: {last.detail}"
        self._waits.approvals.withdraw(task_id)
        self._children.retire(ticket, status, last.receipt.summary if last.receipt else "", reason)

    def _rests_on_fresh_work(self, work: Work) -> bool:
        producers = accepted_producers(self._team, work)
        if producers and work.id not in self._rehashed:
            self._rehashed[work.id] = done = list[bool]()

            def rehashed(_: object) -> None:
                done.append(True)
                self._ctx.look_at(leaf_name(work.id))

            self._pending.start(refresh(self._ctx, producers), rehashed)
        return not producers or bool(self._rehashed[work.id])

    def _start(self, work: Work, ticket: str) -> None:
        ctx, text = self._ctx, leaf_prompt(self._team, work)
        self._rehashed.pop(work.id, None)
        task_id, child_id = ("", "") if work.by_workflow else self._children.next_ids(ticket)
        self.agents_left -= self._needs_new_leaf(work)
        if work.attempt:
            ctx.record(f.AttemptResumed(work.id, work.attempt.id, work.epoch + 1))
        else:
            assert work.intent
            id = f"attempt-{self._team.attempts + 1}"
            ctx.record(
                f.AttemptReserved(
                    work.id, id, work.intent.id, work.revision, work.epoch + 1, task_id, child_id
                )
            )
            mission = self._team.missions[work.mission_id]
            if mission.attempts == mission.order.budget.max_attempts:
                # Its other works are blocked now, and must leave the queue.
                ctx.changed_works |= mission.works
        if work.by_workflow:
            self._workflows.start(work)
            return
        caller = Caller("leaf", work.owner, work.id, work.attempts[-1].id, work.epoch)
        self._children.start(task_id, child_id, caller, text, work.spec.claims)

    def ended(self, child: RunningChild, end: ChildEnded) -> None:
        """An attempt that its host cut short is left open, for recovery to adopt or fail."""
        work = self._team.works[child.caller.work_id or ""]
        attempt, cut_short = work.attempt, child.was_cut_short(end)
        # Mark its messages as read, or they would wake a waiting attempt again.
        if child.leaving or not cut_short or (attempt and attempt.state == "waiting"):
            child.reading.done()
        if attempt and attempt.state == "executing" and not cut_short:
            if end.status == "failed":
                close_attempt(self._ctx, work, "failed", "CHILD_FAILED", clip(end.reason or "", 4000))
            elif self._team.unread(child.ticket):
                self._ctx.record(
                    f.AttemptWaiting(work.id, attempt.id, "a message crossed with its last step")
                )
            elif self._children.converses("leaf") and not attempt.reminded:
                self._ctx.record(
                    f.AttemptWaiting(work.id, attempt.id, "its leaf is reminded to report", True)
                )
                self._ctx.tell(child.ticket, "notice", prompt("unreported").template, "report")
            else:
                last_words = f" It said: {end.text}" if end.text.strip() else ""
                detail = f"The leaf ended without reporting its work.{last_words}"
                close_attempt(self._ctx, work, "failed", "NO_RECEIPT", detail)
        self.release(work)

    def release(self, work: Work) -> None:
        """Nobody is at work on it now. An open attempt keeps its write scopes."""
        if work.attempt:
            self._slots.rest(leaf_name(work.id), self.scopes(work))
        else:
            self._slots.give_up(leaf_name(work.id))
            self._count(work, False)


def _urgency(work: Work) -> tuple[int, int]:
    return -work.spec.priority, work.number
