"""Keeps a folder's files byte for byte in a repository of our own, apart from the user's. This blocks."""

from collections.abc import Collection
from pathlib import Path

from .plumbing import Git


def create_repository(git: Git, like: str = "") -> None:
    """Make an empty repository whose object ids are of the kind of `like`, or else SHA-1."""
    git.top.mkdir(parents=True, exist_ok=True)
    git.run("init", "--quiet", "--template=", f"--object-format={'sha256' if len(like) == 64 else 'sha1'}")
    # `init` recorded the folder's path, which is different inside the sandbox.
    git.run("config", "--unset", "core.worktree", accept=5)
    (git.top / git.folder / "info").mkdir(exist_ok=True)


def create_verbatim_repository(git: Git, like: str = "") -> None:
    """As `create_repository`, but no `.gitattributes` converts a file on its way in or out."""
    create_repository(git, like)
    (git.top / git.folder / "info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")


class FileStore:
    def __init__(self, top: Path, folder: Path, like: str = "") -> None:
        """The repository is made in `folder`, for the files below `top`."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        self.git = Git(top, folder=folder)
        create_verbatim_repository(self.git, like)

    def write(self, names: Collection[str]) -> str:
        """Give the tree of these files. Only those that have changed since the last call are read."""
        if gone := set(self.git.fields("ls-files")).difference(names):
            self.git.run("update-index", "-z", "--force-remove", "--stdin", paths=gone)
        self.git.run("update-index", "-z", "--add", "--remove", "--replace", "--stdin", paths=names)
        return self.git.line("write-tree")

    def kilobytes(self) -> int:
        """The disk space that all versions of the files take."""
        return int(self.git.line("count-objects").split()[2])
