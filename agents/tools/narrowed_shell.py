"""Holds a command line against the `Bash(pattern)` entries of a task's `tools`."""

import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase

from ...sandbox.files.deny_rules import command_globs

# Only what a shell reads in one way: no substitution, comment, subshell or redirection to a file.
_PIECE = re.compile(
    r"""(?P<separator>&&|\|\||[;|\n])|[ \t]+"""
    r"""|(?:2>&1|[12&]?>[ \t]*/dev/null)(?=[ \t\n;|&]|\Z)"""
    r"""|(?P<word>(?!\#)(?:[^\s;&|<>()$`'"\\]++|\\[^\n]|'[^']*+'|"(?:[^"$`\\]++|\\[^\n])*+")++)"""
)
# shlex is slow on a long word, and this runs on the I/O loop.
_MAX_CHARS = 32_000


def why_not_listed(command: str, lists: Sequence[Sequence[str]]) -> str | None:
    """Why a task may not run this line, or None. Each command in it must match a pattern of every list."""
    commands = _commands(command) if lists else []
    for patterns in lists:
        if commands is None or not all(any(_fits(words, each) for each in patterns) for words in commands):
            return (
                f"this task may only run commands that match {' or '.join(map(repr, patterns))}. They may be"
                " joined with &&, ||, ; or |, but with no variables, substitution or redirection to a file."
            )
    return None


def _commands(line: str) -> list[list[str]] | None:
    """The words of each command, or None if the line is not that simple."""
    if len(line) > _MAX_CHARS:
        return None
    commands: list[list[str]] = [[]]
    at = 0
    while at < len(line):
        if not (piece := _PIECE.match(line, at)):
            return None
        if piece["separator"]:
            commands.append([])
        elif piece["word"]:
            commands[-1] += shlex.split(piece["word"])
        at = piece.end()
    return [words for words in commands if words]


def _fits(words: list[str], pattern: str) -> bool:
    # `scripts/*` does not reach `scripts/../other`, however a shell would spell that.
    if re.search(r"/\S*(?<!:)\*", pattern) and any(".." in word.split("/") or "{" in word for word in words):
        return False
    return any(fnmatchcase(" ".join(words), glob) for glob in command_globs(pattern))
