"""The read-only tools: a team's snapshot, works, findings, errors and usage."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, cast

import msgspec

from ....protocol.base import Json
from ....protocol.teams.findings import FINDING_KINDS, errors_of, finding_of
from ....protocol.teams.state import TeamState, Work
from ....protocol.teams.view import usage_view
from ....protocol.teams.waits import state_of, wait_of
from ....protocol.values import as_text, clip
from ..state.context import Caller, Result, TeamContext
from ..state.effects import PendingCall
from ..state.freshness import refresh
from . import arguments as a

_MOST_WORKS = 150
_MOST_ITEMS = 50


def snake(value: object) -> Json:
    """Convert to JSON data with snake_case keys, as tools use. Structs would encode as camelCase."""
    if isinstance(value, msgspec.Struct):
        return {name: snake(getattr(value, name)) for name in value.__struct_fields__}
    if isinstance(value, dict):
        return {key: snake(each) for key, each in cast("dict[str, Any]", value).items()}
    return [snake(each) for each in cast("list[Any]", value)] if isinstance(value, list | tuple) else value


def _own(team: TeamState, caller: Caller) -> list[Work]:
    if caller.role == "member":
        return [team.works[id] for id in team.members[caller.member].works]
    return [team.works[caller.work_id]] if caller.work_id else list(team.works.values())


def _line(team: TeamState, work: Work) -> Result:
    line: Result = {
        "work_id": work.id,
        "title": clip(work.spec.title, 100),
        "owner": work.owner,
        "mission_id": work.mission_id,
        "state": state_of(team, work),
        "plan_revision": work.revision,
        "outputs": list(work.spec.outputs[:10]),
        "attempts": len(work.attempts),
    }
    if work.receipt:
        line["version"] = work.version
    if why := wait_of(team, work):
        line |= {"wait_code": why.code, "waits_for": why.reason}
    return line


def snapshot(ctx: TeamContext, caller: Caller, _: a.SnapshotArgs) -> Result:
    team = ctx.team
    if caller.work_id:
        return {"you": caller.name, "works": [_line(team, team.works[caller.work_id])]}
    works: Iterable[Work] = team.works.values()
    if more := max(0, len(team.works) - _MOST_WORKS):
        works = sorted(works, key=lambda w: (w.settled, w.owner != caller.member, -w.number))[:_MOST_WORKS]
    return {
        "you": caller.name,
        "goal": clip(team.goal, 2000),
        "members": [
            {"name": m.name, "description": clip(m.description, 200), "phase": m.phase, "paused": m.paused}
            for m in team.members.values()
        ],
        "missions": [
            {
                "mission_id": mission.id,
                "member": mission.order.member,
                "title": clip(mission.order.title, 100),
                "state": "assigned" if mission.unplanned else "cancelled" if mission.cancelled else "planned",
                "plan_revision": mission.plan_revision,
                "unfinished": mission.unsettled,
            }
            for mission in team.missions.values()
        ],
        "works": [_line(team, work) for work in works],
        "works_left_out": more,
    }


def context(ctx: TeamContext, caller: Caller, args: a.ContextQueryArgs) -> Result:
    if args.work_id:
        return _one_work(ctx.team, ctx.work(args.work_id, caller), args)
    works, items, size = _own(ctx.team, caller)[::-1], list[Result](), 0
    for work in works[args.cursor : args.cursor + args.limit]:
        line = _line(ctx.team, work) | {"summary": clip(work.receipt.summary, 200) if work.receipt else None}
        size += len(as_text(line))
        if items and size > args.budget_chars:
            break
        items.append(line)
    end = args.cursor + len(items)
    return {"items": items, "total": len(works), "next_cursor": end if end < len(works) else None}


def _one_work(team: TeamState, work: Work, args: a.ContextQueryArgs) -> Result:
    """One work in full. Here the cursor is a character offset into its summary."""
    receipt = next((each.receipt for each in reversed(work.attempts) if each.receipt), work.receipt)
    text, end = receipt.summary if receipt else "", args.cursor + args.budget_chars
    page: Result = {"summary": text[args.cursor : end], "next_cursor": end if end < len(text) else None}
    if args.cursor:
        return page
    runs = (team.runs[id] for id in work.runs[-10:])
    return {
        **_line(team, work),
        "plan": snake(work.spec),
        "artifacts": snake(receipt.artifacts if receipt else ()),
        "unresolved": list(receipt.unresolved if receipt else ()),
        "runs": [
            {"run_id": r.evidence.id, "check_id": r.check_id, "status": r.evidence.status} for r in runs
        ],
        "verdicts": [{"outcome": each.outcome, "note": each.note} for each in work.verdicts[-3:]],
        **page,
    }


def findings(ctx: TeamContext, caller: Caller, _: a.FindingsArgs) -> PendingCall:
    team = ctx.team
    yield from refresh(ctx, _own(team, caller))
    found = [finding_of(team, work) for work in _own(team, caller)]
    return {
        "counts": dict(Counter(each.kind for each in found)),
        **{kind: snake([e for e in found if e.kind == kind][-_MOST_ITEMS:]) for kind in FINDING_KINDS},
        "activity": snake(list(team.log)[-10:]),
        "errors": _errors(team, caller)[:10],
    }


def error_fingerprints(ctx: TeamContext, caller: Caller, _: a.ErrorFingerprintsArgs) -> Result:
    return {"errors": _errors(ctx.team, caller)[:_MOST_ITEMS]}


def _errors(team: TeamState, caller: Caller) -> list[Json]:
    return snake([each for each in errors_of(team) if caller.role == "lead" or each.owner == caller.member])


def usage(ctx: TeamContext, _: Caller, args: a.UsageArgs) -> Result:
    state = ctx.out.state
    if args.op == "records":
        return {"records": snake(list(ctx.team.requests)), "total": state.spend.requests}
    if args.op == "pricing":
        book = msgspec.to_builtins(ctx.settings.prices)
        return {"price_book": book, "otherwise": "published rates", "unknown": dict(state.unpriced)}
    view = usage_view(state, ctx.team)
    return snake(msgspec.structs.replace(view, by_work=dict(list(view.by_work.items())[-_MOST_ITEMS:])))
