"""The JSON that a webhook is sent: a `text` for people, and fields for programs."""

from collections.abc import Iterator
from urllib.parse import urlsplit

import msgspec
from msgspec import UNSET

from ...protocol.base import Json
from ...protocol.events import QuestionAsked
from ...protocol.questions import moment
from ...protocol.tasks import NO_SPEND
from ...protocol.values import as_text, clip
from ...protocol.views import next_step as steps
from ...protocol.views.notices import Notice, ReviewVerdict
from ...protocol.views.snapshot import Snapshot

# Discord takes 2,000 characters in all.
_MOST_QUOTED_CHARS = 800
# Some services act on a mention even inside a code span, and a backtick would end the span.
_LOOKALIKES = str.maketrans("`<>@", "'\u2039\u203a\uff20")
# Slack's and Discord's switches for mentions and for previews of links. Each ignores the other's.
_QUIET = {"unfurl_links": False, "unfurl_media": False, "allowed_mentions": {"parse": ()}, "flags": 4}
_RUN_FIELDS = (
    *("runId", "workflow", "displayName", "status", "rehearsal", "pausedFor", "waitReason"),
    *("resultSummary", "error", "nextStep", "lacks"),
)


def body_of(notice: Notice) -> dict[str, Json]:
    run, asked = notice.run, notice.question
    text = "\n".join(_of_question(run, asked) if asked else _of_status(run, notice.review))
    if urlsplit(notice.url).hostname == "chat.googleapis.com":
        return {"text": text}  # Google Chat refuses a field that it does not know.
    stored = run.to_json()
    fields = {
        "id": f"{run.run_id}/{notice.seq}",
        "event": "question" if asked else "ended" if run.outcome else "paused",
        "time": notice.time,
        **{name: stored.get(name) for name in _RUN_FIELDS},
        "outcome": run.outcome and run.outcome.status,
        "counts": stored["process"]["counts"],
        "tokenUsage": run.cost.token_usage,
        "question": asked and _question_fields(asked),
        "review": msgspec.to_builtins(notice.review),
    }
    present = {name: value for name, value in fields.items() if value is not None}
    return {**present, "text": text, "content": text, **_QUIET}


def _question_fields(asked: QuestionAsked) -> dict[str, Json]:
    stored = msgspec.to_builtins(asked)
    names = ("kind", "text", "schema", "taskId", "tool", "deadline", "default")
    return {"id": asked.question_id} | {name: stored[name] for name in names if name in stored}


def _quoted(text: str, limit: int = _MOST_QUOTED_CHARS) -> str:
    """Text from a model or a script, as a code span in which nothing is a mention, a link or formatting."""
    visible = "".join(each if each.isprintable() else " " for each in clip(text, limit))
    line = " ".join(visible.split()).translate(_LOOKALIKES).replace("://", ":\u2215\u2215")
    return f"`{line or '(empty)'}`"


def _subject(run: Snapshot) -> str:
    name = _quoted(run.display_name, 100) if run.goal is None else f"the team for {_quoted(run.goal, 100)}"
    return f"Callboard: {name} ({run.run_id[:12]}{', a rehearsal' if run.rehearsal else ''})"


def _of_question(run: Snapshot, asked: QuestionAsked) -> Iterator[str]:
    answer = f"callboard answer {asked.question_id}"
    if asked.kind != "ask":
        yield f"{_subject(run)} needs approval: {_quoted(asked.text)}"
        yield f"Read all of it with `callboard questions`, then: `{answer} yes` or `no`"
        return
    yield f"{_subject(run)} asks: {_quoted(asked.text)}"
    yield f"To answer: `{answer} VALUE`"
    if asked.deadline is not None:
        default = None if asked.default is UNSET else _quoted(as_text(asked.default), 200)
        yield f"At {moment(asked.deadline)} it {f'takes the default, {default}' if default else 'times out'}."


def _of_status(run: Snapshot, review: ReviewVerdict | None) -> Iterator[str]:
    if not run.outcome:
        yield f"{_subject(run)} paused itself ({run.paused_for}): {_quoted(run.wait_reason or '')}"
    elif run.status != "completed":
        verb = "failed" if run.status == "failed" else f"was {run.status}"
        yield f"{_subject(run)} {verb}: {_quoted(run.error or '')}"
    else:
        lost_work = run.goal is None or run.process.counts.cancelled
        short = ", but only in part" if lost_work else ", but in part or without proof"
        partly = short if run.outcome.status == "partial" else ""
        summary = review.summary if review else run.result_summary
        yield f"{_subject(run)} completed{partly}: {_quoted(summary or '')}"
    if review:
        yield f"Findings: {review.findings:,}. Quality: {review.quality_verdict}."
        if review.gate:
            yield f"Gate: {review.gate}, with {review.blocking or 'none'} at {review.fail_on} or worse."
    for lack in run.lacks or ():
        yield f"Missing ability: {_quoted(lack.ability, 40)}. {_quoted(lack.remedy, 120)}"
    if figures := "; ".join(_figures(run)):
        yield f"{figures}."
    name = run.run_id[:12]
    match run.next_step:
        case steps.RaiseLimit(limit):
            yield f"To go on: `callboard resume {name} {steps.LIMIT_FLAGS[limit]} MORE`"
        case steps.GrantPermissions(permissions):
            yield f"To allow its refused tools: `callboard resume {name} --permissions {permissions}`"
        case steps.InstructTeam():
            yield f"To go on: `callboard team instruct {name} TEXT`, then `callboard resume {name}`"
        case steps.ResumeWork() | steps.AwaitProvider():
            yield f"To go on: `callboard resume {name}`"
        case steps.AnswerQuestions() | steps.MergeChanges() | None:
            pass


def _figures(run: Snapshot) -> Iterator[str]:
    counts, spend = run.process.counts, sum((run.cost.by_model or {}).values(), NO_SPEND)
    if counts.total:
        done = "tasks completed" if run.goal is None else "works accepted"
        failed = f", {counts.failed:,} failed" if counts.failed else ""
        unverified = f" ({counts.unverified:,} unverified)" if counts.unverified else ""
        yield f"{counts.completed:,} of {counts.total:,} {done}{unverified}{failed}"
    if spend.tokens:
        yield f"{spend.tokens:,} tokens"
    if spend.estimate:
        amounts = " + ".join(f"{amount:,.4f} {currency}" for currency, amount in spend.estimate.items())
        yield f"estimated cost {_quoted(amounts, 60)}{' + unknown' if spend.unpriced_requests else ''}"
