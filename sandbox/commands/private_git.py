"""The git folder that confined commands in a worktree use in place of the user's. This blocks.

It reads the repository's objects and a snapshot of its refs, and has an index and new objects of its own. So
a command can commit, but cannot damage the repository. After each command the host copies the commits of the
worktree's branch across, and takes nothing else from it.
"""

import os
import re
import shutil
import threading
from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePath
from weakref import WeakSet, WeakValueDictionary

from ...protocol.errors import Refusal
from ...protocol.turns import WorktreeView
from ..git.plumbing import Git
from ..git.worktree_start import notes_folder
from ..processes import process_locks
from .mounts import PRIVATE, Mount

_REPOSITORY = PRIVATE / "git"
"""Where the sandbox shows the user's git folder, read-only."""
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_locks: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()
_running: "WeakValueDictionary[str, WeakSet[PrivateGit]]" = WeakValueDictionary()
"""The instances in use, by worktree: one for each command that is running there."""


class PrivateGit:
    def __init__(self, view: WorktreeView) -> None:
        self._view = view
        self._git = Git(Path(view.path))
        self._lock = _locks.setdefault(view.path, threading.RLock())
        self._running = _running.setdefault(view.path, WeakSet())
        self._notes = notes_folder(self._git.top)
        self._record = self._notes.parent
        self._common = self._record.parents[1]
        self._ref = f"refs/heads/{view.branch}"
        # A command writes only inside these three. It cannot swap one for a link, as each is a mount point.
        self._own, self._refs, self._branches = (self._notes / name for name in ("git", "refs", "branches"))
        self._tip = self._branches / PurePath(view.branch).name
        self._synced = self._notes / "synced"
        """Holds the last commit on which the two git folders agreed."""

    def prepare(self, closed: Sequence[str]) -> dict[Path, Mount]:
        """Sync the private git folder, and return its mounts. The command cannot read the `closed` files."""
        with self._lock, process_locks.held(f"git {self._view.path}"):
            if not self._running and process_locks.share(f"commands {self._view.path}"):
                self._remove_stale_locks()
            self._running.add(self)
            self._collect()
            tip = self._git.find(self._ref)
            if not self._synced.exists():
                self._create()
            if tip and tip != _text(self._synced):
                _put(self._own / "index", (self._record / "index").read_bytes(), like=self._record / "index")
                _put(self._tip, f"{tip}\n".encode())
                _put(self._synced, tip.encode())
            if _is_plain_file(index := self._own / "index"):
                own = replace(self._git, index=index)
                _skip(own, _tracked(own, closed))
        shown = _REPOSITORY / self._own.relative_to(self._common)
        read_only = {name: self._notes / name for name in ("config", "packed-refs", "info")}
        read_only["hooks"] = hooks if (hooks := self._common / "hooks").is_dir() else self._notes / "info"
        return {
            _REPOSITORY: Mount("read", self._common),
            Path(self._view.checkout, ".git"): Mount("read", self._notes / "link"),
            shown: Mount("write", self._own),
            shown / "refs": Mount("write", self._refs),
            shown / "refs/heads": Mount("hide"),
            shown / "refs/tags": Mount("hide"),
            (shown / self._ref).parent: Mount("write", self._branches),
            **{shown / name: Mount("read", source) for name, source in read_only.items()},
        }

    def finish(self) -> None:
        """Call this once the command's processes have ended."""
        with self._lock, process_locks.held(f"git {self._view.path}"):
            self._running.discard(self)
            if not self._running:
                process_locks.release(f"commands {self._view.path}")
            self._collect()

    def _collect(self) -> None:
        """Copy new commits to the worktree's real branch, unless somebody has moved that meanwhile."""
        with self._lock:
            old, new = _text(self._synced), _text(self._tip)
            if not old or new == old or not _OBJECT_ID.fullmatch(new) or self._git.find(self._ref) != old:
                return
            source = replace(self._git, more_objects=self._own / "objects")
            pack = source.run("pack-objects", "--revs", "--stdout", data=f"{new}\n^{old}\n".encode())
            # Unpack without the alternates, or git would skip the objects that it finds there.
            self._git.run("unpack-objects", "--strict", data=pack)
            self._git.run("read-tree", "--reset", new)
            self._git.run("update-ref", "-m", "callboard: a command's commits", self._ref, new, old)
            _put(self._synced, new.encode())

    def _create(self) -> None:
        """Create the private git folder. Its paths stay valid if the project is moved."""
        objects = self._own / "objects"
        for folder in (objects / "info", self._refs, self._branches, self._notes / "info"):
            folder.mkdir(parents=True, exist_ok=True)
        (objects / "info/alternates").write_text(os.path.relpath(self._common / "objects", objects) + "\n")
        (self._own / "HEAD").write_text(f"ref: {self._ref}\n")
        refs = self._git.run("for-each-ref", "--format=%(objectname) %(refname)").splitlines(keepends=True)
        others = (line for line in refs if not re.search(rb" refs/(heads/callboard/|worktree/|stash$)", line))
        (self._notes / "packed-refs").write_bytes(b"".join(others))
        shown = _REPOSITORY / self._own.relative_to(self._common)
        (self._notes / "link").write_bytes(b"gitdir: " + os.fsencode(shown) + b"\n")
        (self._notes / "config").write_text(self._config())
        for name, target in (("shallow", self._own), ("info/attributes", self._notes)):
            with suppress(FileNotFoundError):
                shutil.copyfile(self._common / name, target / name)
        exclude = self._common / "info/exclude"
        borrowed = (re.sub(r"([][*?\\])", r"\\\1", f"/{name}/") for name in self._view.borrowed)
        lines = os.fsencode("\n".join(("", "__pycache__/", *borrowed, "")))
        (self._notes / "info/exclude").write_bytes(
            (exclude.read_bytes() if exclude.exists() else b"") + lines
        )

    def _config(self) -> str:
        def unset(key: str) -> bool:
            return not self._git.run("config", key, accept=1).strip()

        return "\n".join(
            (
                *("[include]", f"path = {_REPOSITORY / 'config'}"),
                *("[core]", "repositoryformatversion = 1", "bare = false", "sparseCheckout = false"),
                *("fsmonitor = false", "splitIndex = false", "untrackedCache = false"),
                *("[extensions]", f"objectFormat = {self._git.line('rev-parse', '--show-object-format')}"),
                *("[gc]", "auto = 0", "[maintenance]", "auto = false"),
                # No signing agent can be reached from the sandbox.
                *("[commit]", "gpgSign = false", "[user]"),
                "name = Callboard agent" if unset("user.name") else "",
                "email = callboard@localhost" if unset("user.email") else "",
                "",
            )
        )

    def _remove_stale_locks(self) -> None:
        """A killed git leaves its lock files, which would stop every later `git add` or `commit`."""
        for folder in (self._own, self._refs, self._branches):
            for lock in folder.glob("*.lock"):
                with suppress(OSError):
                    lock.unlink()


@contextmanager
def checkout_index(workspace: str, closed: Sequence[str]) -> Generator[dict[Path, Mount]]:
    """For a command in the user's checkout, mount a copy of the index that skips `closed`, if need be."""
    with ExitStack() as stack:
        mounts: dict[Path, Mount] = {}
        with suppress(Refusal):
            checkout = Git.around(workspace)
            if names := _tracked(checkout, closed):
                copy = stack.enter_context(checkout.scratch())
                _skip(copy, names)
                mounts[checkout.own_folder() / "index"] = Mount("read", copy.index)
        yield mounts


def _tracked(git: Git, closed: Sequence[str]) -> list[str]:
    """The files in or below `closed` that git compares with its index."""
    inside = [
        f":(literal){os.path.relpath(each, git.top)}" for each in closed if git.top in Path(each).parents
    ]
    listed = git.fields("ls-files", "-t", "--", *inside) if inside else ()
    return [entry[2:] for entry in listed if entry[0] == "H"]


def _skip(git: Git, names: Sequence[str]) -> None:
    """Mark files skip-worktree, since `git diff` and `git add -A` fail on an unreadable tracked file."""
    if names and git.index:
        written = git.index.stat().st_mtime_ns
        # Zero the index's mtime, or git would reread files that are as new as it, and run filters on them.
        os.utime(git.index, ns=(0, 0), follow_symlinks=False)
        try:
            git.run("update-index", "-z", "--skip-worktree", "--stdin", paths=names, accept=128)
        finally:
            os.utime(git.index, ns=(written, written), follow_symlinks=False)


def _is_plain_file(path: Path) -> bool:
    """Whether it is a regular file. A command may have put a symlink or a pipe there."""
    return path.is_file() and not path.is_symlink()


def _text(path: Path) -> str:
    if not _is_plain_file(path):
        return ""
    with path.open("rb") as file:
        return file.read(100).decode(errors="replace").strip()


def _put(path: Path, data: bytes, like: Path | None = None) -> None:
    """Replace a file atomically. `like` gives the mtime, by which git judges an index's entries."""
    draft = path.with_name(f".{os.urandom(8).hex()}")
    with draft.open("xb") as file:
        file.write(data)
    if like:
        shutil.copystat(like, draft)
    draft.replace(path)
