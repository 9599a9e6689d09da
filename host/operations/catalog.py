"""The catalog for commands and tools: list, load, save, rename and remove. It needs no host and no lock."""

import os
from collections.abc import Generator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from msgspec import structs

from ...protocol.capsule import NO_LIMIT, NO_PHASES, SUFFIX, Capsule, Manifest, Provenance, Wrapper
from ...protocol.catalog import CatalogEntry, Listing, Scope
from ...protocol.errors import BadInput, suggest
from ...protocol.scripts import Source
from ...protocol.settings import Settings
from ...protocol.values import clip, well_formed
from ...storage.reader import Reader, unless_deleted
from ...workflows.catalog import Catalog, Shelved, name_of
from ...workflows.resolver import shown_entry
from ...workflows.saving import Shelves, capsule_bytes, name_from
from ..api.async_forms import async_form
from ..project.inputs import load_settings, workspace_at
from ..scripts.loader import ScriptLoader


def provenance(**fields: str | None) -> Provenance:
    """Provenance with the current time and version. `fields` are its optional ones; None omits one."""
    own = f"callboard {version('callboard')}"
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return Provenance(now, own, own, **{key: value for key, value in fields.items() if value})


@dataclass(frozen=True)
class _Held:
    source: Source
    name: str
    run_id: str | None = None


class Library:
    def __init__(
        self,
        root: Path,
        workspace: Path,
        *,
        kit: ScriptLoader | None = None,
        settings: Settings | None = None,
    ) -> None:
        """A host passes its own loader as `kit`, and its `settings`. Otherwise each call creates its own."""
        self.root = root.expanduser().resolve()
        self.workspace = workspace_at(workspace)
        self._host_loader, self._host_settings = kit, settings
        self._catalog = Catalog(self.root, self.workspace)
        self._shelves = Shelves(self.root, self.workspace)

    def list(self) -> Listing:
        with self._loader() as loader:
            return loader.listing(self.workspace, self._settings())

    alist = async_form(list)

    def entries(self, name: str) -> tuple[CatalogEntry, ...]:
        """The entry that `name` starts, then those that it shadows."""
        with self._loader() as loader:
            file = loader.check(loader.resolver.find(name, self.workspace, []))
            listed = loader.listing(self.workspace, self._settings()).entries
        if matches := tuple(entry for entry in listed if entry.name == well_formed(file.name)):
            return matches
        raise BadInput("NOT_LISTED", f"'{name}' is past the listing's limit. It still runs by name.")

    aentries = async_form(entries)

    def load(self, name_or_run: str) -> Capsule:
        """Load a path, catalog entry or run as a capsule. A plain script gets a manifest with no limits."""
        held = self._hold(name_or_run)
        if held.source.form == "python":
            raise BadInput("NOT_A_CAPSULE", f"{held.source.file} is Python, which a capsule cannot hold.")
        return self._capsule(held)

    aload = async_form(load)

    def save(
        self, target: str, name: str | None = None, *, scope: Scope = "project", replace: bool = False
    ) -> Path:
        """Save what `load` takes, or a Python workflow. See `remarks` for what to tell the user."""
        if name is not None:
            self._shelves.vet_name(name)
        held = self._hold(target)
        if not (name := name or name_from(held.name)):
            raise BadInput("BAD_NAME", f"No name can be made of '{clip(held.name, 100)}'. Give one.")
        if held.source.form == "python":
            return self._shelves.publish(name, ".py", held.source.text.encode(), scope, replace)
        capsule = self._capsule(held)
        origin = capsule.provenance
        if held.run_id or not origin:
            revised = (origin and origin.revision_of) or None
            origin = provenance(
                from_run_id=held.run_id, from_workflow_name=held.name.strip(), revision_of=revised
            )
        manifest = structs.replace(capsule.manifest, name=name)
        capsule = structs.replace(capsule, manifest=manifest, provenance=origin)
        return self._shelves.publish(name, SUFFIX, capsule_bytes(capsule), scope, replace)

    asave = async_form(save)

    def save_capsule(self, capsule: Capsule, *, scope: Scope = "project", replace: bool = False) -> Path:
        name = capsule.manifest.name
        self._shelves.vet_name(name)
        capsule = structs.replace(capsule, source=well_formed(capsule.source.removeprefix("\ufeff")))
        content = capsule_bytes(capsule)
        with self._loader() as loader:
            loader.check(loader.resolver.lint(capsule.source, capsule.wrapper, name + SUFFIX)).runnable()
        return self._shelves.publish(name, SUFFIX, content, scope, replace)

    asave_capsule = async_form(save_capsule)

    def rename(self, name: str, new: str, *, scope: Scope | None = None) -> Path:
        """Rename a saved workflow. Like `archive` and `delete`, it takes the file with highest precedence."""
        return self._shelves.rename(self._entry(name, scope), new)

    arename = async_form(rename)

    def archive(self, name: str, *, scope: Scope | None = None) -> Path:
        """Move a saved workflow to the archive, and return its new path."""
        return self._shelves.archive(self._entry(name, scope))

    aarchive = async_form(archive)

    def delete(self, name: str, *, scope: Scope | None = None) -> Path:
        return self._shelves.delete(self._entry(name, scope))

    adelete = async_form(delete)

    def starts(self, name: str) -> str | None:
        """The file that a name now resolves to, formatted for messages."""
        file = self._catalog.names().get(name)
        return file and self._shown(file)

    def remarks(self, path: Path) -> tuple[str, ...]:
        """Notes for the user on whether the entry at `path` is shadowed, or shadows others."""
        name = name_of(path.name) or ""
        if (first := self._catalog.names().get(name)) and first.path != path:
            return (f"It is shadowed: '{name}' starts {self._shown(first)}.",)
        others = (file for file in self._shelves.matching(name, None) if file.path != path)
        return tuple(f"It shadows {self._shown(file)}." for file in others)

    def kind_of(self, target: str) -> Literal["run", "saved"]:
        """Whether `target` is a run or a saved workflow. Refuses one that matches both."""
        saved = self._shelves.matching(target, None)
        try:
            is_run = bool(self._run(target))
        except BadInput:
            if not saved:
                raise
            is_run = True
        if is_run and saved:
            raise BadInput(
                "AMBIGUOUS_TARGET",
                f"'{target}' matches both a run and {self._shown(saved[0])}. Add --run or --saved.",
            )
        if is_run:
            return "run"
        try:
            self._entry(target, None)
        except BadInput as error:
            raise self._unknown(target) if error.code == "NO_SUCH_WORKFLOW" else error from None
        return "saved"

    def _entry(self, name: str, scope: Scope | None) -> Shelved:
        if not self._shelves.matching(name, None) and not name_of(name):
            # A script can also be found by its `meta.name`.
            with suppress(BadInput), self._loader() as loader:
                file = loader.check(loader.resolver.find(name, self.workspace, []))
                if isinstance(file, Shelved) and file in self._shelves.matching(file.name, scope):
                    return file
        return self._shelves.entry(name, scope)

    def _run(self, target: str) -> str | None:
        try:
            return Reader(self.root).find(well_formed(target))
        except BadInput as error:
            if error.code != "UNKNOWN_RUN":
                raise
        return None

    def _run_names(self) -> set[str]:
        reader, names = Reader(self.root), set[str]()
        for run in reader.runs():
            with unless_deleted():
                if name := reader.name_of(run.run_id):
                    names.add(name)
        return names

    def _hold(self, target: str) -> _Held:
        """Find the source of `target`. As in `rerun`, a catalog name wins over a prefix of a run's id."""
        named = target in self._catalog.names() or os.path.isfile(self.workspace / target)
        if named and target in self._run_names():
            raise BadInput(
                "AMBIGUOUS_TARGET",
                f"'{target}' names both a run and a workflow. Give the run's id, or the workflow's path.",
            )
        if (target == "last" or not named) and (run_id := self._run(target)):
            reader = Reader(self.root)
            launch = reader.launch(run_id)
            if launch.source.form == "goal":
                raise BadInput("NOT_A_WORKFLOW", f"{run_id} is a team, which has no script to save.")
            if launch.source.form == "python" and launch.source.path is None:
                raise BadInput(
                    "NOT_A_WORKFLOW",
                    f"{run_id} ran the function {launch.source.file}, which needs the rest of its program."
                    " Put it in a file as `async def run(wf, args)`, and save that.",
                )
            name = launch.catalog_name or launch.source.name
            return _Held(launch.source, name, run_id)
        try:
            with self._loader() as loader:
                loaded = loader.find(target, self.workspace)
        except BadInput as error:
            if error.code == "NO_SUCH_SCRIPT" and not (name_of(target) or "/" in target):
                raise self._unknown(target) from None
            raise
        return _Held(loaded.source, loaded.name or loaded.source.name)

    def _unknown(self, target: str) -> BadInput:
        hint = suggest(target, [*self._catalog.names(), *self._run_names()])
        return BadInput(
            "NO_SUCH_WORKFLOW",
            f"There is no run or saved workflow '{clip(well_formed(target), 100)}'.{hint}"
            " `callboard runs` and `callboard list` show them.",
        )

    def _capsule(self, held: _Held) -> Capsule:
        source = held.source
        if wrapper := source.capsule:
            return Capsule.of(wrapper, source.text)
        manifest = Manifest(
            name=name_from(held.name) or "workflow",
            description=(source.description or "").strip() or f"Saved from {source.file}",
            # The format demands a phase and a pattern. Neither changes what a run does.
            phases=tuple(filter(str.strip, source.phases)) or NO_PHASES,
            patterns=("fan-out-and-synthesize",),
            read_only=False,
            max_agents=NO_LIMIT,
            max_concurrency=NO_LIMIT,
        )
        return Capsule.of(Wrapper(manifest), source.text)

    def _shown(self, file: Shelved) -> str:
        return shown_entry(file, self.workspace)

    def _settings(self) -> Settings:
        return self._host_settings or load_settings(self.workspace, {})

    @contextmanager
    def _loader(self) -> Generator[ScriptLoader]:
        with nullcontext(self._host_loader) if self._host_loader else ScriptLoader(self.root) as loader:
            yield loader
