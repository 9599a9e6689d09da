"""Smoke test of a drafted capsule, at no cost: lint, then a rehearsal in a temporary data root."""

import re
import shutil
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import UNSET

from ...actors.runs.rehearsed_checks import PLACEHOLDER
from ...agents.tools.names import translate
from ...protocol.base import Data, Json, Permission
from ...protocol.capsule import NO_LIMIT, SUFFIX, Capsule, Manifest
from ...protocol.control import Start, Terms
from ...protocol.errors import BadInput
from ...protocol.events import Warned
from ...protocol.evidence import CheckOutcome
from ...protocol.run_state import RunState
from ...protocol.script_events import ErrorOrigin
from ...protocol.settings import REHEARSAL, Settings
from ...storage.reader import Reader
from ...workflows.catalog import Catalog
from ...workflows.saving import capsule_bytes
from ..project.inputs import load_settings
from ..runtime import Runtime
from ..scripts.loader import ScriptLoader

REHEARSAL_SECONDS = 20
_BLOCKING = ("UNBOUNDED_LOOP", "NO_AGENT_WORK", "UNOBSERVED_TASK", "UNAWAITED_AGENT")
_OUTCOMES: dict[CheckOutcome, str] = {
    "silent": "With checks that pass and print nothing",
    "prints": "With checks that pass and print files' names",
    "fails-once": "With checks that fail once and then pass",
    "fails-later": "With a first check that passes and others that fail",
    "fails": "With checks that always fail",
}
_MAY_CHECK = re.compile(r"\b(check|workflow)\s*\(")
_READS_OUTPUT = re.compile(r"\bstd(out|err)\b")
_MAKES_AN_ERROR = re.compile(r"((Type|Range|Syntax|Reference|Aggregate)?Error|super)\s*\(|class\s")
_CRASHES = ("ReferenceError", "TypeError", "RangeError", "InternalError")
_WRITES = re.compile(r"\b(writeScopes|requiresMutation|requiredChangedPaths|isolation|readOnly\W+false)\b")


class Smoke(Data, frozen=True):
    args: Json
    agents: int
    permissions: Permission
    allow: tuple[str, ...]
    warnings: tuple[str, ...]


class _DraftRehearsal(NamedTuple):
    outcome: CheckOutcome
    state: RunState
    allow: dict[str, str]
    """The `--allow` pattern that each warning asks for, if it asks for one."""


def smoke(capsule: Capsule, args: Json, root: Path, workspace: Path, settings: Settings) -> Smoke:
    """Lint and rehearse a draft, or raise `BadInput` with what to fix. Only reads `root`."""
    file = capsule.manifest.name + SUFFIX
    with ScriptLoader(root) as loader:
        findings = loader.check(loader.resolver.lint(capsule.source, capsule.wrapper, file)).findings
    if blocking := [str(f) for f in findings if f.severity == "error" or f.code in _BLOCKING]:
        raise BadInput("BAD_SCRIPT", "\n".join(blocking))

    examples = (capsule.inputs and capsule.inputs.examples) or ({},)
    tried: Json = examples[0] if args is UNSET else args
    level = _level(capsule)
    with tempfile.TemporaryDirectory(prefix="callboard-rehearsal-") as folder:
        path = Path(folder).resolve() / file
        path.write_bytes(capsule_bytes(capsule))
        terms = Terms({"permissions": level, "allow": []}, tried, True, False)
        outcomes: list[CheckOutcome] = list(_OUTCOMES) if _MAY_CHECK.search(capsule.source) else ["silent"]
        try:
            with _scratch_host(path.with_name("root"), root, workspace, settings) as runtime:
                runs = [_rehearse(runtime, Start(terms, str(path), check_outcome=each)) for each in outcomes]
            doubts = _judge(runs, capsule, must_start_agents=args is UNSET)
        except BadInput as error:
            raise BadInput(error.code, error.message.replace(str(path), file)) from None
    allow = dict.fromkeys(pattern for run in runs for pattern in run.allow.values())
    lines = [line for run in runs for line in run.state.warnings if line not in run.allow]
    warnings = dict.fromkeys(line.replace(str(path), file) for line in lines + doubts)
    return Smoke(tried, max(_agents(run.state) for run in runs), level, tuple(allow), tuple(warnings))


def states_no_terms(manifest: Manifest) -> bool:
    """Whether it is the filler manifest of a plain script, which sets no limits."""
    return manifest.max_agents == NO_LIMIT and not manifest.read_only


def _level(capsule: Capsule) -> Permission:
    if capsule.manifest.read_only:
        return "read"
    tools = (capsule.requires and capsule.requires.tools) or ()
    if "shell" in translate(list(tools)).known:
        return "shell"
    return "read" if states_no_terms(capsule.manifest) and not _WRITES.search(capsule.source) else "write"


@contextmanager
def _scratch_host(scratch: Path, root: Path, workspace: Path, settings: Settings) -> Generator[Runtime]:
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
        ray=False,
        notify=(),
        max_agents=settings.max_agents,
        capacity=msgspec.to_builtins(settings.capacity),
        untrusted=settings.untrusted or None,
        # The real host may hold the port that the workspace's settings name.
        metrics_port=0 if not settings.untrusted and load_settings(workspace, {}).metrics_port else None,
    ) as runtime:
        yield runtime


def _rehearse(runtime: Runtime, start: Start) -> _DraftRehearsal:
    run, outcome = runtime.get(runtime.request(start)), start.check_outcome
    try:
        run.wait(REHEARSAL_SECONDS)
    except TimeoutError:
        message = f"The rehearsal had not ended after {REHEARSAL_SECONDS} s. Bound every loop by a count."
        raise BadInput(
            "REHEARSAL_FAILED", message if outcome == "silent" else f"{_OUTCOMES[outcome]}: {message}"
        ) from None
    reader = Reader(runtime.root)
    facts = (record.fact for record in reader.records(run.id))
    allow = {fact.message: fact.allow for fact in facts if isinstance(fact, Warned) and fact.allow}
    return _DraftRehearsal(outcome, reader.state(run.id), allow)


def _judge(runs: list[_DraftRehearsal], capsule: Capsule, must_start_agents: bool) -> list[str]:
    """Raises `BadInput` with the draft's faults, or gives warnings of what could not be tried."""
    varied = len(runs) > 1
    reads_output = varied and bool(_READS_OUTPUT.search(capsule.source))
    faults: dict[str, str] = {}
    given_up: dict[str, str] = {}
    doubts: list[str] = []
    for outcome, state, _ in runs:
        # `parallel` and `pipeline` turn a throw into null, which would hide a slip such as a misspelt name.
        dropped = "In the rehearsal an item became null after a throw"
        errors = {drop.error: (dropped, drop.origin) for drop in state.dropped}
        if state.status != "completed":
            errors[state.error or state.status] = "The rehearsal failed", state.ending and state.ending.origin
        for error, (what, origin) in errors.items():
            told = f"{_OUTCOMES[outcome]}: {what}: {error}" if varied else f"{what}: {error}"
            kind = origin and origin.kind
            crashed = kind in _CRASHES
            if varied and origin and _thrown_on_purpose(origin, capsule):
                given_up.setdefault(error, told)
            elif reads_output and not crashed and (kind == "SyntaxError" or PLACEHOLDER in error):
                doubts.append("It parses or opens what a check prints, so it was rehearsed only that far.")
            elif reads_output and not crashed and _outgrew(outcome, state, capsule):
                doubts.append("A check that lists many files can use up its maxAgents.")
            else:
                faults.setdefault(error, told)
    ended = [run.state for run in runs if run.state.status == "completed"]
    if faults or not (ended or doubts):
        raise BadInput("REHEARSAL_FAILED", "\n".join((faults or given_up).values()))
    if not doubts and all(state.result in (None, "", [], {}) and not state.artifacts for state in ended):
        raise BadInput("REHEARSAL_FAILED", "The rehearsal returned nothing. Return the workflow's result.")
    if must_start_agents and not any(_agents(run.state) for run in runs):
        if not reads_output:
            message = "The rehearsal started no agent. Give args that start one, first in inputs.examples."
            raise BadInput("REHEARSAL_FAILED", message)
        doubts.append("No agent was rehearsed: whether one starts depends on what a real check prints.")
    return doubts


def _thrown_on_purpose(origin: ErrorOrigin, capsule: Capsule) -> bool:
    """Whether the script gave up rather than crashed: its own code constructs the error at that place."""
    if Path(origin.file).name != capsule.manifest.name + SUFFIX:
        return False
    line = "".join(re.split(r"\r\n?|\n", capsule.source)[origin.line - 1 : origin.line])
    return bool(_MAKES_AN_ERROR.match(line[origin.column - 1 :]))


def _outgrew(outcome: CheckOutcome, state: RunState, capsule: Capsule) -> bool:
    """Whether the placeholder list of files, rather than a loop, may have used up its agents."""
    return outcome not in ("silent", "fails") and _agents(state) >= capsule.manifest.max_agents


def _agents(state: RunState) -> int:
    """How many the script was given, since it may throw before or after they get their slots."""
    return state.children + state.queued.total()
