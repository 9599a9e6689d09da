"""Reads a project as of a review's base commit, unaffected by the change under review. This blocks."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

from ...protocol.errors import BadInput
from ...protocol.turns import BaseCommit
from ...protocol.values import well_formed
from ...sandbox.files.protected import DEFAULT_ROOT
from ...sandbox.git.plumbing import Git

_STEERING = ("callboard.toml", ".mcp.json", ".claude", ".agents")
_GIT_RULES = (".gitignore", ".gitattributes")
_LINK, _SUBMODULE = "120000", "160000"
_MAX_LINK_HOPS = 8
# A virtual environment, a cache and a data root each bring a .gitignore of their own.
_TOOL_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG", "store/data.mdb")
MAX_HIDDEN_FILES = 200


@dataclass
class Untracked:
    """The untracked paths of a checkout, classified by the base commit's ignore rules."""

    changed: list[str] = field(default_factory=list[str])
    """Paths that are part of the change. A nested repository ends in a slash."""
    ignored: list[str] = field(default_factory=list[str])
    """Paths that the base ignores: the user's own files and folders."""
    too_many: list[str] = field(default_factory=list[str])
    """Large folders that only the change ignores."""


class Base:
    """A review's base commit. Files are checked out on demand in a temporary folder, until `close`."""

    def __init__(self, checkout: Git, revision: str) -> None:
        if not checkout.find(f"{revision}^{{tree}}"):
            raise BadInput("NO_SUCH_COMMIT", f"The review's base, {revision[:12]}, is not in {checkout.top}.")
        self.checkout = checkout
        self._revision = revision
        self._temporary = tempfile.TemporaryDirectory(prefix="callboard-base-", ignore_cleanup_errors=True)
        entries = (entry.partition("\t") for entry in checkout.fields("ls-tree", "-r", revision))
        self._modes = {name: details.split()[0] for details, _, name in entries}
        self._written: set[str] = set()

    @cached_property
    def rules(self) -> Git:
        """A checkout of the base that holds only its .gitignore and .gitattributes files."""
        git = self._empty_checkout("rules")
        names = (n for n, mode in self._modes.items() if _is_git_rules(n) and mode not in (_LINK, _SUBMODULE))
        _check_out(git, names)
        return git

    @cached_property
    def untracked(self) -> Untracked:
        top, found = self.checkout.top, Untracked()
        shown = self.checkout.fields("ls-files", "--others", "--exclude-standard")
        visible = {str(path) for name in map(PurePosixPath, shown) for path in (name, *name.parents)}
        level = [
            name.removesuffix("/") for name in self.checkout.fields("ls-files", "--others", "--directory")
        ]
        while names := level:
            level, ignored = list[str](), self._ignored(names)
            for name in names:
                path, hidden = top / name, name not in visible
                if name in ignored or (hidden and self._is_a_tools(name)):
                    found.ignored += [name] if name in ignored else []
                elif path.is_symlink() or path.is_file():
                    found.changed.append(name)
                elif not path.is_dir() or path.name == "__pycache__":
                    continue
                elif os.path.lexists(path / ".git"):
                    found.changed.append(f"{name}/")
                elif hidden and _holds_too_many(path):
                    found.too_many.append(name)
                else:
                    with suppress(OSError):
                        level += [f"{name}/{each}" for each in sorted(os.listdir(path))]
        return found

    def commit(self) -> BaseCommit:
        return BaseCommit(self._revision, tuple(sorted(n for n in self._own if n == well_formed(n))))

    def settings_folder(self, workspace: Path) -> Path:
        """A copy of `workspace` with only the base's config files, and links to the user's ignored files."""
        folder = self._files.top / workspace.relative_to(self.checkout.top)
        wanted = [folder / name for name in _STEERING]
        for _ in range(_MAX_LINK_HOPS):
            starts = tuple(f"{os.path.relpath(path, self._files.top)}/" for path in wanted)
            names = [name for name in self._modes if f"{name}/".startswith(starts)]
            self._write(names)
            links = (self._files.top / name for name in names if self._modes[name] == _LINK)
            if not (wanted := [Path(os.path.realpath(link)) for link in links]):
                break
        self._link_ignored()
        return folder

    def whole_folder(self, workspace: Path) -> Path:
        """`settings_folder` with all the base's files, for a program that must not load the change."""
        self._write(self._modes)
        folder = self.settings_folder(workspace)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def stage(self, index: Git, names: Iterable[str]) -> None:
        """Add the checkout's files to `index`, using the base's .gitattributes and not the change's."""
        top, rules = self.checkout.top, self.rules.top
        plain, other = list[str](), list[str]()
        for name in names:
            path = top / name
            regular = path.is_file() and os.path.realpath(path) == str(path) and not _is_git_rules(name)
            (plain if regular else other).append(name)
        # Where a folder has no .gitattributes, git would take the one in the index.
        for name in self._tracked - self._modes.keys():
            if name.rpartition("/")[2] == ".gitattributes":
                _make_way(rules, name).touch()
        for name in plain:
            shutil.copy(top / name, _make_way(rules, name))
        update = ("update-index", "-z", "--add", "--remove", "--replace", "--stdin")
        Git(rules, index.index).run(*update, paths=plain)
        # Git refuses a path that now lies beyond a link, or is a plain folder.
        gone = {name for name in other if _is_gone(top / name)}
        index.run("update-index", "-z", "--force-remove", "--stdin", paths=gone)
        index.run(*update, paths=[name for name in other if name not in gone])

    def close(self) -> None:
        self._temporary.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _tracked(self) -> set[str]:
        return set(self.checkout.fields("ls-files"))

    @cached_property
    def _files(self) -> Git:
        return self._empty_checkout("files")

    def _empty_checkout(self, name: str) -> Git:
        folder = Path(self._temporary.name).resolve() / name
        folder.mkdir()
        (folder / ".git").write_bytes(b"gitdir: %b\n" % os.fsencode(self.checkout.own_folder()))
        git = Git(folder, folder.with_suffix(".index"))
        git.run("-c", "core.sparseCheckout=false", "read-tree", self._revision)
        return git

    def _write(self, names: Iterable[str]) -> None:
        new = [name for name in names if name not in self._written and self._modes[name] != _SUBMODULE]
        self._written.update(new)
        _check_out(self._files, new)
        for link in (self._files.top / name for name in new if self._modes[name] == _LINK):
            if Path(os.path.realpath(link)).is_relative_to(self.checkout.top):
                link.unlink()

    @cached_property
    def _own(self) -> set[str]:
        """The user's own files and folders: ignored, and in neither the base nor the change."""
        head = self.checkout.find("HEAD^{tree}")
        committed = self.checkout.fields("ls-tree", "-r", "-t", "--name-only", head) if head else []
        return set(self.untracked.ignored).difference(committed, self._modes)

    def _link_ignored(self) -> None:
        top, copy, own = self.checkout.top, self._files.top, self._own
        for name in (each for each in own if DEFAULT_ROOT not in each.split("/")):
            link, target = copy / name, Path(os.path.realpath(top / name))
            if target.is_relative_to(top):
                # The user's link to a tracked file leads to the base's version of it.
                inside = target.relative_to(top)
                if own.isdisjoint(map(str, (inside, *inside.parents))):
                    self._write(n for n in self._modes if f"{n}/".startswith(f"{inside}/"))
                    target = copy / inside
            if not _is_git_rules(name) and os.path.realpath(link.parent) == str(link.parent):
                with suppress(FileExistsError, NotADirectoryError):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(target)

    def _ignored(self, names: list[str]) -> set[str]:
        for name in names:
            # A pattern that ends in a slash matches only a folder that is there.
            if (path := self.checkout.top / name).is_dir() and not path.is_symlink():
                with suppress(OSError):
                    (self.rules.top / name).mkdir(parents=True, exist_ok=True)
        paths = (f"./{name}" for name in names)
        found = self.rules.run("check-ignore", "--no-index", "-z", "--stdin", paths=paths, accept=1)
        return {name.removeprefix("./") for name in os.fsdecode(found).split("\0")}

    def _is_a_tools(self, name: str) -> bool:
        """Whether the path is in a tool's own folder, such as a virtual environment or a cache."""
        folders = (name, *map(str, PurePosixPath(name).parents[:-1]))
        marks = (f"{folder}/{mark}" for folder in folders for mark in _TOOL_MARKS)
        return any(mark not in self._tracked and os.path.exists(self.checkout.top / mark) for mark in marks)


def _check_out(git: Git, names: Iterable[str]) -> None:
    # Git LFS would fetch its files over the network.
    no_lfs = ("-c", "filter.lfs.process=", "-c", "filter.lfs.smudge=", "-c", "filter.lfs.required=false")
    git.run(*no_lfs, "checkout-index", "-f", "-z", "--stdin", paths=names)


def _is_git_rules(name: str) -> bool:
    return name.rpartition("/")[2] in _GIT_RULES


def _is_gone(path: Path) -> bool:
    plain_folder = path.is_dir() and not path.is_symlink() and not os.path.lexists(path / ".git")
    return plain_folder or os.path.realpath(path.parent) != str(path.parent)


def _holds_too_many(folder: Path) -> bool:
    files = (name for _, _, names in os.walk(folder) for name in names)
    return any(itertools.islice(files, MAX_HIDDEN_FILES, None))


def _make_way(top: Path, name: str) -> Path:
    """Clear the way for a file at `name`: the base may have a folder there, or a file at a parent."""
    for parent in PurePosixPath(name).parents:
        if (top / parent).is_file():
            (top / parent).unlink()
    if (path := top / name).is_dir():
        shutil.rmtree(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
