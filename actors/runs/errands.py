"""A run's I/O, done on the I/O loop and answered by message."""

import asyncio
from pathlib import Path
from typing import Protocol, assert_never

from ...protocol.base import Json
from ...protocol.errors import CallboardError
from ...protocol.launch import Launch
from ...protocol.messages import ErrandDone, Vetted
from ...protocol.ports import Resolver
from ...protocol.scripts import Fault
from ...protocol.turns import Access
from ...sandbox import worktrees
from ...sandbox.checker import Checker
from ...sandbox.paths import read_text
from ...storage.artifacts import write_artifact
from ..wiring import Wiring
from .effects import Errand, LoadWorkflow, PrepareQuestion, ReadFile, Vet, WriteArtifact


class Means(Protocol):
    @property
    def root(self) -> Path: ...

    @property
    def resolver(self) -> Resolver: ...

    @property
    def checker(self) -> Checker: ...


async def vet(wiring: Wiring, request: Vet, workspace: str) -> Vetted:
    setup = request.setup
    try:
        if setup.output_schema is not None:
            await wiring.checker.check_schema(setup.output_schema)
        if setup.worktree:
            await worktrees.vet(workspace)
        await wiring.agents[setup.kind].vet(setup)
    except CallboardError as error:
        return Vetted(request.setup_key, Fault(error.code, error.message, fatal=True))
    return Vetted(request.setup_key, None)


async def run_errand(wiring: Means, errand: Errand, launch: Launch, access: Access) -> ErrandDone:
    try:
        return ErrandDone(errand.call, await _value(wiring, errand, launch, access))
    except CallboardError as error:
        return ErrandDone(errand.call, fault=Fault(error.code, error.message))
    except OSError as error:
        # Fatal, so that a full disk cannot quietly turn an item into null.
        return ErrandDone(errand.call, fault=Fault("IO_ERROR", str(error), fatal=True))


async def _value(wiring: Means, errand: Errand, launch: Launch, access: Access) -> Json:
    match errand:
        case LoadWorkflow(target=target):
            found = await wiring.resolver.resolve(target, launch.workspace, launch.source.path)
            return found.runnable()
        case ReadFile(path=path):
            return await asyncio.to_thread(read_text, path, access)
        case WriteArtifact(name=name, value=value):
            return str(await asyncio.to_thread(write_artifact, wiring.root, launch.run_id, name, value))
        case PrepareQuestion(schema=None):
            return "[rehearsal] Placeholder answer."
        case PrepareQuestion(schema=schema):
            await wiring.checker.check_schema(schema)
            return await wiring.checker.placeholder(schema) if launch.options.rehearsal else None
        case _:
            assert_never(errand)
