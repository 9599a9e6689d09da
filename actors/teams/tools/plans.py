"""The tool with which a member submits a plan: the only way to create work."""

import itertools
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from ....agents.tools.allow_patterns import granted_argv
from ....protocol.teams import events as f
from ....protocol.teams.plans import DeclaredCheck, Deliverable, Dependency
from ....protocol.teams.state import Mission, Work
from ....protocol.teams.waits import state_of
from ..state.context import Caller, Refused, TeamContext
from ..state.effects import Inspected, PendingCall, Resolve, VetWorkflow
from ..state.next_steps import listed_steps, next_step, owed_step
from ..state.notifications import change_work
from . import arguments as a
from .duplicates import Outputs, check_dependencies, check_identity, normalised, relative, within
from .obstacles import Obstacles
from .revisions import changed_fields, check_changes, kept_works
from .schemas import violation
from .workflows import checked_args


class Plans:
    def __init__(self, ctx: TeamContext, obstacles: Obstacles) -> None:
        self._obstacles = obstacles
        self._outputs = Outputs()
        for work in ctx.team.works.values():
            self._outputs.add(work.spec)

    def submit(self, ctx: TeamContext, caller: Caller, args: a.PlanSubmitArgs) -> PendingCall:
        team, mission = ctx.team, ctx.mission(args.mission_id, caller)
        _refuse_stale(mission, args)
        specs = [_spec(each, f"deliverables[{at}]", ctx.roots) for at, each in enumerate(args.deliverables)]
        for spec in specs:
            if spec.workflow:
                yield VetWorkflow(spec.workflow, spec.args)
        real = yield Resolve(tuple({path: None for spec in specs for path in spec.claims}))
        found: Inspected = yield self._obstacles.inspection(specs)
        _refuse_stale(mission, args)

        given = {spec.work_id for spec in specs}
        numbered = (f"work-{number}" for number in itertools.count(len(team.works) + 1))
        fresh = (id for id in numbered if id not in given and id not in team.works)
        listed: dict[str, Deliverable] = {}
        for at, spec in enumerate(specs):
            id = spec.work_id or next(fresh)
            if id in listed:
                raise violation(f"deliverables[{at}].work_id", f"'{id}' is listed twice")
            listed[id] = replace(spec, work_id=id, claims=tuple({real[path]: None for path in spec.claims}))
        warnings = check_identity(team, self._outputs, caller.member, listed, ctx.settings.identity)
        check_dependencies(team, listed)
        kept = kept_works(team, mission.id, listed)
        for spec in listed.values():
            _refuse_out_of_reach(ctx, caller, spec)
            if spec.work_id not in kept and (work := team.works.get(spec.work_id)):
                warnings += _restarting(ctx, caller, work, spec)
        self._obstacles.refuse(caller, mission.id, listed, kept, found)

        changes = list(check_changes(team, listed, mission.plan_revision + 1))
        ctx.record(f.PlanSubmitted(mission.id, mission.plan_revision + 1, tuple(listed.values()), kept))
        for change in changes:
            change_work(ctx, team.works[change.work_id], change)
        warnings += self._obstacles.warnings(listed.values(), found)
        for spec in listed.values():
            self._outputs.add(spec)
        result = {
            "mission_id": mission.id,
            "plan_revision": mission.plan_revision,
            "work_ids": list(listed),
            "works": [{"work_id": id, "state": state_of(team, team.works[id])} for id in listed],
        }
        if kept:
            result["kept"] = list(kept)
        if steps := _next_steps(ctx, listed, kept):
            result["next"] = steps
        return result | ({"warnings": warnings} if warnings else {})


def _refuse_stale(mission: Mission, args: a.PlanSubmitArgs) -> None:
    if mission.cancelled is not None:
        raise Refused(
            "MISSION_CANCELLED", f"'{mission.id}' is cancelled: {mission.cancelled}", "End your turn."
        )
    if args.expected_plan_revision != (revision := mission.plan_revision):
        raise Refused(
            "PLAN_CAS_MISMATCH",
            f"The plan of '{mission.id}' is at revision {revision}, not {args.expected_plan_revision}.",
            f"See what it holds with team_snapshot. To change it, pass expected_plan_revision {revision}.",
            plan_revision=revision,
        )


def _restarting(ctx: TeamContext, caller: Caller, work: Work, spec: Deliverable) -> list[str]:
    """Refuse to restart a work with an open attempt, and warn of a result that is given up."""
    changed = ", ".join(name for name in changed_fields(work.spec, spec) if name != "claims")
    if work.attempt:
        how = changed and f", and this changes its {changed}"
        raise Refused(
            "WORK_ALREADY_ACTIVE",
            f"'{work.id}' has the open attempt {work.attempt.id}{how}.",
            "Give just {work_id, checks} to correct its checks, or tell its leaf with team_work_continue."
            " To start it afresh, end the attempt with team_interrupt(scope='attempt') first."
            f" Otherwise leave it out. {next_step(ctx.team, work, caller)}",
        )
    if work.stage in ("awaiting_verification", "accepted"):
        cause = f"its {changed} changed" if changed else "it is listed again"
        return [f"'{work.id}' starts afresh, as {cause}. Its files are still there."]
    return []


def _next_steps(ctx: TeamContext, plan: Mapping[str, Deliverable], kept: Collection[str]) -> str:
    works = [ctx.team.works[id] for id, spec in plan.items() if id in kept or spec.execution == "self"]
    start = "Nothing starts until you call team_dispatch_authorize. " * (len(works) < len(plan))
    return (start + listed_steps(filter(None, (owed_step(ctx.team, work) for work in works)))).strip()


def _refuse_out_of_reach(ctx: TeamContext, caller: Caller, spec: Deliverable) -> None:
    scopes = ctx.team.members[caller.member].write_scopes
    for path in (*spec.outputs, *spec.write_scopes) if scopes else ():
        if scopes and not any(within(path, scope) for scope in scopes):
            raise Refused(
                "DELEGATION_SCOPE",
                f"'{spec.work_id}' would change {path}, and you may change only {', '.join(scopes)}.",
                "Keep to those, or tell the lead with team_message.",
            )


def _spec(given: a.DeliverableSpec, place: str, roots: tuple[str, ...]) -> Deliverable:
    for at, check in enumerate(given.checks):
        if any(index >= len(given.acceptance) for index in check.acceptance_indexes):
            problem = f"Criteria are counted from 0, so the last is {len(given.acceptance) - 1}"
            raise violation(f"{place}.checks[{at}].acceptance_indexes", problem)
    needs: list[Dependency] = []
    for need in given.dependencies:
        if need.version is None:
            message = f"{place}: the dependency on '{need.work_id}' has no version."
            raise Refused("DEPENDENCY_WITHOUT_VERSION", message, "Give the least that will do, usually 1.")
        needs.append(Dependency(need.work_id, need.version, need.requires))
    outputs = normalised(given.outputs, roots, f"{place}.outputs")
    scopes = normalised(given.write_scopes, roots, f"{place}.write_scopes")
    return Deliverable(
        work_id=given.work_id or "",
        title=given.title,
        deliverable=given.deliverable,
        outputs=outputs,
        acceptance=given.acceptance,
        execution=given.execution,
        max_attempts=given.max_attempts,
        claims=(*outputs, *scopes),
        inputs=tuple(relative(path, roots) for path in given.inputs),
        write_scopes=scopes,
        part_of=given.part_of,
        priority=given.priority,
        brief=given.brief,
        workflow=given.workflow,
        args=checked_args(given, place),
        dependencies=tuple(needs),
        checks=tuple(_check(each, f"{place}.checks[{at}].command") for at, each in enumerate(given.checks)),
    )


def _check(given: a.CheckSpec, place: str) -> DeclaredCheck:
    """A whole command line given as `command` is split. A path may have spaces, so it is left as it is."""
    is_line = " " in given.command and "/" not in given.command.partition(" ")[0]
    if not (words := granted_argv(given.command, ["*"]) if is_line else [given.command]):
        raise violation(place, "No shell reads it: give each command a check, with its words in `argv`")
    return DeclaredCheck(given.check_id, words[0], (*words[1:], *given.argv), given.acceptance_indexes)
