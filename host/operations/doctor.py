"""`doctor`: gaps in the set-up, and an audit of the store. It writes nothing and loads no model SDK."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from ...protocol.base import Data
from ...protocol.errors import BadInput, CallboardError, HostGone, StorageError
from ...protocol.fold import fold
from ...protocol.limits import MIB
from ...protocol.operator_views import ClusterView
from ...protocol.run_state import TERMINAL
from ...protocol.settings import Settings, with_settings
from ...protocol.views.audit import Breach, audit, row_differences
from ...protocol.views.notices import shown_url
from ...protocol.views.snapshot import Snapshot, brief_snapshot, without_host
from ...sandbox.commands.confinement import describe_confinement
from ...storage.lock import live_host
from ...storage.reader import Reader, unless_deleted
from ..api.client import Client
from ..api.socket_format import socket_path
from ..project.inputs import SETTINGS_FILE, load_settings

_LITTLE_DISK_BYTES = 500 * MIB
_HOST_SECONDS = 2
# For each provider, the variables of which it needs one. A server of one's own may need no key.
_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY",),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "openai-chat": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "deepseek": ("DEEPSEEK_API_KEY",),
    "ollama": ("OLLAMA_BASE_URL",),
}


class Concern(Data, frozen=True):
    code: str
    message: str
    remedy: str
    run_id: str | None = None


class Diagnosis(Data, frozen=True):
    root: str
    runs_audited: int
    warnings: tuple[Concern, ...]
    breaches: tuple[Breach, ...]
    notes: tuple[str, ...]
    cluster: ClusterView | None = None
    """The cluster that was tried, or else the live host's."""


@dataclass(frozen=True)
class _Environment:
    root: Path
    settings: Settings | BadInput


def diagnose(root: Path, workspace: Path, model: str | None = None, ray: str | None = None) -> Diagnosis:
    """Raises `StorageError` for a store that cannot be judged, such as one of a newer format.

    Only a cluster that `ray` names is tried. The project's own setting is a grant, and nobody is asked here.
    """
    try:
        settings = load_settings(workspace, {"model": model} if model else {})
    except BadInput as error:
        settings = error
    warnings = [concern for check in _SETUP_CHECKS for concern in check(_Environment(root, settings))]
    cluster = None
    try:
        cluster = _tried_cluster(settings, ray) if ray else _hosts_cluster(root)
    except BadInput as error:
        warnings.append(Concern(error.code, error.message, f"No run can start with --ray {ray} until then."))
    warnings += _cluster_troubles(cluster) if cluster else ()
    notes = list(_notes(settings, workspace))
    if isinstance(settings, Settings) and settings.ray and not (ray or cluster):
        notes.append(
            f"{SETTINGS_FILE} names a Ray cluster. `callboard doctor --ray {settings.ray}` tries it."
        )
    reader = Reader(root)
    breaches: list[Breach] = []
    try:
        runs = reader.runs()
        warnings += _leftovers(reader)
        warnings += _undelivered(reader)
    except StorageError as error:
        runs, breaches = [], [_damage(error)]
    for run in runs:
        try:
            with unless_deleted():
                breaches += _audit_run(reader, run)
        except StorageError as error:
            breaches.append(_damage(error, run.run_id))
    warnings += _unfinished(reader, runs)
    return Diagnosis(str(root), len(runs), tuple(warnings), tuple(breaches), tuple(notes), cluster)


def _undelivered(reader: Reader) -> Iterator[Concern]:
    for url, number in Counter(notice.url for notice in reader.notices()).items():
        remedy = "A host tries again by itself. With none, `callboard serve` or the next run sends them."
        yield Concern("NOT_NOTIFIED", f"{shown_url(url)} still lacks {number} of its notifications.", remedy)


def _notes(settings: Settings | BadInput, workspace: Path) -> Iterator[str]:
    """What is and is not confined."""
    settings = Settings() if isinstance(settings, BadInput) else settings
    yield "Scripts are sandboxed, and file tools stay inside the workspace or the task's worktree."
    yield describe_confinement(settings.commands)[1]
    yield "Function agents, host tools and MCP servers are not confined, nor is an ACP agent that may write."
    if settings.mcp_json and (workspace / ".mcp.json").exists():
        yield "The commands in .mcp.json are started for model children. `mcp_json = false` turns that off."


def _confinement(env: _Environment) -> Iterator[Concern]:
    commands = None if isinstance(env.settings, BadInput) else env.settings.commands
    if commands and commands.sandbox != "off" and not describe_confinement(commands)[0]:
        remedy = "On Linux, install bubblewrap. Elsewhere, use a container for work that you do not trust."
        yield Concern("NO_SANDBOX", "There is no working bubblewrap to confine commands.", remedy)


def _settings(env: _Environment) -> Iterator[Concern]:
    if isinstance(env.settings, BadInput):
        remedy = f"Mend {SETTINGS_FILE}: no run can start here until then."
        yield Concern("BAD_SETTING", env.settings.message, remedy)
    elif not (env.settings.model or env.settings.default_agent):
        remedy = f'Put model = "PROVIDER:NAME" in {SETTINGS_FILE}, set CALLBOARD_MODEL, or pass --model.'
        yield Concern("NO_MODEL", "No default model is set.", remedy)


def _keys(env: _Environment) -> Iterator[Concern]:
    if isinstance(env.settings, BadInput):
        return
    tiers = {f"The {tier} tier's model": model for tier, model in env.settings.tiers.items()}
    for role, model in {"The model": env.settings.model, **tiers}.items():
        variables = _VARIABLES.get((model or "").partition(":")[0], ())
        if variables and not any(os.environ.get(name, "").strip() for name in variables):
            yield Concern(
                "MISSING_KEY",
                f"{role} {model} needs the environment variable {' or '.join(variables)}.",
                "Set it where the host runs.",
            )


def _git(_: _Environment) -> Iterator[Concern]:
    if not shutil.which("git"):
        yield Concern("NO_GIT", "git is not on the PATH, so no task can have a worktree.", "Install git.")


def _ray(env: _Environment) -> Iterator[Concern]:
    if (
        isinstance(env.settings, Settings)
        and env.settings.ray
        and not ((found := find_spec("ray")) and found.origin)
    ):
        message = f"{SETTINGS_FILE} sets `ray`, and Ray is not installed."
        yield Concern("MISSING_PACKAGE", message, "pip install 'callboard[ray]', or pass --no-ray.")


def _disk(env: _Environment) -> Iterator[Concern]:
    for folder in (env.root, *env.root.parents):
        with suppress(OSError):
            if (free := shutil.disk_usage(folder).free) < _LITTLE_DISK_BYTES:
                yield Concern(
                    "LITTLE_DISK",
                    f"The disk of {env.root} has only {free // MIB} MiB free.",
                    "Free some space, or use another --root. A full disk interrupts every run.",
                )
            return


def _privacy(env: _Environment) -> Iterator[Concern]:
    for folder in (env.root / "store", socket_path(env.root).parent):
        with suppress(OSError):
            if folder.stat().st_mode & 0o077:
                yield Concern("OPEN_TO_OTHERS", f"{folder} is open to other users.", f"chmod 700 '{folder}'")


def _host(env: _Environment) -> Iterator[Concern]:
    try:
        views = Client(env.root, timeout=_HOST_SECONDS).actors()
    except HostGone:
        return
    except CallboardError as error:
        remedy = "Run `callboard doctor` as the host's user."
        if error.code != "NOT_OWNER":
            pid = (live_host(env.root) or "").partition("-")[0] or "PID"
            remedy = f"`kill -CONT {pid}` wakes it. If you kill it instead, its runs can be resumed."
        yield Concern(error.code, error.message, remedy)
        return
    for view in views:
        if view.stuck_ms:
            yield Concern(
                "STUCK_ACTOR",
                f"The {view.kind} actor {view.id} has been stuck for {view.stuck_ms / 1000:.1f} s.",
                "`callboard actors` shows what waits for it. If it lasts, end the host and resume its runs.",
            )


_SETUP_CHECKS: list[Callable[[_Environment], Iterator[Concern]]] = [
    _settings,
    _keys,
    _git,
    _ray,
    _confinement,
    _disk,
    _privacy,
    _host,
]


def _tried_cluster(settings: Settings | BadInput, address: str) -> ClusterView:
    from ..cluster.probe import probe_cluster

    usable = Settings() if isinstance(settings, BadInput) else settings
    return probe_cluster(with_settings(usable, {"ray": address}, "--ray"))


def _hosts_cluster(root: Path) -> ClusterView | None:
    with suppress(CallboardError):  # `_host` reports a host that does not answer.
        return Client(root, timeout=_HOST_SECONDS).capacity().cluster
    return None


def _cluster_troubles(cluster: ClusterView) -> Iterator[Concern]:
    if cluster.gone:
        remedy = "Start the cluster again and resume the runs, or end the host and resume them with --no-ray."
        yield Concern("CLUSTER_GONE", f"The host has lost its cluster: {cluster.gone.rstrip('.')}.", remedy)
    for node in cluster.nodes:
        if node.problem and node.state == "refused":
            message = f"The node {node.name} cannot run a worker: {node.problem.rstrip('.')}."
            yield Concern("NODE_REFUSED", message, "Mend that, and start Ray on the node again.")
        elif node.problem:
            message = f"The node {node.name} takes no task that may run commands: {node.problem.rstrip('.')}."
            yield Concern("NODE_UNCONFINED", message, "Install bubblewrap there, and restart the host.")
        if node.state in ("silent", "leaving") and not cluster.gone:
            remedy = "Check the node and its network. Its tasks move to other workers by themselves."
            yield Concern("NODE_SILENT", f"No worker on the node {node.name} answers.", remedy)


def _leftovers(reader: Reader) -> Iterator[Concern]:
    for removal in reader.removals():
        message = f"{removal.run_id} was deleted, but not all of its space is free yet."
        yield Concern("REMOVAL_UNFINISHED", message, "The next host to start finishes that.", removal.run_id)


def _unfinished(reader: Reader, runs: list[Snapshot]) -> Iterator[Concern]:
    superseded = {run.resumed_from_run_id for run in runs}
    for run in runs:
        id = run.run_id
        if run.status in TERMINAL or id in superseded:
            continue
        if run.status != "running" and not run.team_id:
            message = f"{id} ({run.workflow}) is {run.status}."
            yield Concern("RESUMABLE", message, f"callboard resume {id}", id)
        # A stream that cannot be folded has been reported as a breach already.
        with suppress(StorageError, KeyError, AssertionError), unless_deleted():
            for question in reader.state(id).questions if run.open_questions else ():
                message = f"{id} ({run.workflow}) waits for an answer to {question}."
                remedy = (
                    f"`callboard questions` shows it, and `callboard answer {question} VALUE` answers it."
                )
                yield Concern("OPEN_QUESTION", message, remedy, id)


def _audit_run(reader: Reader, row: Snapshot) -> list[Breach]:
    """Audit one run. A live host may commit between reads, so `row` may cover only a prefix of its events."""
    id = row.run_id
    records = list(reader.records(id))
    reader.launch(id)
    if breaches := audit(id, records):
        return breaches
    latest = reader.brief(id).event_count
    if not 0 < row.event_count <= len(records) <= latest:
        message = f"Its row counts {latest} events, and its stream has {len(records)}."
        return [Breach("row-is-fold", message, id, len(records) - 1)]
    try:
        folded = brief_snapshot(fold(islice(records, row.event_count)))
    except KeyError as error:
        return [Breach("whole-stream", f"An event names {error}, which the run does not have.", id)]
    # The host may also die between two reads.
    if fields := row_differences(without_host(row), without_host(folded)):
        message = f"Its row and its stream disagree on: {', '.join(fields)}."
        return [Breach("row-is-fold", message, id, row.event_count - 1)]
    return []


def _damage(error: StorageError, run_id: str | None = None) -> Breach:
    if error.code != "STORE_DAMAGED":
        raise error
    return Breach("sound-store", error.message, run_id)
