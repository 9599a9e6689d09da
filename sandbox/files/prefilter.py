"""Speeds a search up: `git grep` rules out the files that lack the plain text that a pattern needs.

Python's engine still decides what matches, so a pattern means the same with and without git.
"""

import importlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..processes.git import run_git
from .dependency_folders import DEPENDENCY_FOLDERS

_parser: Any = importlib.import_module("re._parser")
_UNSEEN = "\r\n\0\ufffd"
"""Characters that can differ between a decoded line and its bytes on disk."""
_OTHER_CASES = {"i": "\u0130\u0131", "k": "\u212a", "s": "\u017f"}
"""The non-ASCII letters that Python matches to these when it ignores case."""


def required_text(regex: re.Pattern[str]) -> str:
    """Give a regex over bytes, valid in PCRE and in Python, that any file with a match satisfies."""
    fold = bool(regex.flags & re.IGNORECASE)
    texts = _required(_parser.parse(regex.pattern, regex.flags), fold)
    return "|".join("".join(_bytes_of(char, fold) for char in text[:64]) for text in texts)


def files_without(required: str, folder: str, environment: Mapping[str, str]) -> set[str]:
    """The files below `folder` that `git grep` read and found not to contain `required`."""
    present = (name for name in DEPENDENCY_FOLDERS if os.path.isdir(os.path.join(folder, name)))
    # Every thread takes address space, of which the checker has little.
    threads = min(os.cpu_count() or 1, 8)
    found = run_git(
        folder,
        {**environment, "LC_ALL": "C"},
        *("grep", "--no-index", "--exclude-standard", "--no-full-name", "--no-color", f"--threads={threads}"),
        *("--files-without-match", "--text", "-z", "--perl-regexp", "-e", required),
        *("--", *(f":(exclude,literal){name}" for name in present)),
    )
    # Git counts a file that it cannot open as one without a match.
    if found.returncode or b"error:" in found.stderr:
        return set()
    top = folder.rstrip("/")
    return {f"{top}/{name}" for name in os.fsdecode(found.stdout).split("\0")[:-1]}


def _required(terms: Iterable[Any], fold: bool) -> list[str]:
    """Literals of which every match must contain at least one, or [] if none can be derived."""
    choices: list[list[str]] = []
    run = ""
    for operation, value in terms:
        kind = str(operation)
        char = chr(value) if kind == "LITERAL" else "\n"
        if char not in _UNSEEN and (char.isascii() or (char.isprintable() and not fold)):
            run += char
            continue
        choices.append([run])
        run = ""
        if kind == "SUBPATTERN" and not (value[1] or value[2]):
            choices.append(_required(value[3], fold))
        elif kind.endswith("_REPEAT") and value[0] > 0:
            choices.append(_required(value[2], fold))
        elif kind == "BRANCH" and all(branches := [_required(each, fold) for each in value[1]]):
            choices.append([text for branch in branches for text in branch])
    usable = (texts for texts in (*choices, [run]) if texts and all(texts))
    return max(usable, key=lambda texts: min(map(len, texts)), default=list[str]())


def _bytes_of(char: str, fold: bool) -> str:
    def escaped(text: str) -> str:
        return "".join(f"\\x{byte:02x}" for byte in text.encode())

    if not (fold and char.isalpha()):
        return escaped(char)
    cases = f"[{char.lower()}{char.upper()}]"
    others = _OTHER_CASES.get(char.lower())
    return f"(?:{cases}|{'|'.join(map(escaped, others))})" if others else cases
