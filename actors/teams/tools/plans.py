"""The tool with which a member submits a plan: the only way to create work."""

import itertools

from msgspec.structs import replace

from ....protocol.teams import events as f
from ....protocol.teams.plans import DeclaredCheck, Deliverable, Dependency
from ....protocol.teams.state import Mission
from ....protocol.teams.waits import state_of
from ..state.context import Caller, Refused, TeamContext
from ..state.effects import PendingCall, Resolve, VetWorkflow
from . import arguments as a
from .duplicates import Outputs, check_dependencies, check_identity, normalised, relative, within
from .schemas import violation
from .workflows import checked_args


class Plans:
    def __init__(self, ctx: TeamContext) -> None:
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
        for spec in listed.values():
            _refuse_out_of_reach(ctx, caller, spec)
            covered = {index for check in spec.checks for index in check.acceptance_indexes}
            if bare := [index for index in range(len(spec.acceptance)) if index not in covered]:
                warnings.append(f"'{spec.work_id}' cannot be accepted: no check covers its criteria {bare}.")

        ctx.record(f.PlanSubmitted(mission.id, mission.plan_revision + 1, tuple(listed.values())))
        for spec in listed.values():
            self._outputs.add(spec)
        result = {
            "mission_id": mission.id,
            "plan_revision": mission.plan_revision,
            "work_ids": list(listed),
            "works": [{"work_id": id, "state": state_of(team, team.works[id])} for id in listed],
        }
        if any(spec.execution != "self" for spec in listed.values()):
            result["next"] = "Nothing starts until you call team_dispatch_authorize."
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


def _refuse_out_of_reach(ctx: TeamContext, caller: Caller, spec: Deliverable) -> None:
    if (work := ctx.team.works.get(spec.work_id)) and work.attempt:
        raise Refused(
            "WORK_ALREADY_ACTIVE",
            f"'{work.id}' has the open attempt {work.attempt.id}.",
            "Leave it out, wait for its receipt, or end it with team_interrupt(scope='attempt').",
        )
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
        checks=tuple(
            DeclaredCheck(c.check_id, c.command, c.argv, c.acceptance_indexes) for c in given.checks
        ),
    )
