"""`resume --dry-run`: play the script against what is stored, until it needs something new."""

import shlex
import time
from pathlib import Path
from queue import SimpleQueue

from msgspec.structs import replace

from ...actors.core import effects as e
from ...actors.core.opening import Opening
from ...actors.routing.route import Roster
from ...actors.runs.decisions import RunDecisions, RunMessage
from ...actors.runs.io import run_errand
from ...agents.definitions import load_agent_types
from ...protocol.base import Data
from ...protocol.control import ResumeRun
from ...protocol.errors import BadInput
from ...protocol.messages import IoDone, Vetted
from ...protocol.ports import Script
from ...protocol.scripts import Delivery, ScriptGone
from ...protocol.settings import Settings
from ...protocol.views.snapshot import Item, Snapshot, full_snapshot
from ...storage.reader import Reader
from ..scripts.engines import Engines
from ..scripts.loader import ScriptLoader
from .resume import ResumePlan, plan_resume


class DryRun(Data, frozen=True):
    run_id: str
    """The run that would be resumed."""
    how: str
    """`continued` under its id, `linked` as a new run, or `complete` already."""
    reused: tuple[Item, ...]
    first: tuple[Item, ...]
    """The tasks that would run first. What follows them depends on their answers."""
    questions: tuple[str, ...]
    checks: tuple[str, ...]
    """The commands that the script would run first."""
    error: str | None = None
    """How the script would fail before any of that."""
    team: bool = False
    """Then `reused` holds its accepted works, and `first` all that are unfinished."""


def dry_run(root: Path, settings: Settings, request: ResumeRun) -> DryRun:
    """Takes no lock, writes nothing and starts no agent."""
    reader = Reader(root)
    checks: list[str] = []
    with ScriptLoader(root) as loader:
        plan = plan_resume(reader, loader, settings, request)
        launch = plan.launch
        run_id = launch.ancestors[-1] if plan.how == "linked" else launch.run_id
        if launch.cast is not None:
            return _of_team(reader, run_id, plan.how)
        if plan.how != "complete" and loader.grants.lacks(launch.source) and not request.terms.approved:
            raise BadInput(
                "NOT_GRANTED",
                f"A dry run executes {launch.source.file}, which is Python with the host's full authority,"
                " and this text of it has no grant. Read it, then pass --yes to allow this dry run.",
            )
        seen = (
            reader.snapshot(launch.run_id)
            if plan.how == "complete"
            else _play(loader, plan, settings, checks)
        )
    tasks = [item for item in seen.process.items or () if item.kind == "agent"]
    return DryRun(
        run_id=run_id,
        how=plan.how,
        reused=tuple(item for item in tasks if item.status != "pending"),
        first=tuple(item for item in tasks if item.status == "pending"),
        questions=tuple(question.text for question in seen.questions or ()),
        checks=tuple(checks),
        error=seen.error,
    )


def _of_team(reader: Reader, run_id: str, how: str) -> DryRun:
    team = reader.state(run_id).team
    works = list(team.works.values()) if team else []
    kept = tuple(Item(work.id, work.id, "agent", "completed") for work in works if work.verified)
    left = tuple(Item(work.id, work.id, "agent", "pending") for work in works if not work.settled)
    return DryRun(run_id, how, kept, left, (), (), team=True)


def _play(loader: ScriptLoader, plan: ResumePlan, settings: Settings, checks: list[str]) -> Snapshot:
    launch = replace(plan.launch, needs_approval=False)
    roster = Roster(
        launch.functions,
        load_agent_types(launch.workspace, controls=launch.task_controls)[0],
        tuple(settings.acp),
        launch.tools,
        launch.servers,
        settings.free_agents,
    )
    now = int(time.time() * 1000)
    logic = RunDecisions(Opening(launch, roster, (), plan.memo, plan.past), settings, str(loader.root), now)
    engine = Engines(loader.io.loop, loader.functions, None, settings, loader.root)
    out, inbox = logic.out, SimpleQueue[RunMessage]()
    script: Script | None = None
    gone = False
    try:
        while True:
            out.seal()
            deliveries: list[Delivery] = []
            for effect in out.confirm():
                match effect:
                    case Delivery():
                        deliveries.append(effect)
                    case e.StartScript(boot):
                        script = engine.start(boot, inbox.put)
                    case e.Vet(setup_key):
                        inbox.put(Vetted(setup_key, None))
                    case e.RunCheck(check=check):
                        checks.append(shlex.join(check.argv))
                    case e.WriteArtifact(call):
                        inbox.put(IoDone(call, "(not written in a dry run)"))
                    case e.LoadWorkflow() | e.CheckArgs() | e.ReadFile() | e.PrepareQuestion():
                        inbox.put(loader.check(run_errand(loader, effect, launch, logic.access)))
                    case _:
                        pass
            if script and deliveries:
                script.deliver(deliveries)
            if inbox.empty() and (logic.script.quiet or logic.script.phase != "running"):
                return full_snapshot(logic.state, logic.admission.queued.values())
            message = inbox.get()
            gone = gone or isinstance(message, ScriptGone)
            logic.decide(message, now)
    finally:
        if script and not gone:
            script.close()
            while not isinstance(inbox.get(), ScriptGone):
                pass
