"""The differences between two texts: as a diff for a terminal, or side by side with changed words marked."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import TypeAlias

from ..base import Data

_CONTEXT = 3
_MOST_MATCHED = 5000
"""Matching takes quadratic time, so a longer stretch that differs counts as replaced as a whole."""
_WORD = re.compile(r"\w+\s*|\W\s*")

Stretch: TypeAlias = tuple[list[str], list[str]]
"""Corresponding items of two lists. They are either all the same, or replaced."""


class DiffBlock(Data, frozen=True):
    """Corresponding lines of two texts. Each side is cut into pieces, of which every second one differs."""

    a: list[str]
    b: list[str]
    changed: bool = False
    skipped: int = 0
    """How many equal lines are left out here."""


def line_diff(a: str, b: str) -> str:
    """Lines that begin with `-` are only in `a`, and those with `+` only in `b`."""
    lines: list[str] = []
    for part in _in_context(a, b):
        if isinstance(part, int):
            lines.append(f"@@ {part:,} lines are the same @@")
        elif part[0] == part[1]:
            lines.append(" " + "\n ".join(part[0]))
        else:
            if part[0]:
                lines.append("-" + "\n-".join(part[0]))
            if part[1]:
                lines.append("+" + "\n+".join(part[1]))
    return "\n".join(lines)


def side_by_side(a: str | None, b: str | None, most_chars: int) -> tuple[list[DiffBlock], bool]:
    """The blocks, with at most `most_chars` on each side, and whether that cut them. A text may be absent."""
    blocks: list[DiffBlock] = []
    for part in _in_context(a, b):
        if isinstance(part, int):
            blocks.append(DiffBlock([], [], skipped=part))
            continue
        old, new = map("\n".join, part)
        pieces = (
            _marked(old[:most_chars], new[:most_chars])
            if all(part)
            else ([old[:most_chars]], [new[:most_chars]])
        )
        blocks.append(
            DiffBlock(pieces[0] if part[0] else [], pieces[1] if part[1] else [], part[0] != part[1])
        )
        if (most_chars := most_chars - max(len(old), len(new), 1)) < 0:
            return blocks, True
    return blocks, False


def _marked(a: str, b: str) -> tuple[list[str], list[str]]:
    sides = [""], [""]
    for words in _stretches(_WORD.findall(a), _WORD.findall(b)):
        for pieces, text in zip(sides, map("".join, words), strict=True):
            if words[0] == words[1]:
                pieces[-1] += text
            elif text:
                pieces += [text, ""]
    # Between unrelated texts, the few words in common would only be noise.
    return sides if 3 * sum(map(len, sides[0][::2])) >= min(len(a), len(b)) else ([a], [b])


def _in_context(a: str | None, b: str | None) -> Iterator[Stretch | int]:
    """The stretches of lines, with a count in place of equal lines that are far from any change."""
    parts = _stretches([] if a is None else a.split("\n"), [] if b is None else b.split("\n"))
    for at, (old, new) in enumerate(parts):
        if len(old) <= _CONTEXT:
            yield old, new
            continue
        before, after = _CONTEXT * (at > 0), _CONTEXT * (at < len(parts) - 1)
        if (skipped := len(old) - before - after) < 2 or old != new:
            yield old, new
            continue
        if before:
            yield old[:before], old[:before]
        yield skipped
        if after:
            yield old[-after:], old[-after:]


def _stretches(a: list[str], b: list[str]) -> list[Stretch]:
    # The matcher is slow, and most answers differ only in some fields, or in one place.
    if len(a) == len(b) and (in_place := _replaced_in_place(a, b)):
        return in_place
    head, tail, most = 0, 0, min(len(a), len(b))
    while head < most and a[head] == b[head]:
        head += 1
    while head + tail < most and a[-1 - tail] == b[-1 - tail]:
        tail += 1
    old, new, end = a[head : len(a) - tail], b[head : len(b) - tail], a[len(a) - tail :]
    if max(len(old), len(new)) > _MOST_MATCHED or set(old).isdisjoint(new):
        middle = [(old, new)]
    else:
        middle = [(old[i:j], new[k:m]) for _, i, j, k, m in SequenceMatcher(None, old, new).get_opcodes()]
    return [part for part in ((a[:head], b[:head]), *middle, (end, end)) if part[0] or part[1]]


def _replaced_in_place(a: list[str], b: list[str]) -> list[Stretch] | None:
    """The stretches of two lists of one length, unless an item may have moved."""
    parts: list[Stretch] = []
    start, others, same = 0, set(b), a[:1] == b[:1]
    for at, item in enumerate(a):
        if item != b[at] and item in others:
            return None
        if (item == b[at]) != same:
            parts.append((a[start:at], b[start:at]))
            start, same = at, not same
    return [*parts, (a[start:], b[start:])] if a else None
