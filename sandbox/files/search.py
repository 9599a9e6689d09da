"""Runs a model's globs and regexes over a workspace, in a checker process that can be killed."""

import os
import re
import time
from collections.abc import Iterator
from itertools import compress, count, islice, starmap

import msgspec

from ...protocol.base import Json
from ...protocol.errors import Refusal
from ...protocol.turns import Access
from ...protocol.values import well_formed
from .listing import files_under
from .paths import Bounds, as_lines, read_bytes, refusing
from .prefilter import files_without, required_text

_MARGIN_CHARS = 2000
"""Kept on each side of a match. The host redacts API keys first, and only then truncates further."""
_MANY_FILES = 1000
"""The prefilter is used only if it rules out this many files. Opening them all reports oversized ones."""
_GLOB_TOKEN = re.compile(r"\*\*/|\*+|\[[!^]?[^\]]+\]|\\?.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


class Scope(msgspec.Struct, frozen=True):
    """Which files to look at."""

    access: Access
    path: str
    glob: str
    environment: dict[str, str]
    """The environment for git, since a checker process has an empty one."""


def find(scope: Json, offset: int, limit: int) -> Json:
    """Give some of the `paths` in a `Scope`, and their `total`."""
    where = msgspec.convert(scope, Scope)
    bounds = Bounds(where.access)
    names = [name for name, path, real in _files(where, bounds) if is_open(path, real, bounds)]
    return {"paths": names[offset : offset + limit], "total": len(names)}


def search(
    scope: Json, pattern: str, ignore_case: bool, context: int, page: list[int], seconds: float
) -> Json:
    """Give some `matches` in a `Scope`, whether there are `more`, and the files that were `skipped`.

    `page` is an offset and a limit. After `seconds` of CPU time it ends, and names the file it `stopped` at.
    """
    deadline = time.process_time() + seconds
    regex = _compile(pattern, re.IGNORECASE if ignore_case else re.NOFLAG, f"The pattern {pattern!r}")
    required = required_text(regex)
    may_match = re.compile(required.encode()).search
    where = msgspec.convert(scope, Scope)
    bounds = Bounds(where.access)
    only = bounds.resolve(where.path)
    skipped: list[str] = []
    stopped: str | None = None

    def matches() -> Iterator[tuple[str, list[str], int]]:
        nonlocal stopped
        for name, path, real in _files(where, bounds, required):
            if not is_open(path, real, bounds):
                continue
            if time.process_time() > deadline:
                stopped = name
                return
            try:
                data = read_bytes(real, name)
            except Refusal as refusal:
                if real == only:
                    raise
                if refusal.code != "BINARY_FILE":
                    skipped.append(name)
                continue
            if may_match(data) and (text := as_lines(data)):
                lines = text.removesuffix("\n").split("\n")
                yield from ((name, lines, at) for at in compress(count(), map(regex.search, lines)))

    def described(name: str, lines: list[str], at: int) -> Json:
        match = regex.search(lines[at])
        position = match.start() if match else 0
        start = max(position - _MARGIN_CHARS, 0)
        text = lines[at][start : position + _MARGIN_CHARS]
        found: Json = {"path": name, "line": at + 1, "text": text, "position": position - start}
        if context:
            found["before"] = [line[:_MARGIN_CHARS] for line in lines[max(at - context, 0) : at]]
            found["after"] = [line[:_MARGIN_CHARS] for line in lines[at + 1 : at + 1 + context]]
        return found

    offset, limit = page
    found = list(starmap(described, islice(matches(), offset, offset + limit + 1)))
    return {"matches": found[:limit], "more": len(found) > limit, "skipped": skipped, "stopped": stopped}


def is_open(path: str, real: str, bounds: Bounds) -> bool:
    why = bounds.closed.why_unreadable
    return not (why(path) or (real != path and why(real)))


def _files(scope: Scope, bounds: Bounds, required: str = "") -> list[tuple[str, str, str]]:
    """Give each file's name in the workspace, its path and its real path, in order.

    Files that lack the `required` text may be left out.
    """
    start = bounds.resolve_for_reading(scope.path)
    with refusing(scope.path):
        os.stat(start)
        if os.path.isdir(start):
            os.scandir(start).close()
            without = files_without(required, start, scope.environment) if required else ()
            files = files_under(
                start, bounds, scope.environment, without if len(without) >= _MANY_FILES else ()
            )
        else:
            files = {start: start}
    paths = list(files)
    if scope.glob:
        glob = scope.glob
        for top in (bounds.top, scope.access.workspace, bounds.project):
            glob = glob.removeprefix(top + "/")
        wanted = _compile(_translate(glob), re.DOTALL, f"The glob {scope.glob!r}").fullmatch
        # Models write a glob from the folder that they name, or from the workspace.
        paths = [p for p in paths if wanted(p[len(start) :].lstrip("/")) or wanted(bounds.relative(p))]
    return sorted((well_formed(bounds.relative(path)), path, files[path]) for path in paths)


def _translate(glob: str) -> str:
    """As in .gitignore, a glob with no slash matches a file's name at any depth."""
    parts = [] if "/" in glob else [_WILDCARDS["**/"]]
    glob = glob.removeprefix("./").removeprefix("/") + ("**" if glob.endswith("/") else "")
    braces = 0
    for token in (match.group() for match in _GLOB_TOKEN.finditer(glob)):
        if token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
        elif token.startswith("**"):
            parts.append(".*")
        elif token.startswith("[") and len(token) > 1:
            negated = token[1] in "!^"
            members = re.escape(token[1 + negated : -1]).replace(r"\-", "-")
            parts.append(f"[^/{members}]" if negated else f"[{members}]")
        elif token == "{" or (braces and token in ",}"):
            braces += {"{": 1, ",": 0, "}": -1}[token]
            parts.append({"{": "(?:", ",": "|", "}": ")"}[token])
        else:
            parts.append(re.escape(token[-1]))
    return "".join(parts)


def _compile(regex: str, flags: re.RegexFlag, what: str) -> re.Pattern[str]:
    try:
        return re.compile(regex, flags)
    except (re.error, RecursionError, OverflowError) as error:
        raise Refusal("BAD_PATTERN", f"{what} is not valid: {getattr(error, 'msg', error)}.") from None
