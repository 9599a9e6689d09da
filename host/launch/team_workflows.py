"""The `WorkflowHost` port: starts, resumes and stops the runs that belong to teams."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...actors.core.opening import Opening
from ...actors.teams.workflow_launch import launch_for, resumed
from ...protocol.base import Json
from ...protocol.catalog import Listing
from ...protocol.control import ResumeRun, Terms
from ...protocol.errors import BadInput, CallboardError
from ...protocol.events import RunEnding
from ...protocol.launch import Launch, RunOwner, new_run_id
from ...protocol.messages import OpenWorkflow, WorkflowOver
from ...protocol.run_state import TERMINAL
from ...protocol.scripts import Source
from ...protocol.settings import Settings
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader, unless_deleted
from ..live.actor_system import ActorSystem
from ..live.runs import LiveRuns
from ..scripts.loader import LoadedScript
from .resume import memo_of, plan_resume

log = logging.getLogger("callboard")


def refuse_if_owned(run: Snapshot, verb: str) -> None:
    if run.team_id:
        raise BadInput(
            "RUN_BELONGS_TO_TEAM",
            f"{run.run_id} does the work '{run.work_id}' for the team {run.team_id}."
            f" {verb} the team instead.",
        )


class TeamWorkflows:
    def __init__(
        self,
        system: ActorSystem,
        runs: LiveRuns,
        settings: Settings,
        prepare: Callable[..., Opening],
        once: threading.Lock,
    ) -> None:
        """`prepare` and `once` are the `Launcher`'s."""
        self._loader = system.loader
        self._reader = Reader(system.loader.root)
        self._runs = runs
        self._settings = settings
        self._prepare = prepare
        self._once = once
        # Launching blocks on the I/O loop's own threads, so it must not take one of those.
        self._thread = system.held.enter_context(ThreadPoolExecutor(1, "callboard-team-workflows"))

    async def listing(self, team: Launch) -> Listing:
        job = self._thread.submit(self._loader.listing, Path(team.workspace), self._settings)
        return await asyncio.wrap_future(job)

    async def source(self, team: Launch, name: str) -> Source:
        return (await asyncio.wrap_future(self._thread.submit(self._find, team, name))).source

    async def vet(self, team: Launch, name: str, args: Json) -> None:
        order = OpenWorkflow(new_run_id(), RunOwner(team.run_id, "", "", ()), name, args)
        await asyncio.wrap_future(self._thread.submit(self._new, team, order))

    def open(self, team: Launch, order: OpenWorkflow, report: Callable[[WorkflowOver | None], None]) -> None:
        def job() -> None:
            try:
                with self._once:
                    over = self._open(team, order)
            except CallboardError as error:
                over = WorkflowOver(order.run_id, None, error.message)
            except Exception as error:
                log.exception("%s could not be started.", order.run_id)
                over = WorkflowOver(order.run_id, None, f"Internal error: {error!r}")
            report(over)

        self._thread.submit(job)

    def _open(self, team: Launch, order: OpenWorkflow) -> WorkflowOver | None:
        run_id, stored = order.run_id, None
        with unless_deleted():
            stored = self._reader.brief(run_id)
        # A run with an error has ended, or was ending when its host died.
        if stored and (order.stop or stored.error is not None or stored.status in TERMINAL):
            self._runs.amend(run_id, RunEnding("stopped", order.stop or ""))
            return WorkflowOver(run_id, self._reader.snapshot(run_id))
        if order.stop:
            return WorkflowOver(run_id, None)
        self._runs.start(self._continued(team, run_id) if stored else self._new(team, order))
        return None

    def _find(self, team: Launch, name: str) -> LoadedScript:
        return self._loader.find(name, Path(team.workspace), paths=False)

    def _new(self, team: Launch, order: OpenWorkflow) -> Opening:
        script, before = self._find(team, order.workflow), None
        for run_id in order.earlier:
            with unless_deleted():
                before = self._reader.launch(run_id)
        launch = launch_for(team, order, script.source, script.origin, before)
        return self._prepare(launch, script, self._terms(launch), memo_of(self._reader, launch))

    def _continued(self, team: Launch, run_id: str) -> Opening:
        plan = plan_resume(
            self._reader, self._loader, self._settings, ResumeRun(Terms({}), run_id, stored=True)
        )
        launch = resumed(team, plan.launch)
        return self._prepare(launch, plan.found, self._terms(launch), plan.memo, plan.replay)

    def _terms(self, launch: Launch) -> Terms:
        """Whoever answers for the team answers for its run. The team's approval is no grant."""
        by = launch.approvals_by
        if by is None and self._loader.grants.lacks(launch.source):
            raise BadInput(
                "WORKFLOW_NOT_GRANTED",
                f"'{launch.catalog_name}' is Python, and no person has approved its text."
                f" `callboard run {launch.catalog_name}` asks for that.",
            )
        return Terms({}, attended=None if by == "approver" else by is not None)
