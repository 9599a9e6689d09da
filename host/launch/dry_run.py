"""`resume --dry-run`: play the script against what is stored, until it needs something new."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue

from msgspec.structs import replace

from ...actors.core import effects as e
from ...actors.core.actor import now_ms
from ...actors.core.driver import Driver
from ...actors.core.opening import Opening
from ...actors.routing.route import Roster
from ...actors.runs import effects as run_effects
from ...actors.runs.decisions import RunDecisions
from ...actors.runs.io import serve_script
from ...agents.project.definitions import load_agent_types
from ...protocol.base import Data, Message
from ...protocol.control import ResumeRun
from ...protocol.errors import BadInput
from ...protocol.events import StoredEvent
from ...protocol.messages import Committed, IoDone
from ...protocol.ports import Script
from ...protocol.scripts import Delivery, ScriptGone
from ...protocol.settings import Settings
from ...protocol.views.snapshot import Item, Snapshot, full_snapshot
from ...storage.reader import Reader
from ..scripts.engines import Engines
from ..scripts.loader import ScriptLoader
from .resume import ResumePlan, plan_resume
from .run_plugins import plugins_of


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
        if plan.how == "complete":
            seen, checks = reader.snapshot(launch.run_id), []
        else:
            player = _Player(loader, plan, settings)
            seen, checks = player.play(), player.checks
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


class _Player:
    """The `EffectHandler` of a dry run. No slot is granted, so no child starts, and no event is stored."""

    def __init__(self, loader: ScriptLoader, plan: ResumePlan, settings: Settings) -> None:
        self._launch = launch = replace(plan.launch, needs_approval=False)
        plugins = plugins_of(launch, Path(launch.workspace), lambda _: None)
        roster = Roster(
            launch.functions,
            load_agent_types(launch.workspace, controls=launch.task_controls, plugins=plugins)[0],
            tuple(settings.acp),
            launch.tools,
            launch.servers,
            settings.free_agents,
            plugin_root=plugins.own and plugins.own.root,
            later_tools=launch.later_tools,
        )
        self._loader, self._now = loader, now_ms()
        opening = Opening(launch, roster, (), plan.memo, plan.replay)
        self._logic = RunDecisions(opening, settings, str(loader.root), self._now)
        self._engine = Engines(loader.io.loop, loader.functions, None, settings, loader.root)
        self._inbox = SimpleQueue[Message]()
        self._script: Script | None = None
        self.checks: list[str] = []

    def play(self) -> Snapshot:
        logic, inbox = self._logic, self._inbox
        driver = Driver(
            self._launch, logic, self, inbox.put, lambda _: None, lambda _: inbox.put(Committed())
        )
        try:
            while not inbox.empty() or (logic.script.phase == "running" and not logic.script.quiet):
                message = inbox.get()
                if isinstance(message, ScriptGone):
                    self._script = None
                driver.receive(message, self._now)
            return full_snapshot(logic.state, logic.admission.queued.values())
        finally:
            if self._script:
                self._script.close()
                while not isinstance(inbox.get(), ScriptGone):
                    pass

    def committed(self, records: Sequence[StoredEvent]) -> None:
        pass

    def deliver(self, deliveries: list[Delivery]) -> None:
        if self._script:
            self._script.deliver(deliveries)

    def carry_out(self, effect: e.Effect) -> None:
        loader, answer = self._loader, self._inbox.put
        match effect:
            case run_effects.StartScript(boot):
                self._script = self._engine.start(boot, answer)
            case e.StartIo(call, run_effects.Vet()):
                answer(IoDone(call, run_effects.Vetted()))
            case e.StartIo(_, run_effects.RunCheck(check)):
                self.checks.append(shlex.join(check.argv))
            case e.StartIo(call, run_effects.WriteArtifact()):
                answer(IoDone(call, "(not written in a dry run)"))
            case e.StartIo(call, request) if isinstance(request, run_effects.ScriptIoRequest):
                if isinstance(request, run_effects.ReadImages):
                    request = replace(request, keep=False)
                answer(loader.check(serve_script(loader, call, request, self._launch, self._logic.access)))
            case _:
                pass
