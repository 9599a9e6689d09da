"""`resume --dry-run`: play the script against what is stored, until it needs something new."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...actors.core.opening import Opening
from ...actors.routing.route import Roster
from ...agents.project.definitions import load_agent_types
from ...protocol.base import Data
from ...protocol.control import ForkRun, ResumeRun
from ...protocol.errors import BadInput
from ...protocol.settings import Settings
from ...protocol.views.snapshot import Item
from ...storage.reader import Reader
from ..scripts.loader import ScriptLoader
from .correction import Correction, plan_correction
from .fork import plan_fork
from .history import inherited_replies
from .player import Player
from .resume import ResumePlan, plan_resume
from .run_plugins import plugins_of


class OnlyOutlook(Data, frozen=True):
    """With `--only`, the names of the tasks that are neither reused at once nor run first."""

    later: tuple[str, ...]
    """Selected, and asked for after the first new answers."""
    undecided: tuple[str, ...]
    """Not selected, and asked for after them. Each runs only if it uses a changed answer."""
    waiting: tuple[str, ...]
    """They have never run, and wait for a later resume."""


class DryRun(Data, frozen=True):
    run_id: str
    """The run that would be resumed."""
    how: str
    """`continued` under its id, `linked` as a new run, `forked`, or `complete` already."""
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
    only: OnlyOutlook | None = None
    warnings: tuple[str, ...] = ()


def dry_run(root: Path, settings: Settings, request: ResumeRun) -> DryRun:
    """Takes no lock, writes nothing and starts no agent."""
    reader = Reader(root)
    with ScriptLoader(root) as loader:
        if isinstance(request, ForkRun):
            plan, run_id = plan_fork(reader, loader, settings, request, dry=True), reader.find(request.run_id)
        else:
            plan = plan_resume(reader, loader, settings, request)
            run_id = plan.launch.ancestors[-1] if plan.how == "linked" else plan.launch.run_id
        launch = plan.launch
        if launch.cast is not None:
            return _of_team(reader, run_id, plan.how)
        if plan.how != "complete" and loader.grants.lacks(launch.source) and not request.terms.approved:
            raise BadInput(
                "NOT_GRANTED",
                f"A dry run executes {launch.source.file}, which is Python with the host's full authority,"
                " and this text of it has no grant. Read it, then pass --yes to allow this dry run.",
            )
        correction = None
        if plan.how == "complete":
            seen, checks = reader.snapshot(launch.run_id), []
        else:
            opening = _opening(reader, plan, settings)
            if launch.only and not plan.replay:
                correction = plan_correction(loader, opening, settings)
                opening = correction.opening
            player = Player(loader, opening, settings)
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
        only=correction and _outlook(correction, tasks),
        warnings=(seen.warnings or ()) if plan.how in ("linked", "forked") else (),
    )


def _of_team(reader: Reader, run_id: str, how: str) -> DryRun:
    team = reader.state(run_id).team
    works = list(team.works.values()) if team else []
    kept = tuple(Item(work.id, work.id, "agent", "completed") for work in works if work.verified)
    left = tuple(Item(work.id, work.id, "agent", "pending") for work in works if not work.settled)
    return DryRun(run_id, how, kept, left, (), (), team=True)


def _opening(reader: Reader, plan: ResumePlan, settings: Settings) -> Opening:
    launch = plan.launch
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
    replies = inherited_replies(reader, launch)
    return Opening(
        launch, roster, plan.found.warnings, plan.memo, plan.replay, approved=True, replies=replies
    )


def _outlook(correction: Correction, reached: Sequence[Item]) -> OnlyOutlook:
    ids = {item.id for item in reached}
    later = Counter(correction.anew) - Counter(item.title for item in reached if item.status == "pending")
    undecided = (result.name for result in correction.kept if result.task_id not in ids)
    return OnlyOutlook(tuple(later.elements()), tuple(undecided), tuple(correction.waiting))
