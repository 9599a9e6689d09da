"""The rules of a task's verification, held against its workspace, tool calls and answer. They block."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...protocol.errors import Refusal
from ...protocol.evidence import Verification, VerificationReport
from ...protocol.turns import Access, ToolRan
from ..files.paths import Bounds
from .baseline import MAX_NAMED, ChangedFiles
from .checks import locate

# An ACP agent calls its grep and glob "search".
_READERS = frozenset({"read", "read_image", "grep", "glob", "search"})
# Chinese has no spaces between words, so its phrases count anywhere.
_PREPARATORY = re.compile(r"\b(?:I\s+will|I['\u2019]ll|next\s+I)\b|准备|接下来我会", re.IGNORECASE)


def precheck(verification: Verification, workspace: str) -> None:
    """Refuse a hard verification that no child could pass, before one is paid for."""
    if verification.enforcement != "hard":
        return
    access = Access(workspace, "read")
    bounds = Bounds(access)
    key = "requiredReadPaths"
    try:
        for path in verification.required_read_paths:
            if not os.path.exists(bounds.resolve(path)):
                raise Refusal("FILE_NOT_FOUND", f"'{path}' does not exist.")
        key = "requiredChangedPaths"
        for path in verification.required_changed_paths:
            bounds.resolve(path)
        key = "checks"
        for check in verification.checks:
            locate(check, access)
    except Refusal as refusal:
        message = f"The task cannot pass its verification's `{key}`: {refusal.message}"
        raise Refusal("VERIFICATION_PRECHECK", message) from None


def assess(
    verification: Verification,
    access: Access,
    text: str,
    tools_ran: Sequence[ToolRan],
    changes: ChangedFiles,
    *,
    tools_only: bool,
) -> VerificationReport:
    """Apply every rule but `checks`. `tools_only` says that the child has no other way to write."""
    bounds = Bounds(access)
    read = _read_paths(tools_ran, bounds)
    folded = {path.casefold() for path in read}
    calls = sum(ran.mutates for ran in tools_ran)
    changed = set(changes.paths)
    for path in changes.watched:
        with suppress(Refusal):
            name = _relative(path, bounds)
            if not any(each.startswith(f"{name}/") for each in changed):
                changed.add(name)
    mutated = bool(changed) and (calls > 0 or not tools_only)

    def reasons() -> Iterator[str]:
        for path in verification.required_read_paths:
            try:
                if _relative(path, bounds).casefold() not in folded:
                    yield f"'{path}' was not read with the read, grep or glob tool."
            except Refusal as refusal:
                yield refusal.message
        if verification.requires_mutation and not mutated:
            yield "No write, edit or shell call succeeded." if changed else "No file was changed."
        for path in verification.required_changed_paths:
            try:
                bounds.resolve(path)
                if path not in changes.watched:
                    yield f"'{path}' was not changed."
            except Refusal as refusal:
                yield refusal.message
        if (length := len(text.strip())) < (least := verification.min_final_text_chars):
            yield f"The final text has {length:,} characters, and needs at least {least:,}."
        if verification.reject_preparatory_final_text and (found := _PREPARATORY.search(text)):
            yield f'The final text announces work ("{" ".join(found[0].split())}") instead of reporting it.'

    failures = tuple(reasons())
    return VerificationReport(
        ok=not failures,
        reasons=failures,
        enforcement=verification.enforcement,
        changed_paths=tuple(sorted(changed)[:MAX_NAMED]),
        read_paths=tuple(sorted(read)[:MAX_NAMED]),
        mutation_tool_calls=calls,
        mutation_evidence=mutated,
    )


def _read_paths(tools_ran: Sequence[ToolRan], bounds: Bounds) -> set[str]:
    read: set[str] = set()
    for path in {ran.path for ran in tools_ran if ran.path and ran.tool.casefold() in _READERS}:
        with suppress(Refusal):
            read.add(_relative(path, bounds))
    return read


def _relative(path: str, bounds: Bounds) -> str:
    return bounds.relative(bounds.resolve(path)) or "."
