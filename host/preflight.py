"""All that is checked before a run exists, so that bad input starts nothing."""

import os
import re
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import asdict

from ..actors.runs.routing import NO_MODEL, Roster
from ..agents.definitions import find_agent_type, load_agent_types
from ..protocol.errors import BadInput, Refusal, suggest
from ..protocol.launch import Launch, Options, Origin
from ..protocol.scripts import Inspection, Source
from ..protocol.settings import Settings, with_settings
from ..protocol.tasks import Setup
from ..protocol.values import well_formed
from .parts import Parts

T = TypeVar("T")
_MOST_WARNINGS = 20
# A script that spells out `provider:model` for its tasks needs no default.
_NAMES_A_MODEL = re.compile(r"""\bprovider\s*:|\bmodel\s*:\s*['"`][\w/-]+:""")


@dataclass(frozen=True)
class Found:
    source: Source
    origin: Origin
    starts_agents: bool
    warnings: tuple[str, ...]
    name: str | None = None
    """Its name in the workflows folder, if it lies there."""


def options_of(settings: Settings) -> Options:
    return Options(**{name: getattr(settings, name) for name in Options.__struct_fields__})


def with_options(options: Options, changes: Mapping[str, object]) -> Options:
    known = Options.__struct_fields__
    for key in changes.keys() - set(known):
        hint = suggest(key, known) or f" It takes {', '.join(known)}."
        raise BadInput("UNKNOWN_SETTING", f"A run has no option '{key}'.{hint}")
    return options_of(with_settings(Settings(**asdict(options)), changes, "The run's options"))


class Preflight:
    def __init__(self, parts: Parts, functions: tuple[str, ...]) -> None:
        self._parts = parts
        self._functions = functions

    def find(self, target: str | os.PathLike[str], workspace: Path) -> Found:
        resolver = self._parts.resolver
        path = resolver.find(os.fspath(target), workspace, [Path.cwd(), workspace])
        inspection = self._done(resolver.inspect(path, workspace))
        named = resolver.names(workspace).get(path.stem) == path
        return _found(inspection, "project" if named else "file", path.stem if named else None)

    def read(self, text: str, stored: Source | None = None) -> Found:
        """Lint text that was given inline, or that an earlier run `stored`."""
        text = well_formed(text.removeprefix("\ufeff"))
        file, path = (stored.file, stored.path) if stored else ("inline.js", None)
        inspection = self._done(self._parts.checker.inspect(text, file, path))
        return _found(inspection, "run-snapshot" if stored else "inline")

    def roster(self, launch: Launch, starts_agents: bool) -> tuple[Roster, tuple[str, ...]]:
        """Give the agents that the run can name, and warnings, once its default agent is known to work."""
        options = launch.options
        types, warnings = load_agent_types(launch.workspace)
        default = options.default_agent
        if default and default not in self._functions and not find_agent_type(types, default):
            known = [*self._functions, *types]
            message = f"default_agent is '{default}', which is not an agent here.{suggest(default, known)}"
            raise BadInput("UNKNOWN_AGENT", f"{message} Known: {', '.join(known)}.")
        # A host with functions of its own may never need a model, so that is found out at the call.
        if starts_agents and not self._functions and not options.rehearsal:
            if options.model:
                self._done(self._parts.agents["model"].vet(Setup("model", model=options.model)))
            elif not options.tiers and not _NAMES_A_MODEL.search(launch.source.text):
                raise BadInput("NO_MODEL", NO_MODEL)
        return Roster(self._functions, types), tuple(warnings[:_MOST_WARNINGS])

    def _done(self, check: Coroutine[Any, Any, T]) -> T:
        try:
            return self._parts.io.submit(check).result()
        except Refusal as refusal:
            raise BadInput(refusal.code, refusal.message) from None


def _found(inspection: Inspection, origin: Origin, name: str | None = None) -> Found:
    source = inspection.runnable()
    warnings = tuple(str(finding).replace(" warning:", "", 1) for finding in inspection.findings)
    return Found(source, origin, inspection.starts_agents, warnings[:_MOST_WARNINGS], name)
