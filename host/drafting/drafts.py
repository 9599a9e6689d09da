"""Drafts: workflows that a model wrote and nobody has approved yet. Names them and stores them."""

import itertools
from pathlib import Path

import msgspec

from ...protocol.base import Data, Json, Permission
from ...protocol.capsule import SUFFIX, Capsule
from ...protocol.catalog import Scope
from ...protocol.errors import BadInput, CallboardError, StorageError
from ...workflows.catalog import Catalog
from ...workflows.resolver import shown_as
from ...workflows.saving import Shelves, name_from


class Draft(Data, frozen=True):
    capsule: Capsule
    scope: Scope
    replaces: bool
    """Whether saving it replaces a catalog entry."""
    rehearsed_args: Json
    rehearsed_agents: int
    permissions: Permission
    allow: tuple[str, ...]
    """The `--allow` patterns needed by the checks that the rehearsal reached."""
    warnings: tuple[str, ...]
    attempts: int
    run_ids: tuple[str, ...]
    """The scout's run, then the author's runs."""
    max_agents: int = 0
    max_concurrency: int = 0
    """The limits of a real run, in total and at once: the manifest's, or the host's if lower."""


class AuthoringFailed(CallboardError):
    """Authoring ran but gave no usable workflow. `rejected` is the last draft, as capsule JSON."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.run_ids: tuple[str, ...] = ()
        self.rejected: dict[str, Json] | None = None


class Naming:
    def __init__(self, root: Path, workspace: Path, scope: Scope, replace: bool) -> None:
        self._catalog, self._shelves = Catalog(root, workspace), Shelves(root, workspace)
        self._workspace = workspace
        self._scope: Scope = scope
        self._replace = replace

    def vet(self, name: str) -> None:
        """Refuse a name that the user chose if it is invalid or taken."""
        self._shelves.vet_name(name)
        if (taken := self._shelves.matching(name, self._scope)) and not self._replace:
            shown = shown_as(taken[0].path, self._workspace)
            raise BadInput("NAME_TAKEN", f"{shown} exists. Choose another name, or --replace to archive it.")

    def free(self, wish: str) -> str:
        """Return a usable name close to `wish`, adding a number if it is taken."""
        stem, names = name_from(wish) or "workflow", self._catalog.names()
        built_in = stem in names and names[stem].packaged
        if stem not in names or (self.replaces(stem) and not built_in):
            return stem
        return next(name for n in itertools.count(2) if (name := f"{stem[:58]}-{n}") not in names)

    def replaces(self, name: str) -> bool:
        return self._replace and bool(self._shelves.matching(name, self._scope))


def keep(root: Path, capsule: Capsule | dict[str, Json], run_id: str) -> Path:
    """Write a draft to the root's `drafts/`, outside the catalog. `run_id` is the run that wrote it."""
    path = root / "drafts" / f"{run_id[:12]}{SUFFIX}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(capsule), indent=2) + b"\n")
    except OSError as error:
        raise StorageError(
            "DRAFT_UNWRITABLE", f"Cannot write {path}: {error.strerror}. The draft is the result of {run_id}."
        ) from None
    return path
