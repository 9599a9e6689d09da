"""A team's I/O, done on the I/O loop and answered by message."""

import asyncio
import hashlib
import os
import shutil
import time
from typing import assert_never

from msgspec.structs import replace

from ...protocol.errors import CallboardError, Refusal
from ...protocol.evidence import ArtifactState, Check, Digest, Evidence, Output
from ...protocol.launch import Launch
from ...protocol.messages import IoDone
from ...protocol.ports import WorkflowHost
from ...protocol.scripts import Fault
from ...protocol.turns import Access
from ...sandbox.commands.confinement import environment_for
from ...sandbox.evidence.checks import digests
from ...sandbox.evidence.materialize import materialize
from ...sandbox.evidence.tests_changed import changed_tests, hash_tests, stamp_files
from ...sandbox.files.deny_rules import why_command_denied
from ...sandbox.files.paths import Bounds
from ...sandbox.git import worktrees
from ...sandbox.working_copy.setup import WorkingCopy, open_working_copy
from ..core.moved import moved_check
from ..core.worktree_paths import own_checkout
from ..wiring import Wiring
from .state.effects import (
    CatalogRequest,
    CompareTests,
    Execute,
    FileRequest,
    Handle,
    Hash,
    HashTests,
    Inspect,
    Inspected,
    ListWorkflows,
    OpenTeamWorktree,
    ReadWorkflow,
    Resolve,
    StampFiles,
    SweepTeamWorktree,
    TeamIoRequest,
    TeamWorktree,
    VetWorkflow,
)

_NOTHING = Digest(0, hashlib.sha256().hexdigest())


class TeamIo:
    """An isolated team's requests act on its worktree, which the first of them opens."""

    def __init__(self, wiring: Wiring, launch: Launch, access: Access) -> None:
        self._wiring, self._launch, self._access = wiring, launch, access
        self._place = own_checkout(access.data_root, launch)
        self._copy: WorkingCopy | None = None

    async def perform(self, call: int, request: TeamIoRequest) -> IoDone:
        launch = self._launch
        if isinstance(request, Execute) and launch.moves:
            request = replace(request, check=moved_check(request.check, launch.moves))
        try:
            if isinstance(request, OpenTeamWorktree):
                return IoDone(call, await self._prepare())
            if isinstance(request, SweepTeamWorktree):
                return IoDone(call, await self._sweep())
            if launch.options.rehearsal:
                return IoDone(call, _pretend(request, self._access))
            access = (await self._open()).access if self._place else self._access
            return IoDone(call, await _value(self._wiring, request, access))
        except Refusal as refusal:
            return IoDone(call, fault=Fault(refusal.code, refusal.message))

    async def _open(self) -> WorkingCopy:
        assert self._place
        # Not through `WorkingCopies`, which would remember a failure after the user has mended it.
        settings = self._wiring.settings.worktree
        self._copy = self._copy or await open_working_copy(self._access, self._place, settings)
        return self._copy

    async def _prepare(self) -> TeamWorktree:
        assert self._place
        is_new = not await asyncio.to_thread(os.path.isdir, self._place.path)
        note = is_new and await worktrees.dirty_note(self._launch.workspace)
        copy = await self._open()
        return TeamWorktree(copy.access.workspace, (note, *copy.warnings) if note else copy.warnings)

    async def _sweep(self) -> None:
        place, workspace = self._place, self._launch.workspace
        if place and (worktree := await worktrees.find(workspace, place.path, place.branch)):
            await worktrees.remove_if_unchanged(workspace, worktree)


async def ask_catalog(host: WorkflowHost, call: int, request: CatalogRequest, launch: Launch) -> IoDone:
    try:
        match request:
            case ListWorkflows():
                return IoDone(call, await host.listing(launch))
            case ReadWorkflow(name):
                return IoDone(call, await host.source(launch, name))
            case VetWorkflow(name, args):
                return IoDone(call, await host.vet(launch, name, args))
    except CallboardError as error:
        return IoDone(call, fault=Fault(error.code, error.message))


async def _value(wiring: Wiring, request: FileRequest, access: Access) -> object:
    match request:
        case Hash(paths):
            found = await asyncio.to_thread(digests, paths, access)
            return {path: each and each.sha256 for path, each in zip(paths, found, strict=True)}
        case Resolve(paths):
            return await asyncio.to_thread(_resolved, paths, access)
        case Inspect():
            return await asyncio.to_thread(_inspected, request, access)
        case HashTests(checks):
            return await asyncio.to_thread(hash_tests, access, checks)
        case CompareTests(checks, before):
            return await asyncio.to_thread(changed_tests, access, checks, before)
        case StampFiles():
            return await asyncio.to_thread(stamp_files, access.for_script())
        case Execute(check, users):
            access = access.for_script() if users else access
            async with wiring.check_turns:
                return await wiring.run_check(
                    check, access, "", stream_bytes=wiring.settings.execution.max_output_bytes
                )
        case Handle():
            return await asyncio.to_thread(
                materialize,
                request.op,
                request.source,
                request.target,
                access,
                scopes=request.scopes,
                overwrite=request.overwrite,
                expect_sha256=request.expect_sha256,
                max_bytes=wiring.settings.materialize.max_bytes,
            )
        case _:
            assert_never(request)


def _resolved(paths: tuple[str, ...], access: Access) -> dict[str, str]:
    """Resolve symlinks. One that leads outside the workspace is left as it is, and refused on use."""
    bounds = Bounds(access)
    reals = (os.path.realpath(os.path.join(bounds.top, path)) for path in paths)
    return {
        path: (bounds.relative(real) or ".") if bounds.holds(real) else path
        for path, real in zip(paths, reals, strict=True)
    }


def _inspected(request: Inspect, access: Access) -> Inspected:
    bounds, closed = Bounds(access), dict[str, str]()
    for path in request.outputs:
        try:
            (bounds.resolve_for_writing if path in request.written else bounds.resolve)(path)
        except Refusal as refusal:
            closed[path] = refusal.message
    denied = {words: why for words in request.commands if (why := why_command_denied(access.deny, words))}
    search = environment_for(access, {})["PATH"]
    missing = (
        name
        for name in dict.fromkeys(words[0] for words in request.commands)
        if "\0" in name
        or not shutil.which(os.path.join(bounds.project, name) if "/" in name else name, path=search)
    )
    return Inspected(closed, denied, tuple(missing))


def _pretend(request: FileRequest, access: Access) -> object:
    """In a rehearsal every file is empty and every check passes, and nothing is touched."""
    match request:
        case Hash(paths):
            return dict.fromkeys(paths, _NOTHING.sha256)
        case Resolve(paths):
            return {path: path for path in paths}
        case HashTests():
            return dict[str, str]()
        case CompareTests():
            return ()
        case StampFiles():
            return ""
        case Inspect():
            return Inspected({}, {}, ())
        case Execute(check):
            return _passed(check, access), "", ""
        case Handle():
            raise AssertionError("The rehearsal's player handles no file.")


def _passed(check: Check, access: Access) -> Evidence:
    now, silence = time.time_ns() // 1_000_000, Output(0, _NOTHING.sha256, "")
    stub = Output(0, _NOTHING.sha256, "[rehearsal] Not run.")
    artifacts = tuple(ArtifactState(path, _NOTHING, _NOTHING) for path in check.artifacts)
    return Evidence(
        "", check.argv, access.workspace, "completed", 0, now, now, stub, silence, artifacts, False
    )
