"""Reads a project's files for its agents: from their workspace, or from a review's base. It all blocks."""

import errno
import functools
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ...protocol.errors import Refusal
from ...protocol.turns import Access, BaseCommit
from ...sandbox.files.paths import Bounds, read_any, refuse_oversize_file, refusing
from ...sandbox.git.plumbing import Git

_LINK = "120000"
_MAX_LINKS = 40


def project_files(access: Access) -> "ProjectFiles":
    return _BaseFiles(access, access.base) if access.base else ProjectFiles(access)


class ProjectFiles:
    """Names are relative to the workspace. What an agent may not read there is refused here too."""

    def __init__(self, access: Access) -> None:
        self._bounds = Bounds(access)

    def resolve(self, name: str) -> str:
        """The name with its links followed."""
        return self._bounds.relative(self._readable(name))

    def read(self, name: str) -> bytes:
        return self._content(self._readable(name), name)

    def is_file(self, name: str) -> bool:
        """Whether the name leads to a regular file, even one that may not be read."""
        with suppress(OSError, ValueError):
            return self._is_file(self._follow(name))
        return False

    def entries(self, folder: str) -> list[str]:
        """The sorted names in a folder, or none if there is no such folder. Those of folders end in "/"."""
        with suppress(OSError, ValueError):
            names = self._names_in(self._follow(folder))
            return sorted(
                f"{name}/" if self._is_folder(os.path.join(folder, name)) else name for name in names
            )
        return []

    def _is_folder(self, name: str) -> bool:
        with suppress(OSError):
            return self._holds_names(self._follow(name))
        return False

    def _readable(self, name: str) -> str:
        return self._bounds.resolve_for_reading(name)

    def _follow(self, name: str) -> str:
        return self._bounds.follow(name)

    def _content(self, real: str, name: str) -> bytes:
        return read_any(real, name)

    def _is_file(self, real: str) -> bool:
        return os.path.isfile(real)

    def _holds_names(self, real: str) -> bool:
        return os.path.isdir(real)

    def _names_in(self, real: str) -> set[str]:
        return set(os.listdir(real))


class RepositoryFiles:
    """`ProjectFiles` that also reach the rest of the workspace's repository, by names that begin with `../`.

    A name in the workspace still cannot lead out of it. The rules on closed files hold outside both as they
    are and as if written at the repository's top.
    """

    def __init__(self, access: Access) -> None:
        self._inner = self._outer = project_files(access)
        self._bounds = bounds = Bounds(access)
        top = access.worktree.path if access.worktree else _repository_top(bounds.top)
        self._path = os.path.relpath(bounds.top, top)
        self.folders_above = ["/".join([".."] * n) for n in range(len(Path(self._path).parts), 0, -1)]
        """Outermost first."""
        if self.folders_above:
            root = access.data_root and os.path.join(bounds.top, access.data_root)
            self._outer = project_files(replace(access, workspace=top, data_root=root))

    def leads_to(self, name: str) -> str | None:
        """The name with its links followed, even out of the workspace."""
        with suppress(Refusal):
            return os.path.relpath(
                f"/{self._outer.resolve(os.path.join(self._path, name))}", f"/{self._path}"
            )
        return None

    def resolve(self, name: str) -> str:
        files, there = self._route(name)
        if files is self._inner:
            return files.resolve(there)
        real = os.path.relpath(f"/{files.resolve(there)}", f"/{self._path}")
        for each in (name, real):
            path = os.path.normpath(os.path.join(self._bounds.project, each))
            if reason := self._bounds.closed.why_unreadable(path):
                raise Refusal("PATH_CLOSED", f"'{name}' is closed to agents: {reason}")
        return real

    def read(self, name: str) -> bytes:
        self.resolve(name)
        files, there = self._route(name)
        return files.read(there)

    def is_file(self, name: str) -> bool:
        files, there = self._route(name)
        return files.is_file(there)

    def entries(self, folder: str) -> list[str]:
        files, there = self._route(folder)
        return files.entries(there)

    def _route(self, name: str) -> tuple[ProjectFiles, str]:
        whole = os.path.normpath(os.path.join(self._bounds.project, name))
        if not self.folders_above or Path(whole).is_relative_to(self._bounds.project):
            return self._inner, name
        return self._outer, os.path.join(self._path, name)


def _repository_top(folder: str) -> str:
    """The folder itself if it is in no repository. Git is asked only if there may be one above."""
    here = Path(folder)
    if not os.path.lexists(here / ".git") and any(os.path.lexists(each / ".git") for each in here.parents):
        with suppress(Refusal):
            if here.is_relative_to(top := Git.around(folder).top):
                return str(top)
    return folder


class _Commit:
    """A commit's files, by the absolute paths that they would have in the checkout."""

    def __init__(self, top: Path, base: BaseCommit) -> None:
        self._git = Git(top)
        self.inside = os.path.join(top, "")
        self.own = tuple(f"{self.inside}{name}/" for name in base.ignored)
        self.blobs: dict[str, tuple[str, str]] = {}
        """Each file's mode and id."""
        for entry in self._git.fields("ls-tree", "-r", base.revision):
            details, _, name = entry.partition("\t")
            mode, kind, id = details.split()
            if kind == "blob":
                self.blobs[self.inside + name] = mode, id
        self.folders = defaultdict[str, set[str]](set)
        for each in (*self.blobs, *self.own):
            parts = each.rstrip("/").split("/")
            for depth in range(len(parts) - 1, 0, -1):
                names = self.folders["/".join(parts[:depth]) or "/"]
                if parts[depth] in names:
                    break
                names.add(parts[depth])
        self.content = functools.lru_cache(256)(self._content)

    def _content(self, path: str) -> bytes:
        id = self.blobs[path][1]
        refuse_oversize_file(int(self._git.line("cat-file", "-s", id)), path.removeprefix(self.inside))
        return self._git.run("cat-file", "blob", id)


_commit = functools.lru_cache(2)(_Commit)


class _BaseFiles(ProjectFiles):
    """Of the checkout it reads only the user's ignored files, so the change has no say, even by a link."""

    def __init__(self, access: Access, base: BaseCommit) -> None:
        super().__init__(replace(access, workspace=Bounds(access).project, worktree=None))
        self._commit = _commit(Git.around(self._bounds.top).top, base)

    def _on_disk(self, path: str) -> bool:
        path = f"{path}/"
        return path.startswith(self._commit.own) or not path.startswith(self._commit.inside)

    def _readable(self, name: str) -> str:
        with refusing(name):
            real = self._follow(name)
        self._bounds.refuse_outside(real, name)
        self._bounds.refuse_closed(real, name)
        return real

    def _follow(self, name: str) -> str:
        here, links = "/", 0
        pending = os.path.join(self._bounds.top, name).split("/")[::-1]
        while pending:
            here = os.path.normpath(os.path.join(here, pending.pop()))
            if target := self._link_at(here):
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                pending += os.path.join(os.path.dirname(here), target).split("/")[::-1]
                here = "/"
        return here

    def _link_at(self, path: str) -> str | None:
        if self._on_disk(path):
            return os.readlink(path) if os.path.islink(path) else None
        blob = self._commit.blobs.get(path)
        return os.fsdecode(self._commit.content(path)) if blob and blob[0] == _LINK else None

    def _content(self, real: str, name: str) -> bytes:
        if self._on_disk(real):
            return super()._content(real, name)
        if real not in self._commit.blobs:
            raise Refusal("FILE_NOT_FOUND", f"'{name}' is not a file of the review's base.")
        return self._commit.content(real)

    def _is_file(self, real: str) -> bool:
        return super()._is_file(real) if self._on_disk(real) else real in self._commit.blobs

    def _holds_names(self, real: str) -> bool:
        return super()._holds_names(real) if self._on_disk(real) else real in self._commit.folders

    def _names_in(self, real: str) -> set[str]:
        return super()._names_in(real) if self._on_disk(real) else self._commit.folders.get(real, set())
