"""The tools that look through many files: list and search."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from ...protocol.base import Json
from ...protocol.ports import Tool
from ...protocol.provider_keys import hide_keys
from ...protocol.turns import Access
from ...protocol.values import clip
from ...sandbox.checker.pool import Checker
from ...sandbox.files.readable import folder_access
from ...sandbox.files.search import Scope
from ...sandbox.processes.environment import command_environment
from .typed import PAGE_CHARS, TypedTool

SECONDS = 10
MAX_PATHS = 100_000
MAX_MATCHES = 10_000
_LINE_CHARS = 300
_SHOWN_PATHS = 500
_SHOWN_MATCHES = 200

_Where = Annotated[str, Meta(description="A folder or file, relative to the workspace.")]
_Glob = Annotated[
    str, Meta(description="Only files that match, such as *.py (at any depth) or src/**/*.{ts,tsx}.")
]
_Offset = Annotated[int, Meta(ge=0, le=10**9, description="How many results to skip.")]
_Limit = Annotated[int, Meta(ge=1, description="The most results to give.")]


class List(Struct, frozen=True):
    """List the files in a folder and all below it, in order, without those that git ignores."""

    path: _Where = "."
    glob: _Glob | UnsetType = UNSET
    offset: _Offset = 0
    limit: _Limit | UnsetType = UNSET


class Search(Struct, frozen=True):
    """Find the lines that match a regular expression, as path:line:text. Binary files and those that git
    ignores are skipped."""

    pattern: Annotated[str, Meta(description="A Python regular expression, tried on each line.")]
    path: _Where = "."
    glob: _Glob | UnsetType = UNSET
    ignore_case: bool = False
    context: Annotated[int, Meta(ge=0, le=50, description="Lines to show before and after each match.")] = 0
    offset: _Offset = 0
    limit: _Limit | UnsetType = UNSET


def finding_tools(checker: Checker) -> tuple[Tool, Tool]:
    return (
        TypedTool("list", "read", List, partial(_list, checker)),
        TypedTool("search", "read", Search, partial(_search, checker)),
    )


async def _list(checker: Checker, call: List, access: Access) -> dict[str, Json]:
    limit = min(call.limit or MAX_PATHS, MAX_PATHS)
    scope, prefix = await asyncio.to_thread(_scope, call, access)
    found = await checker.call(
        "sandbox.files.search:find",
        scope,
        call.offset,
        limit,
        seconds=SECONDS,
        what="The listing",
    )
    paths: list[str] = [prefix + name for name in found["paths"]]
    total: int = found["total"]
    lines = _page(paths, limit if call.limit else _SHOWN_PATHS)
    end = call.offset + len(lines)
    if not lines:
        lines.append(f"[No files after the first {total}.]" if total else "[No files.]")
    elif end < total:
        lines.append(
            f"[Files {call.offset + 1}-{end} of {total}. Go on with offset={end}, "
            f"or narrow with path or glob.{_overview(paths)}]"
        )
    truncated = call.offset + len(paths) < total
    return {"ok": True, "output": "\n".join(lines), "paths": paths, "total": total, "truncated": truncated}


async def _search(checker: Checker, call: Search, access: Access) -> dict[str, Json]:
    limit = min(call.limit or MAX_MATCHES, MAX_MATCHES // (1 + call.context))
    scope, prefix = await asyncio.to_thread(_scope, call, access)
    # The search stops itself at 80% of the hard timeout, which only a runaway regex then reaches.
    arguments = (
        scope,
        call.pattern,
        call.ignore_case,
        call.context,
        [call.offset, limit],
        SECONDS * 0.8,
    )
    found = await checker.call("sandbox.files.search:search", *arguments, seconds=SECONDS, what="The search")
    matches = await asyncio.to_thread(lambda: [_cut(match, prefix) for match in found["matches"]])
    skipped: list[str] = found["skipped"]
    lines = _page(_as_grep(matches), limit if call.limit else _SHOWN_MATCHES)
    end = call.offset + len(lines)
    if not lines:
        lines.append("[No more matches.]" if call.offset else "[No matches.]")
    elif found["more"] or len(lines) < len(matches):
        total = f"{'over ' if found['more'] else ''}{call.offset + len(matches)}"
        lines.append(
            f"[Matches {call.offset + 1}-{end} of {total}. Go on with offset={end}, or narrow the search.]"
        )
    if found["stopped"]:
        lines.append(
            f"[Time ran out, so {found['stopped']} and the files after it were not searched. "
            "Narrow the search with path or glob.]"
        )
    if skipped:
        lines.append(f"[Too large or unreadable, so not searched: {clip(', '.join(skipped), 1000)}]")
    return {
        "ok": True,
        "output": "\n".join(lines),
        "matches": matches,
        "skipped": skipped,
        "truncated": found["more"] or bool(found["stopped"]),
    }


def _cut(match: Json, prefix: str) -> Json:
    match["path"] = prefix + match["path"]
    match["text"] = _around(match["text"], match.pop("position"))
    for side in match.keys() & {"before", "after"}:
        match[side] = [_around(line, 0) for line in match[side]]
    return match


def _around(line: str, position: int) -> str:
    if (hidden := hide_keys(line)) != line:
        line, position = hidden, len(hide_keys(line[:position]))
    start = max(0, min(position - _LINE_CHARS // 3, len(line) - _LINE_CHARS))
    end = start + _LINE_CHARS
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")


def _as_grep(matches: list[Json]) -> Iterator[str]:
    """Give each match with its context, as path-line-text. No line is shown twice."""
    shown: tuple[str, int] | None = None
    for match, following in zip(matches, [*matches[1:], None], strict=False):
        path, line = match["path"], match["line"]
        before, after = match.get("before", []), match.get("after", [])
        if following and following["path"] == path:
            after = after[: following["line"] - line - 1]
        first = line - len(before)
        joins = shown is not None and shown[0] == path and shown[1] >= first - 1
        block = ["--"] if shown and "before" in match and not joins else []
        for number, text in enumerate((*before, match["text"], *after), first):
            mark = ":" if number == line else "-"
            if not (shown and joins and number <= shown[1]):
                block.append(f"{path}{mark}{number}{mark}{text}")
        shown = path, line + len(after)
        yield "\n".join(block)


def _scope(call: List | Search, access: Access) -> tuple[Json, str]:
    """Where to look, and what to put before the names that are found there. This blocks."""
    path, prefix = call.path, ""
    if other := folder_access(access, path):
        access, path, prefix = other, os.path.expanduser(path), f"{other.workspace}/"
    scope = Scope(msgspec.structs.replace(access, skills=()), path, call.glob or "", command_environment())
    return msgspec.to_builtins(scope), prefix


def _page(lines: Iterable[str], most: int) -> list[str]:
    page: list[str] = []
    room = PAGE_CHARS
    for line in islice(lines, most):
        room -= len(line) + 1
        if room < 0:
            break
        page.append(line)
    return page


def _overview(paths: list[str]) -> str:
    """Name the largest folders where the sorted `paths` branch, as one page may show only the first."""
    depth = 0
    for first, last in zip(paths[0].split("/")[:-1], paths[-1].split("/")[:-1], strict=False):
        if first != last:
            break
        depth += len(first) + 1
    counts = Counter(path[: path.find("/", depth) + 1] for path in paths)
    folders = ", ".join(f"{folder} ({count})" for folder, count in counts.most_common(40) if folder)
    return f" Largest folders: {clip(folders, 2000)}" if folders else ""
