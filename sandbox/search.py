"""Matches a model's globs and regexes against a workspace. They can run away, so the checker calls these."""

import os
import re
from collections.abc import Iterator
from itertools import islice

import msgspec

from ..protocol.base import Json
from ..protocol.errors import Refusal
from ..protocol.turns import Access
from ..protocol.values import well_formed
from .listing import files_under
from .paths import Bounds, as_lines, read_bytes, refusing

_LINE_CHARS = 300
_GLOB_TOKEN = re.compile(r"\*\*/|\*+|\[[!^]?[^\]]+\]|\\?.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


class Scope(msgspec.Struct, frozen=True):
    """Which files to look at."""

    access: Access
    path: str
    glob: str
    environment: dict[str, str]
    """For git, as the checker has none of its own."""


def find(scope: Json, offset: int, limit: int) -> Json:
    """Give some of the `paths` in a `Scope`, and their `total`."""
    files = _files(msgspec.convert(scope, Scope))
    return {"paths": [name for name, _ in files[offset : offset + limit]], "total": len(files)}


def search(scope: Json, pattern: str, ignore_case: bool, offset: int, limit: int) -> Json:
    """Give some `matches` in a `Scope`, whether there are `more`, and the files that were `skipped`."""
    regex = _compile(pattern, re.IGNORECASE if ignore_case else re.NOFLAG, f"The pattern {pattern!r}")
    where = msgspec.convert(scope, Scope)
    only = Bounds(where.access).resolve(where.path)
    skipped: list[str] = []

    def matches() -> Iterator[Json]:
        for name, real in _files(where):
            try:
                text = as_lines(read_bytes(real, name))
            except Refusal as refusal:
                if real == only:
                    raise
                if refusal.code != "BINARY_FILE":
                    skipped.append(name)
                continue
            for number, line in enumerate(text.removesuffix("\n").split("\n") if text else (), 1):
                if match := regex.search(line):
                    yield {"path": name, "line": number, "text": _around(line, match.start())}

    found = list(islice(matches(), offset, offset + limit + 1))
    return {"matches": found[:limit], "more": len(found) > limit, "skipped": skipped}


def _files(scope: Scope) -> list[tuple[str, str]]:
    """Give each file's name in the workspace and its real path, in order."""
    bounds = Bounds(scope.access)
    start = bounds.resolve(scope.path)
    with refusing(scope.path):
        os.stat(start)
        if os.path.isdir(start):
            os.scandir(start).close()
            files = files_under(start, bounds, scope.environment)
        else:
            files = {start: start}
    paths = list(files)
    if scope.glob:
        glob = scope.glob.removeprefix(bounds.top + "/").removeprefix(scope.access.workspace + "/")
        wanted = _compile(_translate(glob), re.DOTALL, f"The glob {scope.glob!r}").fullmatch
        # Models write a glob from the folder that they name, or from the workspace.
        paths = [p for p in paths if wanted(p[len(start) :].lstrip("/")) or wanted(bounds.relative(p))]
    return sorted((well_formed(bounds.relative(path)), files[path]) for path in paths)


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


def _around(line: str, position: int) -> str:
    start = max(0, min(position - _LINE_CHARS // 3, len(line) - _LINE_CHARS))
    end = start + _LINE_CHARS
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")
