"""The table of team tools: who may call each, and its handler."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from ....protocol.base import Json
from ....protocol.errors import suggest
from ....protocol.events import RunInterrupted, StoredEvent
from ....protocol.messages import Order
from ....protocol.run_state import TERMINAL, RunState
from ....protocol.settings import Settings
from ....protocol.teams.plans import CHECK_TOOL
from ....protocol.teams.state import TeamState
from ....protocol.turns import LentTool, Role
from ...core.endings import record_ending
from ...core.outbox import Outbox
from ..state.context import Caller, Refused, Result, TeamContext
from ..state.effects import PendingCall
from . import arguments as a
from . import attempts, checks, intents, interrupts, missions, queries, verdicts, workflows
from .revisions import with_amendments_whole
from .schemas import parse, schema_of

Handler: TypeAlias = Callable[[TeamContext, Caller, Any], Result | PendingCall]

BRIEFING = "team_briefing"
CHECK_COMMAND = "team_check_command"
"""Asked by a child's toolbox before each check, since permission is given for a command and not for an id."""


@dataclass(frozen=True)
class Command:
    arguments: type[a.Arguments]
    roles: str
    handler: Handler | None = None
    """None if the tool needs a live team, which supplies the handler."""
    complete: Callable[[TeamState, dict[str, Json]], dict[str, Json]] = lambda _, given: given
    """Adds the arguments that a call may leave out, because the team knows them."""

    def allows(self, role: str) -> bool:
        return role in self.roles.split()


COMMANDS = {
    "team_define": Command(a.DefineArgs, "lead", missions.define),
    "team_member_create": Command(a.MemberCreateArgs, "lead", missions.create_member),
    "team_mission_assign": Command(a.MissionAssignArgs, "lead", missions.assign_mission),
    "team_mission_cancel": Command(a.MissionCancelArgs, "lead user", missions.cancel_mission),
    "team_member_stop": Command(a.MemberStopArgs, "lead user", interrupts.stop_member),
    "team_member_pause": Command(a.MemberPauseArgs, "user", interrupts.pause_member),
    "team_member_resume": Command(a.MemberResumeArgs, "user", interrupts.resume_member),
    "team_finish": Command(a.FinishArgs, "lead"),
    "team_plan_submit": Command(a.PlanSubmitArgs, "member", complete=with_amendments_whole),
    "team_dispatch_authorize": Command(a.DispatchAuthorizeArgs, "member", intents.authorize),
    "team_plan_cancel": Command(a.PlanCancelArgs, "member", intents.cancel_plan),
    "team_work_continue": Command(a.WorkContinueArgs, "member user", attempts.continue_work),
    "team_subagent_start": Command(a.SubagentStartArgs, "member lead", intents.start),
    "team_exec_check": Command(a.ExecCheckArgs, "member lead", checks.exec_check),
    "team_work_verify": Command(a.WorkVerifyArgs, "member lead", verdicts.verify),
    "team_materialize": Command(a.MaterializeArgs, "member lead", checks.handle_file),
    "team_interrupt": Command(a.InterruptArgs, "member lead user", interrupts.interrupt),
    "team_work_report": Command(a.WorkReportArgs, "leaf member", attempts.report),
    "team_ask_owner": Command(a.AskOwnerArgs, "leaf", attempts.ask_owner),
    "team_member_inbox": Command(a.MemberInboxArgs, "member lead"),
    "team_message": Command(a.SendMessageArgs, "member lead user", missions.send_message),
    "team_context_query": Command(a.ContextQueryArgs, "member lead", queries.context),
    "team_workflows": Command(a.WorkflowsArgs, "member lead", workflows.catalog),
    "team_usage": Command(a.UsageArgs, "member lead", queries.usage),
    "team_findings": Command(a.FindingsArgs, "member lead", queries.findings),
    "team_error_fingerprints": Command(a.ErrorFingerprintsArgs, "member lead", queries.error_fingerprints),
    "team_snapshot": Command(a.SnapshotArgs, "member lead leaf", queries.snapshot),
    CHECK_COMMAND: Command(a.ExecCheckArgs, "member lead", checks.check_command),
    BRIEFING: Command(a.BriefingArgs, "member lead leaf"),
}

_USUAL = {
    "lead": "member_create mission_assign mission_cancel message snapshot findings finish",
    "member": "plan_submit dispatch_authorize exec_check work_verify work_continue message",
}
"""The tools that a model sees in every request. The role's others are on demand. A leaf sees all of its."""
_RARE_ARGUMENTS = {
    "team_mission_assign": ("inputs", "budget", "mission_id"),
    "team_plan_submit": ("part_of", "priority", "max_attempts", "brief", "requires"),
    "team_exec_check": ("command", "argv", "cwd", "artifacts", "scope"),
}

_ROLE_CODES = {
    "lead": ("TEAM_LEAD_REQUIRED", "the lead"),
    "member": ("TEAM_MEMBER_REQUIRED", "the member that owns the work"),
    "leaf": ("LEAF_IDENTITY_REQUIRED", "the leaf that does the work"),
    "user": ("USER_REQUIRED", "a person"),
}
_INSTEAD = {
    "lead": "Tell the member what you want with team_message.",
    "member": "Ask the lead with team_message.",
    "leaf": "Do your own work, and ask with team_ask_owner for anything else.",
    "user": "Instruct the lead instead.",
}


@cache
def tools_for(role: Role) -> tuple[LentTool, ...]:
    return tuple(
        LentTool(
            name,
            " ".join((command.arguments.__doc__ or "").split()),
            schema_of(command.arguments),
            offered=command.allows(role) and name not in (BRIEFING, CHECK_COMMAND),
            runs_command=name == CHECK_TOOL,
            command_from=CHECK_COMMAND if name == CHECK_TOOL else None,
            shows_usage=command.arguments is a.UsageArgs,
            on_demand=role in _USUAL and name.removeprefix("team_") not in _USUAL[role].split(),
            rare=_RARE_ARGUMENTS.get(name, ()),
        )
        for name, command in COMMANDS.items()
    )


def carry_out(
    ctx: TeamContext, caller: Caller, order: Order, live: Callable[[str], Handler] | None = None
) -> PendingCall:
    """Run a tool call, as a generator that returns the result or raises. Set `ctx.signature` first."""
    if (command := COMMANDS.get(order.tool)) is None:
        own = [name for name, each in COMMANDS.items() if each.allows(caller.role)]
        message = f"There is no tool {order.tool}.{suggest(order.tool, own)}"
        raise Refused("UNKNOWN_TOOL", message, f"Use one of: {', '.join(own)}.")
    if not command.allows(caller.role):
        code, who = _ROLE_CODES[command.roles.split()[0]]
        raise Refused(code, f"{order.tool} is for {who}.", _INSTEAD[caller.role])
    arguments, ignored = parse(command.arguments, command.complete(ctx.team, order.arguments))
    handler = command.handler or (live and live(order.tool))
    assert handler
    outcome = handler(ctx, caller, arguments)
    result = (yield from outcome) if isinstance(outcome, Generator) else outcome
    if "warnings" in result:
        ignored["warnings"] = [*ignored.get("warnings", ()), *result["warnings"]]
    return {"ok": True} | result | ignored


def team_over() -> Refused:
    return Refused("TEAM_ENDED", "The team has ended.", "Nothing more can be changed in it.")


def obey(state: RunState, order: Order, now: int) -> tuple[Result, tuple[StoredEvent, ...]]:
    """Apply a person's order to a team that has no actor. It takes effect when the team resumes."""
    if state.team is None or state.team.summary is not None or state.ending or state.status in TERMINAL:
        return team_over().result, ()
    out = Outbox(state)
    out.now = now
    ctx, caller = TeamContext(out, Settings()), Caller("user")
    ctx.signature, ctx.request_key = (caller.name, order.tool), order.key
    try:
        next(carry_out(ctx, caller, order))
    except Refused as refused:
        return refused.result, ()
    except StopIteration as end:
        if state.ending:
            record_ending(out, state.ending)
        elif out.records and (state.status == "running" or state.active):
            # Only a host that was killed leaves it so. A stalled team's host let it go in good order.
            out.record(RunInterrupted("Its host is gone."))
        return end.value, tuple(out.records)
    raise AssertionError("A person's orders wait for nothing.")
