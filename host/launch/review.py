"""Builds the args of the `scoped-review` workflow from a git diff, for every front end."""

import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, get_args

from ...protocol.base import Json
from ...protocol.control import Request, Start
from ...protocol.errors import BadInput, Refusal
from ...protocol.turns import Access
from ...protocol.values import well_formed
from ...protocol.views.review import SEVERITIES, Severity
from ...sandbox.files.secret_files import closed_files
from ...sandbox.git.plumbing import Git
from ...workflows.catalog import REVIEW
from ...workflows.review.base import Base
from ...workflows.review.diff import FileDiff, capture, range_of, shown
from ...workflows.review.packets import Risk, packets_of
from ..api.async_forms import off_loop
from ..project.deny_rules import load_deny_rules
from ..project.inputs import load_settings, set_aside_tampering, workspace_at

WORKFLOW = REVIEW
_MAX_LISTED = 50


def review_args(
    workspace: str | os.PathLike[str],
    base: str | None = None,
    commit: str | None = None,
    *,
    lean: bool = False,
    risk: Risk = "medium",
    requirements: Iterable[str] = (),
    test_evidence: Iterable[str] = (),
    focus: str | None = None,
    untrusted: bool = False,
    fail_on: Severity | None = None,
) -> Json | None:
    """Return the args, or None for an empty diff. Blocks, and raises `BadInput` if there can be no review.

    The diff covers the whole repository: one `commit`, or the working files against HEAD or against the point
    where HEAD forked from `base`. Secret files are named, but their content is left out.
    """
    if base is not None and commit is not None:
        raise BadInput("BAD_CALL", "A review takes a base or a commit, but not both.")
    if risk not in get_args(Risk):
        raise BadInput("BAD_CALL", "A review's risk is low, medium or high.")
    if fail_on is not None and fail_on not in SEVERITIES:
        raise BadInput("BAD_CALL", "A review's fail_on is critical, high, medium or low.")
    folder = workspace_at(workspace)
    set_aside_tampering(folder)
    try:
        git = Git.around(str(folder))
        compared = range_of(git, base, commit)
        with Base(git, compared.base) as trusted:
            own = trusted.settings_folder(folder)
            secrets = load_settings(own, {"untrusted": untrusted or None}).secrets
            closed = closed_files(Access(str(folder), "read", secrets=secrets, deny=load_deny_rules(own)))
            diff = capture(trusted, compared, lambda name: bool(closed.why_unreadable(str(git.top / name))))
    except Refusal as refusal:
        raise BadInput(refusal.code, f"There is no diff to review. {refusal.message}") from None
    if not (changes := diff.changes):
        return None
    return {
        "base": compared.base,
        "range": compared.words,
        "context": _context(folder.relative_to(git.top), commit is not None, changes),
        "packets": packets_of(changes, risk),
        "omitted": [{"path": each.path, "reason": each.omitted} for each in changes if each.omitted],
        "requirements": _texts(requirements),
        "testEvidence": _texts(test_evidence),
        "lean": lean,
        "reviewFocus": well_formed(focus or "").strip(),
        "lineCounts": diff.line_counts,
        "allFilesCounted": diff.all_files_counted,
        "renamed": diff.renamed,
        "cutEnds": {each.path: end for each in changes if (end := each.cut_end)},
    } | ({"failOn": fail_on} if fail_on else {})


async def areview_args(
    workspace: str | os.PathLike[str], base: str | None = None, commit: str | None = None, **keywords: Any
) -> Json | None:
    """The async form of `review_args`."""
    return await off_loop(partial(review_args, workspace, base, commit, **keywords))


def base_of(request: Request) -> str | None:
    """The base commit, whose settings then apply, if the request starts a review that names one."""
    if not (isinstance(request, Start) and request.target == WORKFLOW):
        return None
    match request.terms.args:
        case {"base": str(base)} if re.fullmatch(r"[0-9a-f]{40,64}", base):
            return base
        case {"base": _}:
            raise BadInput(
                "BAD_CALL", "A review's `base` is a commit's full id, as `git rev-parse` gives it."
            )
        case _:
            return None


def _texts(given: Iterable[str]) -> list[str]:
    texts = (given,) if isinstance(given, str) else given
    return list(dict.fromkeys(well_formed(text).strip() for text in texts if text.strip()))


def _context(inside: Path, of_commit: bool, changes: list[FileDiff]) -> str:
    lines = ["Paths are from the top of the repository. Read callers and definitions with your tools."]
    if inside.parts:
        lines.append(f"Your tools start in its folder {shown(str(inside))}/, and may see nothing outside it.")
    if of_commit:
        lines.append("The files on disk may differ from this commit's. Where they do, trust the packet.")
    more = f" and {len(changes) - _MAX_LISTED:,} more" if len(changes) > _MAX_LISTED else ""
    lines.append(f"Changed in all: {', '.join(each.path for each in changes[:_MAX_LISTED])}{more}.")
    return "\n".join(lines)
