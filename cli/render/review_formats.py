"""Prints a review in the format that `review --format` asks for, and builds those that programs read."""

import json
from contextlib import suppress
from typing import Literal, TypeAlias, get_args
from urllib.parse import quote

import click

from ...protocol.base import Json
from ...protocol.views.review import SEVERITIES, Review, ReviewFinding, review_of
from ...protocol.views.snapshot import Snapshot
from . import review as words
from .text import one_line, safe, say, say_json

ReviewFormat: TypeAlias = Literal["text", "sarif", "github", "markdown"]
FORMATS: tuple[ReviewFormat, ...] = get_args(ReviewFormat)
NOTHING_TO_REVIEW = "Nothing to review: the diff is empty."

_FORMAT = "callboard.review_format"
_SARIF_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"critical": "error", "high": "error", "medium": "warning", "low": "note"}
_MEANINGS = {
    "critical": "A breach, lost data or an outage",
    "high": "Wrong behaviour in ordinary use",
    "medium": "Wrong behaviour in a rare case",
    "low": "A lesser defect",
}


def remember_format(ctx: click.Context, _: click.Parameter, value: ReviewFormat | None) -> None:
    ctx.meta[_FORMAT] = value


def format_asked() -> ReviewFormat | None:
    context = click.get_current_context(silent=True)
    return context.meta.get(_FORMAT) if context else None


def say_review(run: Snapshot, form: ReviewFormat) -> None:
    if not (review := review_of(run)):
        _say_unfinished(run, form)
        return
    match form:
        case "text":
            say(words.review_text(review))
        case "markdown":
            say(words.review_markdown(review))
        case "github":
            say("\n".join(_annotations(review)))
        case "sarif":
            notes = [*words.gaps(review), *words.unverified(review)]
            say_json(_sarif([_sarif_result(each) for each in review.actionable], notes))


def say_nothing_to_review(form: ReviewFormat) -> None:
    if form == "sarif":
        say(NOTHING_TO_REVIEW, err=True)
        say_json(_sarif([], []))
    else:
        say(words.markdown_page(NOTHING_TO_REVIEW) if form == "markdown" else NOTHING_TO_REVIEW)


def _say_unfinished(run: Snapshot, form: ReviewFormat) -> None:
    sentence = f"The review did not finish, and has no verdict. Its status is {run.status}."
    cause = run.error or run.wait_reason
    whole = f"{sentence} {one_line(cause, 2000)}" if cause else sentence
    match form:
        case "text":
            say(whole, err=True)
        case "markdown":
            say(words.unfinished_markdown(sentence, cause))
        case "github":
            say(_annotation("error", whole, title="Callboard review"))
        case "sarif":
            say_json(_sarif(None, [whole]))


def _annotations(review: Review) -> list[str]:
    """One workflow command a line, and nothing else. Worst first, since GitHub shows only the first few."""
    lines: list[str] = []
    for each in review.actionable:
        level = "error" if each in review.blocking else _LEVELS[each.severity].replace("note", "notice")
        place = {"file": _real_path(each.file)} | ({"line": str(each.line)} if each.line else {})
        text = "\n".join([words.headline(each), *words.details(each)])
        lines.append(_annotation(level, text, **place, title=f"Callboard review ({words.grade(each)})"))
    if gaps := words.gaps(review):
        lines.append(_annotation("notice", "\n".join(gaps), title="Callboard review: not checked"))
    closing = [*words.gate(review), *words.verdicts(review), *words.unverified(review), review.summary]
    return [*lines, _annotation("notice", "\n".join(closing), title="Callboard review")]


def _annotation(level: str, text: str, **properties: str) -> str:
    def escaped(value: str) -> str:
        return "%0A".join(safe(value).replace("%", "%25").splitlines())

    named = (f"{k}={escaped(v).replace(':', '%3A').replace(',', '%2C')}" for k, v in properties.items())
    return f"::{level} {','.join(named)}::{escaped(text)}"


def _sarif(results: list[Json] | None, notes: list[str]) -> Json:
    """A SARIF 2.1.0 log. With no verdict it has no `results`, since an empty list says that all is well."""
    from importlib.metadata import version

    rules = [
        {
            "id": f"review-{severity}",
            "shortDescription": {"text": _MEANINGS[severity]},
            "defaultConfiguration": {"level": _LEVELS[severity]},
        }
        for severity in SEVERITIES
    ]
    level = "error" if results is None else "warning"
    notifications = [{"level": level, "message": _sarif_message(each)} for each in notes]
    run: Json = {
        "tool": {"driver": {"name": "Callboard", "version": version("callboard"), "rules": rules}},
        "invocations": [
            {"executionSuccessful": results is not None, "toolExecutionNotifications": notifications}
        ],
    }
    if results is not None:
        run["results"] = results
    return {"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}


def _sarif_result(finding: ReviewFinding) -> Json:
    place: Json = {"artifactLocation": {"uri": quote(_real_path(finding.file)), "uriBaseId": "%SRCROOT%"}}
    if finding.line:
        place["region"] = {"startLine": finding.line}
    return {
        "ruleId": f"review-{finding.severity}",
        "level": _LEVELS[finding.severity],
        "message": _sarif_message("\n".join([finding.claim, *words.details(finding)])),
        "locations": [{"physicalLocation": place}],
        "properties": {"severity": finding.severity, "disposition": finding.disposition},
    }


def _sarif_message(text: str) -> Json:
    """Even in plain text, SARIF reads `{0}` as a placeholder and `[text](target)` as a link."""
    return {"text": safe(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")}


def _real_path(shown: str) -> str:
    """A packet quotes a path that is not printable."""
    with suppress(ValueError):
        if shown.startswith('"') and not (path := json.loads(shown)).isprintable():
            return path
    return shown
