"""Describes, on the host, what a worker needs to make a worktree of the project."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ....protocol.cluster.travel import CANNOT_TRAVEL, Folder, Project
from ....protocol.errors import Refusal
from ....protocol.settings import WorktreeSettings
from ....protocol.turns import Access
from ....protocol.values import well_formed
from ....sandbox.files.secret_files import closed_files
from ....sandbox.git.dependencies import dependency_folders
from ....sandbox.git.exported_commit import ExportedCommit
from ....sandbox.git.file_store import FileStore
from ....sandbox.git.plumbing import Git
from ....sandbox.git.worktree_changes import some_names
from ....sandbox.working_copy.provisioning import CopyPatterns, copy_ignored, empty_submodule_warning
from .bundles import BundleStore
from .waiting import Recent, in_thread

_SETTINGS = r"^(user\.(name|email)|core\.(autocrlf|eol|hookspath|excludesfile)|filter\..*\.(smudge|process))$"


class ExportedProject(NamedTuple):
    project: Project
    commit: ExportedCommit


class ProjectExporter:
    """For one workspace and one set of rules on secret files."""

    def __init__(
        self, access: Access, settings: WorktreeSettings, bundles: BundleStore, folder: Path
    ) -> None:
        self._access, self._settings, self._bundles, self._folder = access, settings, bundles, folder
        self.checkout = Git.around(access.workspace)
        self._workspace = Path(os.path.realpath(access.workspace))
        self._closed = closed_files(access)
        self._recent = defaultdict[str, Recent[ExportedProject]](Recent)
        self._commit = lru_cache(64)(self._export_commit)
        self._copies = Recent[tuple[tuple[str, ...], Folder | None]]()
        self._store: FileStore | None = None

    async def export(self, start: str) -> ExportedProject:
        """The project at the revision `start`, as it is now. Tasks that start together share the work."""
        now = time.monotonic()

        async def describe() -> ExportedProject:
            commit = await in_thread(self.checkout.line, "rev-parse", "--verify", f"{start}^{{commit}}")
            copies = await self._copies.since(now, lambda: in_thread(self._export_copies, commit))
            return await in_thread(self._describe, commit, *copies)

        return await self._recent[start].since(now, describe)

    def _describe(self, id: str, dependencies: tuple[str, ...], copies: Folder | None) -> ExportedProject:
        git = self.checkout
        settings = git.fields("config", "--get-regexp", _SETTINGS, accept=1)
        config = {key: well_formed(value) for key, _, value in (each.partition("\n") for each in settings)}
        self._refuse_filters(id, {key.split(".")[1] for key in config if key.startswith("filter.")})
        commit, warnings = self._commit("", id), list[str]()
        withheld = list(commit.withheld)
        additions = [*self._submodules("", commit, withheld, warnings), *([copies] if copies else [])]
        if withheld:
            warnings.append(
                f"Secret files stay on the host, so on workers these are empty, and git has no history:"
                f" {some_names(withheld)}. If checks need them, name them in worktree.copy."
            )
        elif commit.commit != id:
            warnings.append(
                "Git has no history on workers, since it has held secret files or is a partial clone."
            )
        project = Project(
            top=str(git.top),
            workspace=str(self._workspace.relative_to(git.top)),
            commit=commit.commit,
            bundle=self._bundles.offer(git, (commit.commit, *commit.refs.values())),
            shallow=commit.shallow,
            refs=commit.refs,
            exclude=self._exclude(config.pop("core.excludesfile", None)),
            config={key: value for key, value in config.items() if not key.startswith("filter.")},
            additions=tuple(additions),
            dependencies=tuple(map(well_formed, dependencies)),
            warnings=tuple(warnings),
        )
        return ExportedProject(project, commit)

    def _refuse_filters(self, commit: str, filters: set[str]) -> None:
        """A filter such as Git LFS makes a file from something that is not in the repository."""
        patterns = [word for name in sorted(filters) for word in ("-e", f"filter={name}")]
        where = (commit, "--", ":(glob)**/.gitattributes")
        if patterns and self.checkout.run("grep", "-lFw", *patterns, *where, accept=1):
            raise Refusal(CANNOT_TRAVEL, "The project's files need a git filter, such as Git LFS.")

    def _export_commit(self, path: str, commit: str) -> ExportedCommit:
        """`path` is a submodule's, with a closing slash, or empty for the project itself."""
        named = CopyPatterns(self.checkout.top, self._workspace, self._settings.copy)
        git = Git(self.checkout.top / path)
        return ExportedCommit(git, commit, lambda name: self._is_secret(path + name, named), history=not path)

    def _is_secret(self, name: str, named: CopyPatterns) -> bool:
        """The user asks for a file in every worktree by naming it. It stays closed to agents there."""
        return bool(self._closed.why_unreadable(f"{self.checkout.top}/{name}")) and not named.match(name)

    def _submodules(
        self, parent: str, commit: ExportedCommit, withheld: list[str], warnings: list[str]
    ) -> Iterator[Folder]:
        for name, id in commit.submodules.items():
            path = f"{parent}{name}/"
            git = Git(self.checkout.top / path)
            if not (git.top / ".git").exists():
                continue
            try:
                inner = self._commit(path, id)
            except Refusal:
                warnings.append(empty_submodule_warning(name, id))
                continue
            withheld += (path + each for each in inner.withheld)
            yield Folder(inner.tree, self._bundles.offer(git, [inner.tree]), path)
            yield from self._submodules(path, inner, withheld, warnings)

    def _export_copies(self, like: str) -> tuple[tuple[str, ...], Folder | None]:
        """The dependency folders, and the ignored files that a new worktree gets."""
        dependencies, staging = dependency_folders(self.checkout), self._folder / "copies"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(mode=0o700, parents=True)
        root, patterns = Path(os.path.realpath(self._access.data_root)), self._settings.copy
        copy_ignored(self.checkout, staging, self._workspace, patterns, dependencies, root)
        named = CopyPatterns(self.checkout.top, self._workspace, patterns)
        paths = (path for path in staging.rglob("*") if path.is_symlink() or path.is_file())
        names = [str(path.relative_to(staging)) for path in paths]
        if not (names := [name for name in names if not self._is_secret(name, named)]):
            return dependencies, None
        self._store = self._store or FileStore(staging, self._folder / "copies.git", like)
        tree = self._store.write(names)
        return dependencies, Folder(tree, self._bundles.offer(self._store.git, [tree]))

    def _exclude(self, configured: str | None) -> bytes:
        default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
        parts: list[bytes] = []
        for path in (
            os.path.expanduser(configured or default),
            self.checkout.common_folder() / "info/exclude",
        ):
            with suppress(OSError):
                parts.append((self.checkout.top / path).read_bytes())
        return b"\n".join(parts)
