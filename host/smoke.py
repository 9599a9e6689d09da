"""Trying a drafted capsule for nothing: lint, then a rehearsal in a throw-away root."""

import re
import shlex
import shutil
import tempfile
from pathlib import Path

import msgspec
from msgspec import UNSET

from ..agents.tools.names import translate
from ..protocol.base import Data, Json, Permission
from ..protocol.capsule import NO_LIMIT, SUFFIX, Capsule, Manifest
from ..protocol.control import Start, Terms
from ..protocol.errors import BadInput
from ..protocol.fold import RunState
from ..protocol.settings import REHEARSAL, Settings
from ..storage.reader import Reader
from ..workflows.catalog import Catalog
from ..workflows.saving import capsule_bytes
from .inputs import load_settings
from .kit import Kit
from .runtime import Runtime

REHEARSAL_SECONDS = 20
_BLOCKING = ("UNBOUNDED_LOOP", "NO_AGENT_WORK", "UNOBSERVED_TASK", "UNAWAITED_AGENT")
_NEEDS_ALLOW = re.compile(r"In a real run: The check .*, or --allow ('.*')\.", re.DOTALL)
_WRITES = re.compile(r"\b(writeScopes|requiresMutation|requiredChangedPaths|isolation|readOnly\W+false)\b")


class Smoke(Data, frozen=True):
    args: Json
    agents: int
    permissions: Permission
    allow: tuple[str, ...]
    warnings: tuple[str, ...]


def smoke(capsule: Capsule, args: Json, root: Path, workspace: Path, settings: Settings) -> Smoke:
    """`args` may be UNSET. Raises `BadInput` with what the author must mend. `root` is only read."""
    file = capsule.manifest.name + SUFFIX
    with Kit(root) as kit:
        findings = kit.check(kit.resolver.lint(capsule.source, capsule.wrapper, file)).findings
    if blocking := [str(f) for f in findings if f.severity == "error" or f.code in _BLOCKING]:
        raise BadInput("BAD_SCRIPT", "\n".join(blocking))

    examples = (capsule.inputs and capsule.inputs.examples) or ({},)
    tried: Json = examples[0] if args is UNSET else args
    level = _level(capsule)
    with tempfile.TemporaryDirectory(prefix="callboard-rehearsal-") as folder:
        path = Path(folder).resolve() / file
        path.write_bytes(capsule_bytes(capsule))
        start = Start(Terms({"permissions": level, "allow": []}, tried, True, False), str(path))
        try:
            state = _rehearse(start, path.with_name("root"), root, workspace, settings)
            _refuse_faults(state, must_start_agents=args is UNSET)
        except BadInput as error:
            raise BadInput(error.code, error.message.replace(str(path), file)) from None
    needs = {line: _NEEDS_ALLOW.fullmatch(line) for line in state.warnings}
    allow = dict.fromkeys(shlex.split(found[1])[0] for found in needs.values() if found)
    warnings = tuple(line.replace(str(path), file) for line, found in needs.items() if not found)
    return Smoke(tried, state.children, level, tuple(allow), warnings)


def states_no_terms(manifest: Manifest) -> bool:
    """Whether it is the manifest that a plain script is given, which neither limits nor asks for anything."""
    return manifest.max_agents == NO_LIMIT and not manifest.read_only


def _level(capsule: Capsule) -> Permission:
    if capsule.manifest.read_only:
        return "read"
    tools = (capsule.requires and capsule.requires.tools) or ()
    if "shell" in translate(list(tools)).known:
        return "shell"
    return "read" if states_no_terms(capsule.manifest) and not _WRITES.search(capsule.source) else "write"


def _rehearse(start: Start, scratch: Path, root: Path, workspace: Path, settings: Settings) -> RunState:
    # A nested workflow must be found as it would be in the real root.
    for file in Catalog(root, workspace).files():
        if file.path.parent == root / "workflows" and file.path.is_file():
            (scratch / "workflows").mkdir(parents=True, exist_ok=True)
            shutil.copy(file.path, scratch / "workflows", follow_symlinks=False)
    with Runtime(
        scratch,
        workspace,
        model=REHEARSAL,
        default_agent="general-purpose",
        approval_mode="never",
        max_agents=settings.max_agents,
        capacity=msgspec.to_builtins(settings.capacity),
        untrusted=settings.untrusted or None,
        # The real host may hold the port that the workspace's settings name.
        metrics_port=0 if not settings.untrusted and load_settings(workspace, {}).metrics_port else None,
    ) as runtime:
        run = runtime.get(runtime.request(start))
        try:
            run.wait(REHEARSAL_SECONDS)
        except TimeoutError:
            message = f"The rehearsal had not ended after {REHEARSAL_SECONDS} s. Bound every loop by a count."
            raise BadInput("REHEARSAL_FAILED", message) from None
        return Reader(scratch).state(run.id)


def _refuse_faults(state: RunState, must_start_agents: bool) -> None:
    # `parallel` and `pipeline` turn a throw into null, which would hide a slip such as a misspelt name.
    faults = [f"In the rehearsal an item became null after a throw: {error}" for error in state.dropped]
    if state.status != "completed":
        faults.append(f"The rehearsal failed: {state.error or state.status}")
    elif state.result in (None, "", [], {}) and not state.artifacts:
        faults.append("The rehearsal returned nothing. Return the workflow's result.")
    elif must_start_agents and not state.children:
        faults.append("The rehearsal started no agent. Give args that start one, first in inputs.examples.")
    if faults:
        raise BadInput("REHEARSAL_FAILED", "\n".join(faults))
