"""`Notice`: a post that a run owes to a webhook, and which events call for one."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from .. import events
from ..base import Data
from ..events import StoredEvent
from .snapshot import Snapshot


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


def noteworthy(records: Sequence[StoredEvent], run: Snapshot) -> list[StoredEvent]:
    """The events of one append that a person should hear of. `run` is as they left it."""
    if run.outcome:
        return list(records[-1:])
    found: dict[str | None, StoredEvent] = {}
    for record in records if run.open_questions or run.paused_for else ():
        match fact := record.fact:
            case events.QuestionAsked():
                found[fact.question_id] = record
            case events.QuestionAnswered() | events.QuestionWithdrawn():
                found.pop(fact.question_id, None)
            case events.RunPaused() if fact.cause and run.paused_for:
                found[None] = record
            case _:
                pass
    return list(found.values())


def shown_url(url: str) -> str:
    """A webhook's URL as views and logs give it. Whoever has the rest can post to it."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/***"
