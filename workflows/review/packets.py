"""Splitting a diff into the bounded packets that `scoped-review` takes."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from ...protocol.base import Json
from ...protocol.provider_keys import hide_keys, learn_keys
from .diff import FileDiff, too_large

Risk: TypeAlias = Literal["low", "medium", "high"]

MAX_PACKET_BYTES = 50 * 1024
MAX_PACKET_LINES = 2000
MAX_LINE_CHARS = 2000
MAX_PACKETS = 300
"""Each packet takes three agents, so this many fit the `maxAgents` of scoped-review's manifest."""
_MAX_GROUPS = 24

_KINDS = {
    "tests": re.compile(r"(^|/)(tests?|specs?|__tests__)/|(^|/)test_|[._](test|spec)\.\w+$"),
    "docs": re.compile(r"(^|/)docs?/|\.(md|rst|adoc)$"),
    "config": re.compile(r"\.(json|ya?ml|toml|ini|cfg|lock)$|(^|/)\.[^/]+$"),
}
_SENSITIVE = re.compile(
    r"auth(?!or(?!i[sz]))|login|passw|secret|credential|crypt|permission|security|payment|billing|migration"
    r"|^\.github/workflows/",
    re.IGNORECASE,
)
_HUNK = re.compile(r"@@ -\S+ \+(\d+)")


@dataclass(slots=True)
class _Packet:
    lines: list[str] = field(default_factory=list[str])
    paths: list[str] = field(default_factory=list[str])
    size: int = 0

    def takes(self, lines: list[str]) -> bool:
        fits = self.size + _size(lines) <= MAX_PACKET_BYTES
        return fits and len(self.lines) + len(lines) <= MAX_PACKET_LINES

    def add(self, lines: list[str]) -> None:
        self.lines += lines
        self.size += _size(lines)


def packets_of(changes: list[FileDiff], risk: Risk) -> list[Json]:
    learn_keys(os.environ)
    found: list[Json] = []
    for group, members in _groups(changes).items():
        packets = _pack(members)
        for number, packet in enumerate(packets, 1):
            text = "\n".join(packet.lines)
            deep = risk == "high" or (risk == "medium" and any(map(_SENSITIVE.search, packet.paths)))
            found.append(
                {
                    "label": group if len(packets) == 1 else f"{group} {number}/{len(packets)}",
                    "contentHash": hashlib.sha256(text.encode()).hexdigest(),
                    "scopePaths": packet.paths,
                    "riskFlags": ["routing-high"] if deep else [],
                    "text": text,
                }
            )
        if len(found) > MAX_PACKETS:
            raise too_large(f"it needs more than {MAX_PACKETS} packets")
    return found


def _groups(changes: list[FileDiff]) -> dict[str, list[FileDiff]]:
    """Group files by top folder and kind, or by kind alone if that would give too many groups."""
    by_area: dict[str, list[FileDiff]] = {}
    by_kind: dict[str, list[FileDiff]] = {}
    for change in sorted(changes, key=lambda each: each.path):
        kind = next((kind for kind, paths in _KINDS.items() if paths.search(change.path)), "source")
        area, slash, _ = change.path.removeprefix('"').partition("/")
        by_area.setdefault(f"{area if slash else '.'}/ {kind}", []).append(change)
        by_kind.setdefault(kind, []).append(change)
    return by_area if len(by_area) <= _MAX_GROUPS else by_kind


def _pack(changes: list[FileDiff]) -> list[_Packet]:
    """Fill packets with the diffs. A file is split only if no packet could hold it whole."""
    packets = [_Packet()]
    for change in changes:
        heading, lines = _heading(change), list(_numbered(change.hunks))
        if packets[-1].lines and not packets[-1].takes([heading, *lines]):
            packets.append(_Packet())
        packets[-1].paths.append(change.path)
        packets[-1].add([heading])
        for line in lines:
            if not packets[-1].takes([line]):
                packets.append(_Packet(paths=[change.path]))
                packets[-1].add([f"{heading}, continued from another packet"])
            packets[-1].add([line])
    return packets


def _heading(change: FileDiff) -> str:
    notes = [change.how]
    if change.omitted:
        notes.append(f"content left out: {change.omitted}")
    # Carriage returns are stripped from the diff, so say when line endings changed.
    lines = change.hunks.split("\n")
    old, new = ({line.endswith("\r") for line in lines if line.startswith(sign)} for sign in "-+")
    if old and new and old != new:
        notes.append("line endings changed")
    return f"=== {change.path} ({'; '.join(notes)})"


def _numbered(hunks: str) -> Iterator[str]:
    """Prefix diff lines with the new file's line numbers, since a model miscounts from a hunk header."""
    number = 0
    for line in hide_keys(hunks).split("\n")[:-1]:
        line = line.removesuffix("\r")
        if hunk := _HUNK.match(line):
            number = int(hunk[1])
        elif line.startswith(("+", " ")):
            line = f"{number} {line}"
            number += 1
        else:
            line = f"{' ' * len(str(number))} {line}"
        yield line[:MAX_LINE_CHARS]
        for start in range(MAX_LINE_CHARS, len(line), MAX_LINE_CHARS - 1):
            yield f"~{line[start : start + MAX_LINE_CHARS - 1]}"


def _size(lines: list[str]) -> int:
    return sum(len(line.encode()) + 1 for line in lines)
