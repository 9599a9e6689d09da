"""The team's tools: who may call each, and what carries it out."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from ....protocol.errors import suggest
from ....protocol.events import Record, RunInterrupted
from ....protocol.fold import TERMINAL, RunState
from ....protocol.messages import Order
from ....protocol.settings import Settings
from ....protocol.turns import LentTool, Role
from ...core.endings import record_ending
from ...core.outbox import Outbox
from ..state.context import Caller, Desk, Refused, Result
from ..state.effects import Job
from . import arguments as a
from . import attempts, checks, intents, interrupts, missions, queries, verdicts
from .schemas import parse, schema_of

Handler: TypeAlias = Callable[[Desk, Caller, Any], Result | Job]

BRIEFING = "team_briefing"


@dataclass(frozen=True)
class Command:
    arguments: type[a.Arguments]
    roles: str
    handler: Handler | None = None
    """None if it needs a live team, which then brings its own."""

    def allows(self, role: str) -> bool:
        return role in self.roles.split()


COMMANDS = {
    "team_define": Command(a.Define, "lead", missions.define),
    "team_member_create": Command(a.MemberCreate, "lead", missions.create_member),
    "team_mission_assign": Command(a.MissionAssign, "lead", missions.assign_mission),
    "team_mission_cancel": Command(a.MissionCancel, "lead user", missions.cancel_mission),
    "team_member_stop": Command(a.MemberStop, "lead user", interrupts.stop_member),
    "team_member_pause": Command(a.MemberPause, "user", interrupts.pause_member),
    "team_member_resume": Command(a.MemberResume, "user", interrupts.resume_member),
    "team_finish": Command(a.Finish, "lead"),
    "team_plan_submit": Command(a.PlanSubmit, "member"),
    "team_dispatch_authorize": Command(a.DispatchAuthorize, "member", intents.authorize),
    "team_plan_cancel": Command(a.PlanCancel, "member", intents.cancel_plan),
    "team_work_continue": Command(a.WorkContinue, "member user", attempts.continue_work),
    "team_subagent_start": Command(a.SubagentStart, "member lead", intents.start),
    "team_exec_check": Command(a.ExecCheck, "member lead", checks.exec_check),
    "team_work_verify": Command(a.WorkVerify, "member lead", verdicts.verify),
    "team_materialize": Command(a.Materialize, "member lead", checks.handle_file),
    "team_interrupt": Command(a.Interrupt, "member lead user", interrupts.interrupt),
    "team_work_report": Command(a.WorkReport, "leaf member", attempts.report),
    "team_ask_owner": Command(a.AskOwner, "leaf", attempts.ask_owner),
    "team_member_inbox": Command(a.MemberInbox, "member lead"),
    "team_message": Command(a.SendMessage, "member lead user", missions.send_message),
    "team_context_query": Command(a.ContextQuery, "member lead", queries.context),
    "team_usage": Command(a.Usage, "member lead", queries.usage),
    "team_findings": Command(a.Findings, "member lead", queries.findings),
    "team_error_fingerprints": Command(a.ErrorFingerprints, "member lead", queries.error_fingerprints),
    "team_snapshot": Command(a.Snapshot, "member lead leaf", queries.snapshot),
    BRIEFING: Command(a.Briefing, "member lead leaf"),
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
            offered=command.allows(role) and name != BRIEFING,
            runs_command=command.arguments is a.ExecCheck,
            shows_usage=command.arguments is a.Usage,
        )
        for name, command in COMMANDS.items()
    )


def carry_out(desk: Desk, caller: Caller, order: Order, live: Callable[[str], Handler] | None = None) -> Job:
    """The call as a job, which gives its result or raises `Refused`. Set the desk's signature first."""
    if (command := COMMANDS.get(order.tool)) is None:
        raise Refused("UNKNOWN_TOOL", f"There is no tool {order.tool}.{suggest(order.tool, COMMANDS)}", "")
    if not command.allows(caller.role):
        code, who = _ROLE_CODES[command.roles.split()[0]]
        raise Refused(code, f"{order.tool} is for {who}.", _INSTEAD[caller.role])
    arguments, ignored = parse(command.arguments, order.arguments)
    handler = command.handler or (live and live(order.tool))
    assert handler
    outcome = handler(desk, caller, arguments)
    result = (yield from outcome) if isinstance(outcome, Generator) else outcome
    if "warnings" in result:
        ignored["warnings"] = [*ignored.get("warnings", ()), *result["warnings"]]
    return {"ok": True} | result | ignored


def team_over() -> Refused:
    return Refused("TEAM_ENDED", "The team has ended.", "Nothing more can be changed in it.")


def obey(state: RunState, order: Order, now: int) -> tuple[Result, tuple[Record, ...]]:
    """Apply a person's order to a team that has no actor. It takes effect when the team goes on."""
    if state.team is None or state.team.summary is not None or state.ending or state.status in TERMINAL:
        return team_over().result, ()
    out = Outbox(state)
    out.now = now
    desk, caller = Desk(out, Settings()), Caller("user")
    desk.signature = caller.name, order.tool
    try:
        next(carry_out(desk, caller, order))
    except Refused as refused:
        return refused.result, ()
    except StopIteration as end:
        if state.ending:
            record_ending(out, state.ending)
        elif out.records:
            out.record(RunInterrupted("Its host is gone."))
        return end.value, tuple(out.records)
    raise AssertionError("A person's orders wait for nothing.")
