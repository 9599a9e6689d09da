"""Reads from the store how a trial's run ended, what it spent, and how long it worked."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias

import msgspec

from callboard.protocol import events as e
from callboard.protocol.tasks import NO_SPEND, Unreported
from callboard.storage.reader import Reader

Ending: TypeAlias = Literal["finished", "limit", "gave up"]
_AFTER_A_BREAK = (e.RunRecovered, e.RunResumed, e.RunInterrupted)


class Verdict(msgspec.Struct, frozen=True, rename="camel"):
    exercise: str
    approach: str
    run_id: str
    passed: bool
    ending: Ending
    cost: float | None
    tokens: int | None
    """Each is None if it is unknown."""
    seconds: float
    test_output: str


@dataclass(frozen=True)
class Unscored:
    """A trial that did not get a fair go. The next start resumes it."""

    reason: str
    affects_all: bool = False


def ending_of(reader: Reader, run_id: str) -> Ending | Unscored:
    """Decided without the tests, so that an outage cannot keep the passes and drop the failures."""
    run = reader.snapshot(run_id)
    reason = run.error or run.wait_reason or f"its run is {run.status}"
    if run.paused_for == "budget":
        if run.cost.nothing_spent and not run.cost.with_earlier_runs:
            return Unscored("its share of the limit does not cover one request", affects_all=True)
        return "limit"
    if run.paused_for in ("quota", "outage"):
        return Unscored(f"it waits for {reason}", affects_all=True)
    if run.team:
        if run.status == "completed":
            return "finished"
        if (run.status == "failed" or run.paused_for == "stalled") and not _provider_failed(reader, run_id):
            return "gave up"
    elif run.status == "completed" and run.outcome:
        [result] = run.outcome.results or ()
        if result.resumable:
            return Unscored(result.error or reason)
        return "finished" if result.succeeded else "gave up"
    return Unscored(reason, affects_all=run.status == "failed")


def _provider_failed(reader: Reader, run_id: str) -> bool:
    """Whether a provider's error has ended a turn or a workflow's task, since the team's last pause."""
    failed = False
    for record in reader.records(run_id):
        match record.fact:
            case e.AgentWaiting(provider_failed=True):
                failed = True
            case e.WorkflowUsed(run_id=workflow, ended=True, by_model=by_model) if by_model:
                outcome = reader.snapshot(workflow).outcome
                failed |= any(each.resumable for each in (outcome and outcome.results) or ())
            case e.RunResumed():
                failed = False
            case _:
                pass
    return failed


def spend_of(reader: Reader, run_id: str, currency: str) -> tuple[float | None, int | None]:
    """The cost and tokens with those of the runs that it resumes, and what is assumed for lost requests."""
    used = reader.brief(run_id).cost
    spend = used.with_earlier_runs or sum((used.by_model or {}).values(), NO_SPEND)
    assumed = (used.unreported or Unreported()).assumed
    priced = not spend.unpriced_requests and set(spend.estimate) <= {currency}
    return (
        spend.estimate.get(currency, 0) + assumed.cost if priced else None,
        None if spend.unmeasured_requests else (spend.tokens or 0) + assumed.tokens,
    )


def seconds_of(reader: Reader, run_id: str) -> float:
    """The time of a run and of those that it resumes, less any in which it was paused or had no host."""
    return sum(
        (later.time - earlier.time) / 1000
        for each in (*reader.launch(run_id).ancestors, run_id)
        for earlier, later in pairwise(reader.records(each))
        if not isinstance(later.fact, _AFTER_A_BREAK)
    )
