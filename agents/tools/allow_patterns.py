"""Decides whether a pattern such as `pytest *` grants a command."""

import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase

# Words and quotes, with nothing that a shell would chain, substitute or redirect.
_PLAIN = re.compile(r"""(?:[^;&|<>()$`'"\\\n\r]++|\\[^\n\r]|'[^']*+'|"(?:[^"$`\\]++|\\[^\n\r])*+")*+""")
# shlex is slow on a long word, and this runs on the I/O loop.
_MAX_CHARS = 32_000


def granted_argv(command: str, patterns: Sequence[str]) -> list[str] | None:
    """If a pattern allows the command, return its argv, to be run without a shell. Otherwise None."""
    command = command.strip()
    if not patterns or len(command) > _MAX_CHARS or not _PLAIN.fullmatch(command):
        return None
    argv = shlex.split(command)
    return argv if argv and grants(patterns, argv) else None


def grants(patterns: Sequence[str], argv: list[str]) -> bool:
    return any(_matches(argv, pattern) for pattern in patterns)


def _matches(argv: list[str], pattern: str) -> bool:
    """Compare word by word. A last `*` that stands alone is any number of words, even none."""
    try:
        wanted = shlex.split(pattern)
    except ValueError:
        return False
    if wanted[-1:] == ["*"]:
        wanted.pop()
        argv = argv[: len(wanted)]
    return len(argv) == len(wanted) and all(map(_word_matches, argv, wanted))


def _word_matches(word: str, wanted: str) -> bool:
    # `scripts/*` does not reach `scripts/../other`.
    return wanted in (word, "*") or (".." not in word.split("/") and fnmatchcase(word, wanted))
