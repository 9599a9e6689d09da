"""Detects stale evidence: files that have changed since their work was accepted."""

from collections.abc import Iterable

from ....protocol.teams import events as f
from ....protocol.teams.state import TeamState, Work
from .context import TeamContext
from .effects import Hash, PendingCall
from .notifications import change_work


def accepted_producers(team: TeamState, work: Work) -> list[Work]:
    return [each for need in work.spec.dependencies if (each := team.works[need.work_id]).verified]


def refresh(ctx: TeamContext, works: Iterable[Work]) -> PendingCall:
    """Mark as stale those accepted works whose files have changed."""
    verdicts = [(work, work.verdicts[-1]) for work in works if work.verified]
    if not verdicts:
        return {}
    now = yield Hash(tuple({path: None for _, verdict in verdicts for path in verdict.hashes or ()}))
    for work, verdict in verdicts:
        changed = tuple(path for path, sha256 in (verdict.hashes or {}).items() if now[path] != sha256)
        if changed and work.verified and work.verdicts[-1] is verdict:
            change_work(ctx, work, f.EvidenceStale(work.id, changed))
            text = (
                f"The evidence for '{work.id}' is stale, as these changed after you accepted it:"
                f" {', '.join(changed)}. Run its checks and verify it again, or reject it."
            )
            ctx.tell(work.owner, "dependency", text, work.id)
    return {}
