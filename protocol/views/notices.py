"""`Notice`: a post that a run owes to a webhook, and which events call for one."""

from collections.abc import Sequence
from typing import Literal
from urllib.parse import urlsplit

from msgspec.structs import replace

from .. import events
from ..base import Data
from ..events import StoredEvent
from ..values import clip
from .review import Severity, review_of
from .snapshot import Snapshot

_MOST_SUMMARY_CHARS = 2000


class ReviewVerdict(Data, frozen=True):
    summary: str
    quality_verdict: str
    spec_verdict: str
    findings: int
    fail_on: Severity | None
    blocking: int
    gate: Literal["passed", "failed"] | None


class Notice(Data, frozen=True):
    """It is stored in the same transaction as its event, and stays until it has been delivered."""

    url: str
    seq: int
    time: int
    """Both are its event's."""
    run: Snapshot
    """The brief snapshot that was stored with the event."""
    question: events.QuestionAsked | None = None
    """If it is None, the run has ended or paused itself."""
    review: ReviewVerdict | None = None


def verdict_of(record: StoredEvent, run: Snapshot) -> ReviewVerdict | None:
    """What a review found, if this event completes one. A brief snapshot has no result."""
    if not isinstance(record.fact, events.RunCompleted):
        return None
    if not (review := review_of(replace(run, result=record.fact.result))):
        return None
    return ReviewVerdict(
        summary=clip(review.summary, _MOST_SUMMARY_CHARS),
        quality_verdict=review.quality_verdict,
        spec_verdict=review.spec_verdict,
        findings=len(review.actionable),
        fail_on=review.fail_on,
        blocking=len(review.blocking),
        gate=review.fail_on and ("failed" if review.blocking else "passed"),
    )


def noteworthy(records: Sequence[StoredEvent], run: Snapshot) -> list[StoredEvent]:
    """The events of one append that a person should hear of. `run` is as they left it."""
    if run.outcome:
        return [] if run.team_id else list(records[-1:])
    found: dict[str | None, StoredEvent] = {}
    for record in records if run.open_questions or run.paused_for else ():
        match fact := record.fact:
            case events.QuestionAsked():
                found[fact.question_id] = record
            case events.QuestionAnswered() | events.QuestionWithdrawn():
                found.pop(fact.question_id, None)
            case events.RunPaused() if fact.cause and run.paused_for and not run.team_id:
                found[None] = record
            case _:
                pass
    return list(found.values())


def shown_url(url: str) -> str:
    """A webhook's URL as views and logs give it. Whoever has the rest can post to it."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/***"
