"""A worker's repository for a project, from which it makes worktrees as the host would."""

import asyncio
import os
from pathlib import Path

from ....protocol.cluster.travel import Project
from ....sandbox.git.file_store import create_repository
from ....sandbox.git.plumbing import Git
from .bundles import BundleCache
from .waiting import in_thread


class Mirror:
    """It has no files of its own. Each worker has one, so that two never race for a ref or a lock."""

    def __init__(self, top: Path, bundles: BundleCache) -> None:
        self.git, self._bundles = Git(top), bundles
        self._lock = asyncio.Lock()
        self._project: Project | None = None
        self._shallow: set[str] = set()

    async def update(self, project: Project) -> None:
        async with self._lock:
            if project == self._project:
                return
            if not self._project:
                await in_thread(create_repository, self.git, project.commit)
                # `packed-refs` is overwritten with the host's refs, so no task's branch may get there.
                await in_thread(self.git.run, "config", "gc.packRefs", "false")
                await in_thread(self.git.run, "config", "gc.auto", "0")
            for bundle in (project.bundle, *(folder.bundle for folder in project.additions)):
                await self._bundles.fetch(self.git, bundle)
            await in_thread(self._configure, project)
            self._project = project

    async def stand_in(self, commit: str, original: str) -> None:
        """Let git read `commit` for the host's `original`, which a task's recorded baseline names."""
        async with self._lock:
            await in_thread(self.git.run, "update-ref", f"refs/replace/{original}", commit)

    def _configure(self, project: Project) -> None:
        known = self._project.config if self._project else {}
        for key, value in project.config.items() - known.items():
            self.git.run("config", key, value)
        (self.git.top / project.workspace).mkdir(parents=True, exist_ok=True)
        self._shallow.update(project.shallow)
        if self._shallow:
            self._write("shallow", "".join(f"{commit}\n" for commit in sorted(self._shallow)).encode())
        self._write("packed-refs", "".join(f"{id} {name}\n" for name, id in project.refs.items()).encode())
        self._write("HEAD", f"{project.commit}\n".encode())
        self._write("info/exclude", project.exclude)

    def _write(self, name: str, data: bytes) -> None:
        draft = self.git.top / ".git/draft"
        draft.write_bytes(data)
        draft.replace(self.git.top / ".git" / name)


class SentProvisions:
    """The `Provisions` of a worktree on a worker. Its commands see it at the host's path for the project."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.top = Path(project.top)

    def dependencies(self) -> tuple[str, ...]:
        """Those that this node has installed at the same paths as the host."""
        return tuple(name for name in self._project.dependencies if os.path.isdir(self.top / name))

    def fill(self, tree: Git, dependencies: tuple[str, ...]) -> tuple[str, ...]:
        for folder in self._project.additions:
            with tree.holding(folder.tree) as scratch:
                # Never write through a symlink, or over a committed file.
                names = [
                    name
                    for name in scratch.fields("ls-files")
                    if not os.path.lexists(path := tree.top / folder.path / name)
                    and Path(os.path.realpath(path)) == path
                ]
                scratch.run("checkout-index", f"--prefix={folder.path}", "-z", "--stdin", paths=names)
        return self._project.warnings
