"""`ScriptLoader`: finds, reads and lints scripts. It needs no lock on the data root, and no actor."""

import os
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from ...actors.core.memo import Memo
from ...actors.core.replay import Replay
from ...actors.io_loop import IoLoop
from ...protocol.base import Json
from ...protocol.capsule import read_wrapper
from ...protocol.catalog import Listing
from ...protocol.errors import BadInput, Refusal
from ...protocol.launch import Launch, Origin
from ...protocol.provider_keys import learn_keys
from ...protocol.scripts import Inspection, Mention, Source
from ...protocol.settings import Settings
from ...protocol.values import well_formed
from ...sandbox.checker.pool import Checker
from ...sandbox.lint.python import mentions_agents
from ...workflows.listing import listing
from ...workflows.python.functions import Function, Functions, is_function, source_of
from ...workflows.resolver import CatalogResolver
from ..project.inputs import load_settings
from .python_grants import Grants

T = TypeVar("T")


@dataclass(frozen=True)
class LoadedScript:
    source: Source
    origin: Origin
    starts_agents: bool
    warnings: tuple[str, ...]
    name: str | None = None
    """Its name in the catalog, if it is there."""
    function: Function | None = None
    """The host's Python function to run. `source` is then only for display."""
    agent_types: tuple[Mention, ...] = ()
    workflows: tuple[Mention, ...] = ()
    """What it names in literals."""


@dataclass(frozen=True)
class ResumePlan:
    """How to resume a stored run."""

    how: Literal["continued", "linked", "complete", "forked"]
    launch: Launch
    found: LoadedScript
    memo: Memo
    replay: Replay | None = None


class ScriptLoader:
    def __init__(self, root: Path) -> None:
        learn_keys(os.environ)
        self.root = root
        self.io = IoLoop()
        self.checker = Checker()
        self.resolver = CatalogResolver(self.checker, root)
        self.grants = Grants(root)
        self.functions = Functions()

    def check(self, check: Coroutine[Any, Any, T]) -> T:
        """Run a validation on the I/O loop and wait for it. Its `Refusal` becomes `BadInput`."""
        try:
            return self.io.submit(check).result()
        except Refusal as refusal:
            raise BadInput(refusal.code, refusal.message) from None

    def listing(self, workspace: Path, settings: Settings | None = None) -> Listing:
        return self.check(listing(self.resolver, workspace, settings or load_settings(workspace, {})))

    def inspect(self, target: str, workspace: Path) -> Inspection:
        found = self.check(self.resolver.find(target, workspace, [workspace]))
        return self.check(self.resolver.inspect(found, workspace))

    def find(self, target: str, workspace: Path, paths: bool = True) -> LoadedScript:
        """Without `paths`, only a name in the catalog will do."""
        if paths and (function := self.functions.offered.get(target)):
            return _of_function(function, "inline")
        found = self.check(self.resolver.find(target, workspace, [workspace] if paths else []))
        inspection = self.check(self.resolver.inspect(found, workspace))
        return (
            _loaded(inspection, "file")
            if isinstance(found, Path)
            else _loaded(inspection, found.shelf, found.name)
        )

    def read_stored(self, launch: Launch) -> LoadedScript:
        if is_function(launch.source):
            return _of_function(self.functions.again(launch.source, launch.first_run_id), "run-snapshot")
        return self.read(launch.source.text, launch.source)

    def read(self, text: str, stored: Source | None = None, manifest: Json = None) -> LoadedScript:
        """Lint text that was given inline, or that an earlier run `stored`."""
        if stored and stored.form == "goal":
            return LoadedScript(stored, "team", False, ())
        text = well_formed(text.removeprefix("\ufeff"))
        if stored:
            linted = self.resolver.lint(text, stored.capsule, stored.file, stored.path)
            return _loaded(self.check(linted), "run-snapshot")
        # A manifest may come with the capsule's other sections, under the same keys as in a capsule.
        sections: Json = {"manifest": manifest}
        if isinstance(manifest, dict) and "manifest" in manifest:
            sections = sections["manifest"]
        wrapper = None if manifest is None else read_wrapper(sections, "The inline script")
        return _loaded(self.check(self.resolver.lint(text, wrapper, "inline.js")), "inline")

    def close(self) -> None:
        self.io.submit(self.checker.close()).result()
        self.io.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _of_function(function: Function, origin: Origin) -> LoadedScript:
    source = source_of(function)
    return LoadedScript(source, origin, mentions_agents(source.text), (), function=function)


def _loaded(inspection: Inspection, origin: Origin, name: str | None = None) -> LoadedScript:
    source = inspection.runnable()
    warnings = tuple(f"{f.file}:{f.line}:{f.column}: {f.message} [{f.code}]" for f in inspection.findings)
    return LoadedScript(
        source,
        origin,
        inspection.starts_agents,
        warnings,
        name,
        agent_types=inspection.agent_types,
        workflows=inspection.workflows,
    )
