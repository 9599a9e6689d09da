"""Fuzzy matching, to show a model the closest lines when the text that it wants to edit is not found."""

import heapq
from collections import Counter
from difflib import SequenceMatcher

from ...protocol.values import clip

_CANDIDATES = 20
_COMPARED_CHARS = 1000
_MAX_LINES = 50_000
_SHOWN_CHARS = 3000


def nearest_match(whole: str, wanted: str) -> str | None:
    """Say which lines are nearest and show them, if any are close. Spacing does not count."""
    lines, sought = whole.split("\n", _MAX_LINES)[:_MAX_LINES], wanted.strip().split("\n")
    # Comparing is slow, so each line votes for where a match would start, by the trigrams that it shares.
    anchors = heapq.nlargest(3, enumerate(sought), key=lambda each: len(each[1].strip()))
    probes = [(offset, _trigrams(line)) for offset, line in anchors]
    votes = Counter[int]()
    for at, line in enumerate(lines):
        has = _trigrams(line)
        for offset, probe in probes:
            if shared := len(has & probe):
                votes[max(at - offset, 0)] += 1000 * shared // (len(has) + len(probe))

    def likeness(start: int) -> float:
        found = _squeezed("\n".join(lines[start : start + len(sought)]))
        matcher = SequenceMatcher(None, found, target, autojunk=len(target) > 300)
        return max(matcher.ratio(), 0.9 * matcher.find_longest_match().size / len(target))

    target = _squeezed(wanted)
    first = max((start for start, _ in votes.most_common(_CANDIDATES)), key=likeness, default=None)
    if first is None or likeness(first) < 0.5:
        return None
    shown = lines[first : first + len(sought)]
    where = f"line {first + 1}" if len(shown) == 1 else f"lines {first + 1}-{first + len(shown)}"
    return f"The nearest match is at {where}:\n" + clip("\n".join(shown), _SHOWN_CHARS)


def _squeezed(text: str) -> str:
    return " ".join(text.split())[:_COMPARED_CHARS]


def _trigrams(line: str) -> set[str]:
    text = _squeezed(line)[:200]
    return {text[at : at + 3] for at in range(max(len(text) - 2, 1))} if text else set()
