"""Holds a run's views to the facts, which are counted here from its raw events and not by the fold."""

from collections import Counter

from callboard.protocol import events
from callboard.protocol.fold import fold, lose_host
from callboard.protocol.views.snapshot import full_snapshot, without_host

from .costs import check_cost, use_of_earlier
from .scheduler import require


def _facts(streams, *kinds):
    return [r.fact for stream in streams for r in stream.records if isinstance(r.fact, kinds)]


def check_views(stream, ancestors):
    """As the run is shown now, and as it would be if its host were killed now."""
    if stream.launch.cast:
        return
    state = fold(stream.records)
    live = full_snapshot(state)
    lose_host(state)
    killed = full_snapshot(state)
    facts, earlier = [record.fact for record in stream.records], use_of_earlier(ancestors)
    for view in (live, killed):
        _check_totals(stream, view)
        _check_phases(stream, view)
        check_cost(view.cost, facts, stream.launch, earlier, view is killed)
    _check_waits(stream.row, killed)
    row = without_host(stream.row)
    if not row.outcome:
        require(row.cost.unreported == killed.cost.unreported, "row-notes-the-cut", row.cost)
        require(killed.process.counts.running == 0, "nothing-runs-without-a-host", killed.process.counts)


def _results(stream):
    ends = _facts([stream], events.AgentCompleted, events.TaskStopped, events.CacheHit)
    return {fact.task_id: fact.result.status for fact in ends if fact.result}


def _check_totals(stream, view):
    counts, ended = view.process.counts, Counter(_results(stream).values())
    shown = (counts.completed - counts.unverified, counts.unverified, counts.failed, counts.cancelled)
    real = tuple(ended[each] for each in ("completed", "completed_unverified", "failed", "stopped"))
    require(shown == real, "ends-are-counted", (shown, real))
    require(counts.total == ended.total() + counts.running + counts.pending, "parts-add-up", counts)
    require(view.status != "completed" or not counts.pending, "completed-leaves-none", counts)
    # The row has the live run's own count. Only a task that was just asked for alone may be unrecorded.
    unrecorded = stream.row.process.counts.total - counts.total
    require(0 <= unrecorded <= (view.status in ("running", "interrupted")), "total-is-known", unrecorded)


def _check_phases(stream, view):
    results = _results(stream)
    begun = _facts([stream], events.AgentStarted, events.CacheHit)
    for phase in (item for item in view.process.items if item.kind == "phase"):
        ends = {results.get(fact.task_id) for fact in begun if fact.phase == phase.title}
        if phase.status == "completed":
            green = ends == {"completed"}
            require(green == (phase.detail is None) and None not in ends, "green-is-true", (phase, ends))
            require(
                green or not ends or ends - {"failed", "stopped"},
                "lost-phase-is-not-completed",
                (phase, ends),
            )
        require(phase.status != "skipped" or not ends, "skipped-is-empty", phase)
        require(not view.outcome or phase.status not in ("running", "pending"), "phases-end", phase)
        require(view.status != "interrupted" or phase.status != "running", "phases-need-a-host", phase)


def _check_waits(row, killed):
    reason = row.wait_reason or ""
    require(not (row.outcome and reason), "ended-runs-do-not-wait", reason)
    require(row.status != "paused" or (reason and "for a slot" not in reason), "pause-comes-first", reason)
    if row.status == "running" and not row.error:
        require(("answer" in reason) == bool(row.open_questions), "questions-are-named", reason)
    require("for a slot" not in (killed.wait_reason or ""), "no-slots-without-a-host", killed.wait_reason)
