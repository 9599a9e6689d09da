"""A team's first events, and how its turns and attempts are taken up after a host or worker was lost."""

from ...protocol.events import PauseCause
from ...protocol.teams import events as f
from ...protocol.teams.plans import LEAD, USER, leaf_name
from ..core.opening import Opening, open_stream
from ..core.outbox import Outbox
from .scheduling.children import RunningChild, TeamChildren
from .scheduling.workflow_runs import resume_when_possible
from .state.context import TeamContext
from .state.effects import ResumeWait
from .state.notifications import close_attempt
from .state.prompt_text import mission_text, prompt
from .tools.interrupts import revive


def open_team(opening: Opening, now: int) -> Outbox:
    out = open_stream(opening, now)
    if opening.inherited:
        for fact in opening.inherited:
            out.record(fact)
    elif not opening.replay:
        out.record(f.TeamDefined(opening.launch.source.text, by=USER))
        out.record(f.MemberCreated(LEAD, "Leads the team."))
        out.record(f.MessagePosted(LEAD, "notice", "The team has no members yet. Begin."))
    return out


def recover_turn(ctx: TeamContext, child: RunningChild) -> None:
    """Give a child whose worker was lost in mid-turn another turn, in the same conversation and attempt."""
    caller = child.caller
    ctx.out.do(ResumeWait(child.task_id))
    if not caller.work_id:
        if not ctx.team.members[caller.member].in_turn:
            return
        ctx.record(f.TurnEnded(caller.member))
    elif (attempt := ctx.team.works[caller.work_id].attempt) and attempt.state == "executing":
        ctx.record(f.AttemptWaiting(caller.work_id, attempt.id, "its worker was lost"))
    else:
        return
    ctx.tell(caller.name, "recovery", prompt("moved").template, "turn")


def recover(ctx: TeamContext, children: TeamChildren, opening: Opening, lifted: PauseCause | None) -> None:
    """`lifted` is the cause of a pause that the team made itself, if a person has just ended one."""
    team, restarted = ctx.team, prompt("restarted").template
    for used in opening.workflows:
        if used != ctx.out.state.workflows[used.run_id]:
            ctx.out.record(used)
    for member in team.members.values():
        if member.in_turn:
            ctx.record(f.TurnEnded(member.name))
            if not team.unread(member.name) or children.converses(
                "lead" if member.name == LEAD else "member"
            ):
                ctx.tell(member.name, "recovery", restarted, "turn")
        if (lifted and member.phase == "failed") or (opening.inherited and not member.available):
            revive(ctx, member)
        unplanned = [team.missions[id] for id in member.missions if team.missions[id].unplanned]
        if lifted == "stalled" and member.available and (member.open_works or unplanned):
            options = opening.launch.options
            grants = ", ".join([options.permissions, *(f"commands like `{each}`" for each in options.allow)])
            orders = (mission_text(each.order, each.plan_revision) for each in unplanned)
            text = "\n\n".join((prompt("unstalled").substitute(grants=grants), *orders))
            ctx.tell(member.name, "recovery", text, "team")
        if opening.inherited and (member.name == LEAD or member.missions):
            missions = [team.missions[id] for id in member.missions if team.missions[id].cancelled is None]
            orders = (mission_text(each.order, each.plan_revision) for each in missions)
            text = "\n\n".join((prompt("taken_over").template, *orders))
            shown = "The team was stopped and resumed. Its plans stand, and this conversation starts afresh."
            ctx.tell(member.name, "recovery", text, "team", shown)
    for work in team.works.values():
        if (attempt := work.attempt) is None or attempt.state == "waiting":
            continue
        if not team.members[work.owner].available:
            detail = f"{work.owner} is {team.members[work.owner].phase}, so nobody could take its leaf back."
            close_attempt(ctx, work, "failed", "PARENT_AGENT_UNAVAILABLE", detail, tell=False)
        elif attempt.run_id:
            resume_when_possible(ctx, work, attempt)
        elif children.converses("leaf"):
            ctx.record(f.AttemptWaiting(work.id, attempt.id, "its host was restarted"))
            ctx.tell(leaf_name(work.id), "recovery", restarted, "turn")
        else:
            detail = "Its host was lost, and a function cannot go on where it was."
            close_attempt(ctx, work, "failed", "CHILD_LOST", detail, tell=False)
            ctx.out.warn(
                f"Attempt {len(work.attempts)} of '{work.id}' was lost with its host, and is made again."
            )
    ctx.look_at_all()
