"""Capturing a git diff for review, file by file. No real index is written. Everything here blocks."""

import itertools
import json
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass

from ...protocol.errors import BadInput
from ...protocol.limits import MIB
from ...protocol.values import clip, well_formed
from ...sandbox.git.plumbing import Git
from .base import MAX_HIDDEN_FILES, Base

MAX_FILES = 2000
MAX_FILE_DIFF_BYTES = MIB
MAX_DIFF_BYTES = 4 * MIB
MAX_UNTRACKED_BYTES = 64 * MIB
MAX_COUNTED_FILES = 10_000

# Plumbing ignores most of the user's settings, and these overrule the rest.
_DIFF = (
    *("-c", "core.bigFileThreshold=8m", "-c", "diff.suppressBlankEmpty=false", "diff-tree", "-r", "-M"),
    *(f"-l{MAX_FILES}", "--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=none"),
)
_SECRET = "it may hold secrets"
_HOW = {"A": "added", "D": "deleted", "M": "modified", "T": "its type changed"}


@dataclass(frozen=True, slots=True)
class FileDiff:
    path: str
    """Relative to the top of the repository, and quoted if it is not printable."""
    how: str
    hunks: str = ""
    omitted: str | None = None
    """Why its content is left out."""

    @property
    def cut_end(self) -> int:
        """If the change removes the file's end, the highest number that a removed line could be given."""
        last = self.hunks.removesuffix("\\ No newline at end of file\n")[:-1].rpartition("\n")[2]
        if not last.startswith("-"):
            return 0
        old_start, length, new_start = re.findall(r"(?m)^@@ -(\d+),?(\d*) \+(\d+)", self.hunks)[-1]
        return max(int(old_start), int(new_start)) + int(length or 1) - 1


@dataclass(frozen=True, slots=True)
class Range:
    words: str
    base: str
    """The commit to read settings from. For a branch, its tip: the change's author chose the fork point."""
    old: str
    new: str | None = None
    """None means the working tree."""


@dataclass(frozen=True, slots=True)
class CapturedDiff:
    changes: list[FileDiff]
    line_counts: dict[str, int]
    """Each file's length after the change, or 0 if it has no lines that a finding could point to."""
    all_files_counted: bool
    """False in a large or sparse checkout, where only the changed files are counted."""
    renamed: dict[str, str]
    """New paths by old."""


def range_of(git: Git, base: str | None, commit: str | None) -> Range:
    """What to diff: one commit, or the working tree against HEAD or its merge base with `base`."""
    empty = git.line("hash-object", "-t", "tree", "--stdin")
    if commit is not None:
        new = _commit(git, commit)
        old = _parent(git, new) or empty
        return Range(f"commit {new[:12]}", old, old, new)
    if base is None:
        old = git.find("HEAD^{commit}") or empty
        return Range("uncommitted changes", old, old)
    old = _fork(git, base)
    return Range(
        f"changes since {shown(base)} ({old[:12]}), uncommitted ones included", _commit(git, base), old
    )


def capture(base: Base, compared: Range, is_secret: Callable[[str], bool]) -> CapturedDiff:
    """Diff the range, file by file. Only the base's .gitignore and .gitattributes decide what is left out."""
    new, left_out = (compared.new, []) if compared.new else _as_it_stands(base, is_secret)
    named = _names(base.rules.run(*_DIFF, "--raw", "-z", compared.old, new))
    changes = _changes(base.rules, compared.old, new, named, is_secret) + left_out
    if not changes:
        return CapturedDiff([], {}, False, {})
    git = base.checkout
    names = git.fields("ls-tree", "-r", "--name-only", new)
    # A sparse checkout may lack the other files' contents, and git would fetch them one by one.
    sparse = git.run("config", "--type=bool", "core.sparseCheckout", accept=1).strip() == b"true"
    whole = len(names) <= MAX_COUNTED_FILES and not sparse
    counts = {each.path: 0 for each in changes}
    names = names if whole else [name for name in names if shown(name) in counts]
    counts |= dict.fromkeys(map(shown, names), 0)
    if names:
        counts |= _line_counts(git, new, [] if whole else names)
    renamed = {shown(paths[0]): shown(paths[1]) for paths, _ in named if len(paths) == 2}
    return CapturedDiff(changes, counts, whole, renamed)


def too_large(what: str) -> BadInput:
    return BadInput(
        "DIFF_TOO_LARGE",
        f"The diff is too large to review: {what}. Review it a commit at a time with --commit, choose a"
        " nearer base, or add generated files to .gitignore.",
    )


def shown(name: str) -> str:
    text = os.fsencode(name).decode(errors="backslashreplace")
    return text if text.isprintable() else json.dumps(text)


def _line_counts(git: Git, tree: str, only: list[str]) -> dict[str, int]:
    every_line = ("grep", "--count", "-z", "--text", "--no-color", "--no-textconv", "-G", "-e", "^")
    found = os.fsdecode(git.run("--literal-pathspecs", *every_line, tree, "--", *only, accept=1))
    return {shown(name): int(lines) for name, lines in re.findall(rf"{tree}:([^\0]*)\0(\d+)\n", found)}


def _commit(git: Git, name: str) -> str:
    one = not name.startswith(("-", "^")) and ".." not in name and "\0" not in name
    # In two steps, since a suffix would become part of a name such as `:/text`.
    named = one and git.run("rev-parse", "--quiet", "--verify", name, accept=128).decode().strip()
    if found := named and git.find(f"{named}^{{commit}}"):
        return found
    advice = (one and _remote_branch_advice(git, name)) or "Give one branch, tag or commit id."
    raise BadInput(
        "NO_SUCH_COMMIT", f"'{clip(well_formed(name), 200)}' names no commit in {git.top}. {advice}"
    )


def _remote_branch_advice(git: Git, name: str) -> str | None:
    """A CI job's checkout has no local branch but its own, and often only one commit of that."""
    remotes = sorted(git.line("remote").split(), key=lambda remote: remote != "origin")
    if not remotes or not re.fullmatch(r"\w[\w./+-]{0,199}", name) or re.fullmatch("[0-9a-f]{7,}", name):
        return None
    unshallow = " --unshallow" if _is_shallow(git) else ""
    for remote in remotes:
        if git.find(f"refs/remotes/{remote}/{name}"):
            first = f" This clone is shallow, so first: git fetch{unshallow}" if unshallow else ""
            return f"Did you mean '{remote}/{name}'?{first}"
    remote = next((each for each in remotes if name.startswith(f"{each}/")), remotes[0])
    branch = name.removeprefix(f"{remote}/")
    fetch = shlex.join((remote, f"{branch}:refs/remotes/{remote}/{branch}"))
    return f"If it is a branch of {remote}, give '{remote}/{branch}' after: git fetch{unshallow} {fetch}"


def _is_shallow(git: Git) -> bool:
    return git.line("rev-parse", "--is-shallow-repository") == "true"


def _parent(git: Git, commit: str) -> str:
    """The commit's first parent, or "" for a root commit."""
    # From the commit's own text: in a shallow clone, git passes the oldest commit off as a root.
    second = git.line("cat-file", "commit", commit).split("\n")[1]
    if not second.startswith("parent "):
        return ""
    if found := git.find(f"{second.removeprefix('parent ')}^{{commit}}"):
        return found
    raise BadInput("NO_SUCH_COMMIT", f"This clone lacks the parent of {commit[:12]}: git fetch --deepen 1")


def _fork(git: Git, base: str) -> str:
    other, head = _commit(git, base), git.find("HEAD^{commit}")
    if found := head and git.run("merge-base", other, head, accept=1).decode().strip():
        return found
    advice = "This clone is shallow: git fetch --unshallow" if _is_shallow(git) else "Choose another base."
    raise BadInput("NO_MERGE_BASE", f"'{shown(base)}' and HEAD share no commit. {advice}")


def _as_it_stands(base: Base, is_secret: Callable[[str], bool]) -> tuple[str, list[FileDiff]]:
    """Write the working tree as a git tree. Return its id, and the untracked files that were left out."""
    with base.checkout.scratch() as git:
        untracked = base.untracked.changed
        if len(untracked) > MAX_FILES:
            raise too_large(f"{len(untracked):,} files are untracked, and the limit is {MAX_FILES:,}")
        sizes: dict[str, int] = {}
        many = f"over {MAX_HIDDEN_FILES} files that only the change ignores"
        left_out = [FileDiff(shown(f"{name}/"), "added", omitted=many) for name in base.untracked.too_many]
        for name in untracked:
            path = git.top / name
            if name.endswith("/"):
                reason = "a repository of its own"
            elif is_secret(name):
                reason = _SECRET
            elif not (os.path.islink(path) or os.access(path, os.R_OK)):
                reason = "unreadable"
            elif (size := path.lstat().st_size) > MAX_FILE_DIFF_BYTES:
                reason = f"over {MAX_FILE_DIFF_BYTES // MIB} MiB"
            else:
                sizes[name] = size
                continue
            left_out.append(FileDiff(shown(name), "added", omitted=reason))
        if sum(sizes.values()) > MAX_UNTRACKED_BYTES:
            raise too_large(f"the untracked files hold more than {MAX_UNTRACKED_BYTES // MIB} MiB")
        edited = git.fields("diff-files", "--name-only", "--ignore-submodules=dirty")
        base.stage(git, dict.fromkeys((*edited, *sizes)))
        return git.line("write-tree"), left_out


def _changes(
    git: Git, old: str, new: str, named: list[tuple[list[str], str]], is_secret: Callable[[str], bool]
) -> list[FileDiff]:
    if len(named) > MAX_FILES:
        raise too_large(f"{len(named):,} files changed, and the limit is {MAX_FILES:,}")
    sections = re.split(rb"(?m)^diff --git ", git.run(*_DIFF, "-p", "-U5", old, new))[1:]
    # Patches come in the order of the names. A file whose type changed has two, under one heading.
    patches = (list(same) for _, same in itertools.groupby(sections, lambda each: each.partition(b"\n")[0]))
    changes = [
        FileDiff(shown(names[-1]), how, omitted=_SECRET)
        if any(map(is_secret, names))
        else _change(shown(names[-1]), how, parts)
        for (names, how), parts in zip(named, patches, strict=True)
    ]
    if (size := sum(len(each.hunks.encode()) for each in changes)) > MAX_DIFF_BYTES:
        raise too_large(f"it holds {size / MIB:.1f} MiB, and the limit is {MAX_DIFF_BYTES // MIB} MiB")
    return changes


def _names(raw: bytes) -> list[tuple[list[str], str]]:
    """Parse `--raw` output into each file's paths (old and new, if renamed) and how it changed."""
    named: list[tuple[list[str], str]] = []
    fields = iter(os.fsdecode(raw).split("\0")[:-1])
    for record in fields:
        old_mode, new_mode, _, _, status = record.removeprefix(":").split()
        names = list(itertools.islice(fields, 2 if status[0] == "R" else 1))
        how = f"renamed from {shown(names[0])}" if status[0] == "R" else _HOW[status[0]]
        if old_mode != new_mode and int(old_mode) and int(new_mode):
            how += f", mode {old_mode} to {new_mode}"
        how += {"120000": ", a symbolic link", "160000": ", a submodule"}.get(new_mode, "")
        named.append((names, how))
    return named


def _change(path: str, how: str, patches: list[bytes]) -> FileDiff:
    if any(re.search(rb"(?m)^Binary files ", patch) for patch in patches):
        return FileDiff(path, how, omitted="binary, or over 8 MiB")
    hunks = b"".join(patch[at + 1 :] for patch in patches if (at := patch.find(b"\n@@ ")) >= 0)
    if len(hunks) > MAX_FILE_DIFF_BYTES:
        return FileDiff(path, how, omitted=f"its diff is over {MAX_FILE_DIFF_BYTES // MIB} MiB")
    return FileDiff(path, how, hunks.decode(errors="replace"))
