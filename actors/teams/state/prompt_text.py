"""Builds the text for a team's agents: role prompts, messages, and the state summary before each request."""

import itertools
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from string import Template

from ....protocol.settings import Context
from ....protocol.teams import events as f
from ....protocol.teams.plans import LEAD, RUNTIME
from ....protocol.teams.state import Failure, Member, TeamState, Work
from ....protocol.teams.waits import state_of, wait_of
from ....protocol.values import clip
from .context import Caller

_CUT = "[Cut short: team_snapshot has the rest.]"


@cache
def prompt(name: str) -> Template:
    return Template((Path(__file__).parents[1] / "prompts" / f"{name}.md").read_text("utf-8").strip())


def _section(title: str, lines: Iterable[str]) -> str:
    body = "".join(f"\n- {line}" for line in lines)
    return f"\n\n{title}:{body}" if body else ""


def member_prompt(team: TeamState, member: Member) -> str:
    if member.name == LEAD:
        return prompt("lead_start").substitute(goal=team.goal)
    scopes = _section("You and your leaves may change only", member.write_scopes or ())
    return (
        prompt("member_start").substitute(name=member.name, duty=member.description, goal=team.goal) + scopes
    )


def mission_text(order: f.MissionAssigned, revision: int) -> str:
    leaves, attempts = order.budget.max_concurrent_leaves, order.budget.max_attempts
    budget = [f"{leaves} leaves at once"] * bool(leaves) + [f"{attempts} attempts in all"] * bool(attempts)
    return (
        f"Your mission '{order.mission_id}' (plan revision {revision}): {order.title}\n\n{order.goal}"
        + _section("Boundaries", order.boundaries)
        + _section("Inputs", order.inputs)
        + _section("Acceptance", order.acceptance)
        + _section("Budget", budget)
    )


def leaf_prompt(team: TeamState, work: Work) -> str:
    spec = work.spec
    producers = (team.works[need.work_id] for need in spec.dependencies)
    earlier = (f"{each.code}: {clip(each.detail or '', 500)}" for each in work.attempts[-3:] if each.code)
    return (
        prompt("leaf_start").substitute(id=work.id, owner=work.owner, title=spec.title, what=spec.deliverable)
        + (f"\n\n{spec.brief}" if spec.brief else "")
        + _section("Outputs", spec.outputs)
        + _section("You may also change", spec.write_scopes)
        + _section("Inputs", spec.inputs)
        + _section("It builds on", (f"{p.id} v{p.version}: {', '.join(p.spec.outputs)}" for p in producers))
        + _section("Acceptance", spec.acceptance)
        + _section("Your owner will run", (shlex.join(each.words) for each in spec.checks))
        + _section("Boundaries", team.missions[work.mission_id].order.boundaries)
        + _section("Earlier attempts, whose files may still be there", earlier)
    )


def merged(letters: Sequence[f.MessagePosted]) -> list[f.MessagePosted]:
    """Deduplicate messages: of those with the same topic and subject, keep only the newest."""
    last = {(each.topic, each.subject): at for at, each in enumerate(letters)}
    return [e for at, e in enumerate(letters) if e.subject is None or last[e.topic, e.subject] == at]


def letters_text(letters: Sequence[f.MessagePosted]) -> str:
    """Every line of a body is indented, so that none can pass for another sender's heading."""

    def one(letter: f.MessagePosted) -> str:
        sender = "" if letter.by == RUNTIME else f" from {letter.by}"
        return f"[{letter.topic}{sender}]\n" + "\n".join(f"  {line}" for line in letter.text.splitlines())

    return "\n\n".join(map(one, merged(letters)))


def compact_state(team: TeamState, caller: Caller, unread: int, limits: Context) -> str:
    text = ""
    for line in _state_lines(team, caller, unread, limits.max_items):
        if len(text) + len(line) + len(_CUT) + 1 > limits.max_chars:
            return text + _CUT
        text += f"{line}\n"
    return text.rstrip()


def _state_lines(team: TeamState, caller: Caller, unread: int, most: int) -> Iterator[str]:
    """The most important first."""
    member = team.members[caller.member]
    yield f"[Team state] You are {caller.name}. Unread messages: {unread}."
    owners = team.members.values() if caller.role == "lead" else [member]
    ids = [caller.work_id] if caller.work_id else (id for owner in owners for id in owner.open_works)
    works = [team.works[id] for id in itertools.islice(ids, 200)]
    own = {work.id for work in works}
    recent = itertools.islice(reversed(team.failures.values()), 50)
    failures = (each for each in recent if each.last.work_id in own and not _outdated(team, each))
    for failure in itertools.islice(failures, 3):
        last = failure.last
        yield f"Known failure of {last.work_id} ({last.code} x{failure.count}): {clip(last.detail, 90)}"
    needs = ((work, need) for work in works for need in work.spec.dependencies)
    for work, need in itertools.islice(needs, 3):
        producer = team.works[need.work_id]
        yield f"{work.id} needs {producer.id} v{need.version}, now v{producer.version} and {producer.stage}."
    missions = [team.missions[id] for owner in owners for id in owner.missions if not caller.work_id]
    for mission in [each for each in missions if each.unplanned or each.unsettled][:most]:
        left = (
            f"{mission.unsettled} of {len(mission.works)} unfinished" if mission.plan_revision else "no plan"
        )
        yield f"Mission {mission.id} of {mission.order.member}: revision {mission.plan_revision}, {left}."
    works.sort(key=lambda work: work.stage in ("executing", "ready"))
    for work in works[:most]:
        gap = f", waits for {clip(why.reason, 80)}" if (why := wait_of(team, work)) else ""
        yield f"{work.id}: {state_of(team, work)}{gap}; outputs {clip(', '.join(work.spec.outputs), 60)}."
    if len(works) > most:
        yield _CUT
    if (progress := team.progress) and not caller.work_id:
        step = "accepted" if progress.type == "work-judged" else "produced"
        yield f"Last progress: {progress.work_id} was {step}."


def _outdated(team: TeamState, failure: Failure) -> bool:
    """Whether a newer receipt or check supersedes the failure, which could be misread as the new one's."""
    work = team.works[failure.last.work_id]
    newer = ("work-reported", "checks-changed")
    latest = (each.type for each in reversed(work.log) if each.type in (*newer, "failure-noted"))
    return work.stage == "awaiting_verification" and next(latest, None) in newer
