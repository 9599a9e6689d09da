"""A run's I/O, done on the I/O loop and answered by message."""

import asyncio
import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Protocol, assert_never

from msgspec import UNSET
from msgspec.structs import replace

from ...protocol.base import Json
from ...protocol.capsule import json_schema
from ...protocol.errors import BadInput, CallboardError
from ...protocol.launch import Launch
from ...protocol.limits import MAX_IMAGE_FILE_BYTES
from ...protocol.messages import IoDone
from ...protocol.moves import with_new_paths
from ...protocol.ports import Resolver
from ...protocol.scripts import Fault, RowsRequest
from ...protocol.tasks import CHECKOUT, RecordedFiles, TaskImage, WorktreePath, folder_of
from ...protocol.turns import Access, WorktreeView
from ...protocol.values import well_formed
from ...sandbox.checker.pool import Checker, Invalid
from ...sandbox.evidence.verification import precheck
from ...sandbox.files.images import fit_image
from ...sandbox.files.paths import Bounds, read_any, read_text
from ...sandbox.files.rows import read_rows
from ...sandbox.git import recording, worktrees
from ...sandbox.git.plumbing import Git
from ...storage.artifacts import write_artifact
from ...storage.images import has_image, keep_image
from ..core.moved import moved_check
from ..core.worktree_paths import own_checkout, place_of
from ..wiring import Wiring
from .batches import effects as b
from .effects import (
    CheckArgs,
    CheckDone,
    LoadWorkflow,
    PrepareQuestion,
    ReadFile,
    ReadImages,
    RecordFiles,
    RunCheck,
    RunIoRequest,
    ScriptIoRequest,
    Sweep,
    ValidateReused,
    Vet,
    Vetted,
    WriteArtifact,
)


class ScriptServices(Protocol):
    """What the requests of a script need. A dry run has these too, though it has no `Wiring`."""

    @property
    def root(self) -> Path: ...

    @property
    def resolver(self) -> Resolver: ...

    @property
    def checker(self) -> Checker: ...


async def perform(wiring: Wiring, call: int, request: RunIoRequest, launch: Launch, access: Access) -> IoDone:
    try:
        match request:
            case Vet():
                return IoDone(call, await _vet(wiring, request, launch))
            case RunCheck():
                return IoDone(call, await _check(wiring, request, launch, access))
            case RecordFiles(place):
                return IoDone(call, await _record(place, launch, access))
            case ValidateReused():
                return IoDone(call, await wiring.validators(launch.run_id, request.call, request.value))
            case Sweep():
                return IoDone(call, await _sweep(request, launch.workspace))
            case _:
                if isinstance(request, b.BatchIoRequest):
                    return IoDone(call, await _on_batch(wiring, request, launch.run_id))
                return await serve_script(wiring, call, request, launch, access)
    except CallboardError as error:
        return IoDone(call, fault=Fault(error.code, error.message, fatal=True))


async def _on_batch(wiring: Wiring, request: b.BatchIoRequest, run_id: str) -> object:
    provider = wiring.batches
    match request:
        case b.WarmCache():
            return await provider.warm(request.request, request.prefix)
        case b.CreateBatch():
            return await provider.create(request.batch, request.requests)
        case b.FindBatch():
            return await provider.find(request.batch, request.others)
        case b.PollBatch():
            return await provider.has_ended(request.batch)
        case b.CancelBatch():
            return await provider.cancel(request.batch)
        case b.CollectBatch():
            return await provider.results(request.batch, request.tasks)
        case b.ClearSpool():
            return await provider.clear_spool(str(wiring.root), run_id)
        case _:
            assert_never(request)


async def _vet(wiring: Wiring, request: Vet, launch: Launch) -> Vetted:
    setup, workspace = request.setup, launch.workspace
    warnings: list[str | None] = []
    if setup.output_schema is not None:
        await wiring.checker.check_schema(setup.output_schema)
    if folder_of(request.place) != CHECKOUT:
        await worktrees.vet(workspace)
        warnings.append(await worktrees.dirty_note(workspace))
    await wiring.agents[setup.kind].vet(setup)
    if setup.kind == "model" and setup.model and launch.options.max_cost is not None:
        await wiring.vet_price(setup.model)
    if setup.verification and setup.kind != "rehearsal" and not request.begun:
        folder = await asyncio.to_thread(_existing_workspace, request.place, workspace)
        await asyncio.to_thread(precheck, setup.verification, folder)
    scopes = await asyncio.to_thread(_real_scopes, setup.write_scopes or (), workspace)
    if launch.owner:
        # Its team holds the locks on the real paths, so its tasks exclude each other under other names.
        scopes = tuple(f"/{launch.run_id}{scope}" for scope in scopes)
    return Vetted(scopes, tuple(filter(None, warnings)))


def _real_scopes(scopes: tuple[str, ...], workspace: str) -> tuple[str, ...]:
    bounds = Bounds(Access(workspace, "read"))
    return tuple(bounds.resolve(scope) for scope in scopes)


def _existing_workspace(place: WorktreePath | None, workspace: str) -> str:
    """The workspace folder in a shared worktree, if that is set up already, or else in the checkout."""
    if place and recording.is_there(place):
        return str(place.path / Path(workspace).resolve().relative_to(Git.around(workspace).top))
    return workspace


def _for_reading(path: str, launch: Launch, access: Access) -> Access:
    """Where a script's file is. A fork has its own, but only the checkout has one that was never recorded."""
    access, place = access.for_script(), own_checkout(access.data_root, launch)
    if not (place and recording.is_there(place)):
        return access
    checkout = Git.around(access.workspace)
    view = WorktreeView(os.path.realpath(place.path), str(checkout.top), place.branch)
    own = replace(access, workspace=_existing_workspace(place, access.workspace), worktree=view)
    if os.path.lexists(real := Bounds(own).resolve(path)) or not launch.fork:
        return own
    trees = (launch.fork.files[CHECKOUT].tree, *(launch.fork.checkout_span or ()))
    recorded = any(checkout.find(f"{tree}:{os.path.relpath(real, view.path)}") for tree in trees)
    return own if recorded else access


async def _record(place: WorktreePath | None, launch: Launch, access: Access) -> RecordedFiles | None:
    workspace = launch.workspace
    if files := await (
        recording.read_worktree(workspace, place) if place else recording.read_checkout(access)
    ):
        await recording.keep(workspace, launch.first_run_id, files)
    return files


async def _check(wiring: Wiring, request: RunCheck, launch: Launch, access: Access) -> CheckDone:
    access, warnings = access.for_script(), ()
    check = moved_check(request.check, launch.moves) if launch.moves else request.check
    async with wiring.check_turns:
        if request.place:
            copy = await wiring.working_copies.open(
                launch.run_id, access, request.place, wiring.settings.worktree
            )
            access, warnings = copy.access, copy.warnings
        evidence, stdout, stderr = await wiring.run_check(check, access, request.evidence_id)
    return CheckDone(evidence, stdout, stderr, warnings)


async def _sweep(request: Sweep, workspace: str) -> None:
    for place in request.places:
        with suppress(CallboardError):
            if worktree := await worktrees.find(workspace, place.path, place.branch):
                await worktrees.remove_if_unchanged(workspace, worktree)


async def check_args(checker: Checker, name: str, input_schema: Json, args: Json) -> None:
    outcome = await checker.validate(json_schema(input_schema), "", {} if args is UNSET else args)
    if isinstance(outcome, Invalid):
        faults = outcome.faults or outcome.reason
        raise BadInput("BAD_ARGS", f"The args do not fit the inputSchema of {name}:\n{faults}")


async def serve_script(
    services: ScriptServices, call: int, request: ScriptIoRequest, launch: Launch, access: Access
) -> IoDone:
    try:
        return IoDone(call, await _value(services, request, launch, access))
    except CallboardError as error:
        return IoDone(call, fault=Fault(error.code, error.message))
    except OSError as error:
        # Fatal, so that a full disk cannot quietly turn an item into null.
        return IoDone(call, fault=Fault("IO_ERROR", str(error), fatal=True))


def _read_images(root: Path, request: ReadImages, launch: Launch, access: Access) -> tuple[TaskImage, ...]:
    """Models are shown them, so secret files and deny rules apply."""
    checkout = Bounds(access)
    shared, data_root = request.worktree, access.data_root
    place = place_of(data_root, launch, "", shared) if shared else own_checkout(data_root, launch)
    worktree = Bounds(replace(access, workspace=_existing_workspace(place, access.workspace)))
    images: list[TaskImage] = []
    for given in request.paths:
        real = checkout.resolve_for_reading(with_new_paths(given, launch.moves))
        path = checkout.relative(real)
        if place and os.path.exists(os.path.join(worktree.top, path)):
            real = worktree.resolve_for_reading(path)
        data = read_any(real, given, MAX_IMAGE_FILE_BYTES)
        digest = hashlib.sha256(data).hexdigest()
        if not has_image(root, launch.first_run_id, digest):
            shown = fit_image(data, given)
            if request.keep:
                keep_image(root, launch.first_run_id, digest, shown)
        images.append(TaskImage(well_formed(path), digest))
    return tuple(images)


async def _value(services: ScriptServices, request: ScriptIoRequest, launch: Launch, access: Access) -> Json:
    match request:
        case LoadWorkflow(target=target):
            found = await services.resolver.resolve(
                with_new_paths(target, launch.moves), launch.workspace, launch.source.path
            )
            return found.runnable()
        case CheckArgs(name=name, schema=schema, args=args):
            return await check_args(services.checker, name, schema, args)
        case ReadFile(path=path):
            path = with_new_paths(path, launch.moves)
            return await asyncio.to_thread(lambda: read_text(path, _for_reading(path, launch, access)))
        case RowsRequest(path=path):
            moved = replace(request, path=with_new_paths(path, launch.moves))
            return await asyncio.to_thread(lambda: read_rows(moved, _for_reading(moved.path, launch, access)))
        case ReadImages():
            return await asyncio.to_thread(_read_images, services.root, request, launch, access)
        case WriteArtifact(name=name, value=value):
            return str(await asyncio.to_thread(write_artifact, services.root, launch.run_id, name, value))
        case PrepareQuestion(schema=None):
            return "[rehearsal] Placeholder answer."
        case PrepareQuestion(schema=schema, default=default):
            await services.checker.check_schema(schema)
            verdict = None if default is None else await services.checker.validate(schema, "", default)
            if isinstance(verdict, Invalid):
                raise BadInput("BAD_CALL", f"ask(): `default` does not fit the schema: {verdict.reason}")
            return await services.checker.placeholder(schema) if launch.options.rehearsal else None
        case _:
            assert_never(request)
