"""Git's low-level commands, on an index of our own. Everything here blocks."""

import os
import shutil
import tempfile
from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from ...protocol.errors import Refusal
from ...protocol.values import clip
from ..processes.environment import command_environment
from ..processes.git import run_git

_SETTINGS = (
    *("core.splitIndex=false", "core.safecrlf=false", f"core.hooksPath={os.devnull}"),
    *("merge.directoryRenames=false", "submodule.recurse=false"),
)
# Our commits only carry trees to `merge-tree`, so the user needs no identity.
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Callboard"), ("EMAIL", "callboard@localhost"))
}


def link_target(link: Path) -> Path:
    """What a worktree's `.git` file, or the `gitdir` file of its record, points to."""
    return link.parent / os.fsdecode(link.read_bytes()).removeprefix("gitdir: ").rstrip("\n")


@dataclass(frozen=True, slots=True)
class Git:
    top: Path
    """The top folder of a checkout or worktree."""
    index: Path | None = None
    more_objects: Path | None = None
    """A folder of objects to read besides the repository's."""
    folder: Path = Path(".git")
    """The git folder, from `top`."""

    @staticmethod
    def around(workspace: str) -> "Git":
        real = Path(workspace).resolve()
        for folder in (real, *real.parents):
            if os.path.exists(folder / ".git"):
                return Git(folder)
        raise Refusal("NO_GIT_REPOSITORY", f"The run's workspace, {workspace}, is not in a git repository.")

    def run(
        self,
        *arguments: str,
        paths: Iterable[str] = (),
        data: bytes | BinaryIO = b"",
        output: BinaryIO | None = None,
        accept: int = 0,
    ) -> bytes:
        """Run git with `paths` or `data` as its stdin. An exit code above `accept` raises `Refusal`."""
        ours = () if arguments[0] == "config" else _SETTINGS
        settings = (word for setting in ours for word in ("-c", setting))
        index = {"GIT_INDEX_FILE": str(self.index)} if self.index else {}
        if self.more_objects:
            # Quoted, since a bare colon would end the path.
            escaped = str(self.more_objects).replace("\\", "\\\\").replace('"', '\\"')
            index["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = f'"{escaped}"'
        done = run_git(
            self.top,
            command_environment() | _IDENTITY | index,
            # Named outright: were a worktree's link missing, git would go up to the user's checkout.
            *(*settings, f"--git-dir={self.folder}", "--work-tree=.", *arguments),
            data=data or b"".join(os.fsencode(path) + b"\0" for path in paths),
            output=output,
        )
        if not 0 <= done.returncode <= accept:
            reason = clip(done.stderr.decode(errors="replace").strip(), 2000)
            if arguments[0] == "merge-tree" and reason.startswith(("usage:", "fatal: unknown rev")):
                reason = "merging needs git 2.38 or later. `callboard diff RUN | git apply` works without."
            raise Refusal("GIT_FAILED", f"git {arguments[0]} failed in {self.top}: {reason}")
        return done.stdout

    def line(self, *arguments: str) -> str:
        return os.fsdecode(self.run(*arguments)).removesuffix("\n")

    def fields(self, command: str, *arguments: str, accept: int = 0) -> list[str]:
        return os.fsdecode(self.run(command, "-z", *arguments, accept=accept)).split("\0")[:-1]

    def find(self, revision: str) -> str:
        """The object's id, or nothing."""
        return self.run("rev-parse", "--quiet", "--verify", revision, accept=1).decode().strip()

    def differing(self, before: str, after: str) -> list[str]:
        return self.fields("diff-tree", "-r", "--name-only", "--no-renames", before, after)

    def ignored(self, *arguments: str) -> list[str]:
        return self.fields("ls-files", "--others", "--ignored", "--exclude-standard", *arguments)

    def hooks_path(self) -> str:
        """The user's `core.hooksPath`, or nothing."""
        return os.fsdecode(self.run("config", "--type=path", "core.hooksPath", accept=1)).removesuffix("\n")

    def own_folder(self) -> Path:
        return Path(self.line("rev-parse", "--absolute-git-dir"))

    def common_folder(self) -> Path:
        """The git folder that all worktrees of the repository share."""
        return (self.top / self.line("rev-parse", "--git-common-dir")).resolve()

    def commit(self, tree: str, *parents: str) -> str:
        options = (word for parent in parents for word in ("-p", parent))
        return self.line("commit-tree", "--no-gpg-sign", "-m", "Callboard's snapshot", *options, tree)

    @contextmanager
    def scratch(self) -> Generator["Git"]:
        """A `Git` for the same working tree, with a temporary copy of its index."""
        with tempfile.TemporaryDirectory(prefix="callboard-") as folder:
            index = Path(folder, "index")
            # Keep the index's mtime, by which git decides which entries to recheck.
            with suppress(FileNotFoundError):
                shutil.copy2(self.own_folder() / "index", index)
            yield replace(self, index=index)

    @contextmanager
    def holding(self, tree: str) -> Generator["Git"]:
        """A `Git` for the same working tree, with a temporary index that holds `tree`."""
        with tempfile.TemporaryDirectory(prefix="callboard-") as folder:
            git = replace(self, index=Path(folder, "index"))
            git.run("read-tree", "--no-sparse-checkout", tree)
            yield git
