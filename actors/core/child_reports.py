"""Recording what children report as they work, in a run or a team."""

from collections import Counter
from typing import TypeAlias, assert_never

from ...protocol import events, turns
from ...protocol.messages import BaselineTaken, Checked, ConfigFilesSeen, EditsSaved, IndexedEntry, SentBack
from ...protocol.turns import Recorded, Said
from .effects import TellChild
from .ledger import Ledger
from .outbox import Outbox

_TELL_AGAIN_MS = 30_000

Reported: TypeAlias = (
    turns.RequestWanted
    | turns.RequestDropped
    | turns.Waiting
    | turns.ToolDenied
    | turns.Lacked
    | turns.ToolRan
    | turns.MayHaveWritten
    | turns.Remarked
    | BaselineTaken
    | Checked
    | SentBack
    | ConfigFilesSeen
    | EditsSaved
)
"""The reports that are handled in the same way in a run and a team."""


class Reports:
    def __init__(self, out: Outbox, ledger: Ledger) -> None:
        self._out = out
        self._state = out.state
        self._ledger = ledger
        self.backing_off: dict[str, str] = {}
        """By task, why its child waits for its provider."""
        self._wait_told_at: dict[bool, int] = {}
        """Kept apart for cache warming, so that it cannot hide a rate limit or an outage."""

    def take(self, id: str, news: Reported) -> None:
        out = self._out
        match news:
            case turns.RequestWanted():
                self._ledger.waiting[id] = news
            case turns.RequestDropped(maybe_paid):
                self._ledger.dropped(id, maybe_paid)
            case turns.Waiting(reason, warming):
                self._waits(id, reason, warming)
            case turns.ToolDenied():
                out.record(events.ToolRefused(id, news.tool, news.needs, news.detail, news.rule))
            case turns.Lacked(lack, detail):
                if id not in self._state.missing.get(lack, ()):
                    out.record(events.AbilityMissed(id, lack.ability, lack.cause, lack.remedy, detail))
            case turns.ToolRan():
                out.record(events.ToolUsed(id, news.tool, news.mutates, news.path))
            case turns.MayHaveWritten():
                if id not in self._state.writers:
                    out.record(events.AgentWrote(id))
            case turns.Remarked(warning):
                out.warn(warning)
            case BaselineTaken(baseline):
                out.record(events.BaselineRecorded(id, baseline))
            case Checked(evidence):
                out.record(events.EvidenceRecorded(evidence, id))
            case SentBack(reasons, follow_up):
                out.record(events.VerificationFailed(id, reasons, follow_up))
            case EditsSaved(saved):
                if saved == (id in self._state.unsaved):
                    out.record(events.SaveRecorded(id, saved))
            case ConfigFilesSeen(changed_at, in_worktree):
                since = self._state.tasks[id].started_at
                changed = [events.ConfigChange(path) for path, at in changed_at.items() if at > since]
                changed += [events.ConfigChange(path, in_worktree=True) for path in in_worktree]
                if new := sorted(set(changed).difference(self._state.config_changes)):
                    out.record(events.ConfigChanged(id, tuple(new)))
            case _:
                assert_never(news)

    def _waits(self, task_id: str, reason: str | None, warming: bool) -> None:
        if reason is None:
            self.backing_off.pop(task_id, None)
            return
        self.backing_off[task_id] = reason
        if (told := self._wait_told_at.get(warming)) is None or self._out.now - told >= _TELL_AGAIN_MS:
            self._wait_told_at[warming] = self._out.now
            self._out.record(events.ProviderAwaited(reason))

    def wait_reasons(self) -> list[str]:
        """Why children that hold slots are not at work. Only the live run knows."""
        if not (self.backing_off or self._ledger.waiting):
            return []
        reasons = Counter(self.backing_off.values()) + Counter(
            {"room in the budget": len(self._ledger.waiting)}
        )
        return [f"{count} waiting for {reason}" for reason, count in reasons.items()]

    def at_rest(self, task_id: str) -> bool:
        """Whether interrupting this child now would lose nothing that is paid for."""
        waits = task_id in self.backing_off and task_id not in self._state.reserved
        return waits or task_id in self._ledger.waiting or task_id not in self._state.active

    def said(self, task_id: str, index: int, said: Said) -> None:
        self._out.lines.append(IndexedEntry(task_id, index, said.entry))
        if said.model:
            child_id = self._state.tasks[task_id].child_id
            assert child_id
            self._out.record(response_event(task_id, child_id, said))
        self._out.do(TellChild(task_id, Recorded()))

    def child_ended(self, task_id: str, warning: str | None) -> None:
        self._ledger.release(task_id, maybe_paid=True)
        self.backing_off.pop(task_id, None)
        if warning:
            self._out.warn(warning)


def response_event(
    task_id: str, child_id: str, said: Said, batch: str | None = None, warming: bool = False
) -> events.ModelResponded:
    assert said.model
    return events.ModelResponded(
        task_id,
        child_id,
        said.model,
        said.usage,
        said.tools,
        said.entry.repair,
        said.price,
        said.duration_ms,
        said.unpriced,
        batch=batch,
        warming=warming,
    )
