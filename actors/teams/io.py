"""A team's I/O, done on the I/O loop and answered by message."""

import asyncio
import hashlib
import os
import time
from typing import assert_never

from ...protocol.errors import Refusal
from ...protocol.evidence import ArtifactState, Check, Digest, Evidence, Output
from ...protocol.messages import IoDone
from ...protocol.scripts import Fault
from ...protocol.turns import Access
from ...sandbox.evidence.checks import digests, run_check_with_output
from ...sandbox.evidence.materialize import materialize
from ...sandbox.files.paths import Bounds
from ..wiring import Wiring
from .state.effects import Execute, Handle, Hash, Resolve, StartIo, TeamIoRequest

_NOTHING = Digest(0, hashlib.sha256().hexdigest())


async def run_errand(wiring: Wiring, request: StartIo, access: Access, rehearsal: bool) -> IoDone:
    errand = request.errand
    if rehearsal:
        return IoDone(request.call, _pretend(errand, access))
    try:
        return IoDone(request.call, await _value(wiring, errand, access))
    except Refusal as refusal:
        return IoDone(request.call, fault=Fault(refusal.code, refusal.message))


async def _value(wiring: Wiring, errand: TeamIoRequest, access: Access) -> object:
    match errand:
        case Hash(paths):
            found = await asyncio.to_thread(digests, paths, access)
            return {path: each and each.sha256 for path, each in zip(paths, found, strict=True)}
        case Resolve(paths):
            return await asyncio.to_thread(_resolved, paths, access)
        case Execute(check):
            async with wiring.check_turns:
                return await run_check_with_output(
                    check, access, "", wiring.settings.execution.max_output_bytes
                )
        case Handle():
            return await asyncio.to_thread(
                materialize,
                errand.op,
                errand.source,
                errand.target,
                access,
                scopes=errand.scopes,
                overwrite=errand.overwrite,
                expect_sha256=errand.expect_sha256,
                max_bytes=wiring.settings.materialize.max_bytes,
            )
        case _:
            assert_never(errand)


def _resolved(paths: tuple[str, ...], access: Access) -> dict[str, str]:
    """A link that leads outside stands for itself: whatever would follow it is refused then."""
    bounds = Bounds(access)
    reals = (os.path.realpath(os.path.join(bounds.top, path)) for path in paths)
    return {
        path: (bounds.relative(real) or ".") if bounds.holds(real) else path
        for path, real in zip(paths, reals, strict=True)
    }


def _pretend(errand: TeamIoRequest, access: Access) -> object:
    """In a rehearsal every file is empty and every check passes, and nothing is touched."""
    match errand:
        case Hash(paths):
            return dict.fromkeys(paths, _NOTHING.sha256)
        case Resolve(paths):
            return {path: path for path in paths}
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
