"""Formats a review as text or Markdown, and words the parts that all formats share."""

import re
from textwrap import fill, indent

from ...protocol.values import clip
from ...protocol.views.review import Review, ReviewFinding
from .text import count, inert_in_actions, one_line, safe

MAX_MARKDOWN_CHARS = 60_000
"""A comment on GitHub holds 65,536."""
_MAX_BLOCK_CHARS = 8000


def review_text(review: Review) -> str:
    """Findings by file and line, then the verdicts. A model's text is indented, to set it apart."""
    findings = sorted(review.actionable, key=lambda each: (each.file, each.line))
    blocks = ["\n".join([headline(each), *map(_indented, details(each))]) for each in findings]
    if notes := gaps(review):
        blocks.append("\n".join(notes))
    blocks.append(f"Summary:\n{_indented(review.summary)}")
    lines = [*verdicts(review), *(f"  {each}" for each in unverified(review)), *gate(review)]
    return inert_in_actions("\n\n".join([*blocks, "\n".join(lines)]))


def review_markdown(review: Review) -> str:
    """The verdicts, then the findings, worst first.

    All text from a model or a repository is set as code. Backslashes would stop markup, but GitHub would
    still link URLs and notify whoever is @mentioned.
    """
    blocks = ["\n".join(f"- {line}" for line in (*gate(review), *verdicts(review))), _fenced(review.summary)]
    if notes := [*unverified(review), *gaps(review)]:
        blocks.append(_fenced("\n".join(notes)))
    room = MAX_MARKDOWN_CHARS - sum(map(len, blocks))
    for shown, each in enumerate(review.actionable):
        heading = f"### {grade(each).capitalize()}: {_code(each.location)}"
        block = "\n\n".join([heading, _code(each.claim), _fenced("\n".join(details(each)))])
        if (room := room - len(block) - 2) < 0:
            blocks.append(f"{count(len(review.actionable) - shown, 'more finding')} did not fit here.")
            break
        blocks.append(block)
    return markdown_page(*blocks)


def markdown_page(*blocks: str) -> str:
    return inert_in_actions("\n\n".join(["## Callboard review", *blocks]))


def unfinished_markdown(sentence: str, cause: str | None) -> str:
    return markdown_page(f"**{sentence}**", *([_fenced(cause)] if cause else []))


def grade(finding: ReviewFinding) -> str:
    return f"{finding.severity}{', unresolved' if finding.disposition == 'unresolved' else ''}"


def headline(finding: ReviewFinding) -> str:
    return f"{_line(finding.location)}: {grade(finding)}: {_line(finding.claim)}"


def details(finding: ReviewFinding) -> list[str]:
    parts = {
        "Evidence": finding.evidence,
        "Verifier": finding.disposition == "unresolved" and finding.ruling,
        f"Was {finding.was}": finding.severity_reason,
        "Fix": finding.suggested_fix,
    }
    return [f"{name}: {text}" for name, text in parts.items() if text]


def gaps(review: Review) -> list[str]:
    """What nobody checked: files that were left out, and findings that point nowhere."""
    return [
        *(f"Not reviewed: {_line(each.path)} ({_line(each.reason)})" for each in review.omitted),
        *(f"Not actionable: {headline(each)} ({each.ruling})" for each in review.misplaced),
    ]


def verdicts(review: Review) -> list[str]:
    refuted, spec = review.refuted, review.spec_verdict
    none_given = spec == "not-verifiable" and not review.unverified_requirements
    return [
        f"Findings: {len(review.actionable):,}"
        + (f" ({count(refuted, 'other')} refuted)" if refuted else ""),
        f"Quality: {review.quality_verdict}",
        f"Requirements: {'none given' if none_given else spec}",
    ]


def unverified(review: Review) -> list[str]:
    return [f"Not verified: {_line(each)}" for each in review.unverified_requirements]


def gate(review: Review) -> list[str]:
    """A line on `--fail-on`, if it was given."""
    if not review.fail_on:
        return []
    found = (
        f"failed, with {count(len(review.blocking), 'finding')}" if review.blocking else "passed, with none"
    )
    return [f"Gate: {found} at {review.fail_on} or worse"]


def _line(text: str) -> str:
    return one_line(text, 2000)


def _indented(text: str) -> str:
    return indent(safe(text), "  ")


def _code(text: str) -> str:
    line = _line(text)
    ticks = _ticks(line, 1)
    return f"{ticks} {line} {ticks}" if "`" in line or not line else f"`{line}`"


def _fenced(text: str) -> str:
    # A code block does not wrap by itself.
    lines = clip(safe(text), _MAX_BLOCK_CHARS).splitlines()
    wrapped = (fill(line, 110, break_long_words=False, break_on_hyphens=False) for line in lines)
    body = "\n".join(wrapped)
    ticks = _ticks(body, 3)
    return f"{ticks}text\n{body}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    """More backticks than the text has in a row, so that it cannot end its own quoting."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
