"""The live view of a team on a terminal: the lead, its members and their works."""

import heapq
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from rich.console import Group
from rich.text import Text

from ...protocol.run_state import RunState
from ...protocol.teams.plans import LEAD
from ...protocol.teams.situation import Situation
from ...protocol.teams.state import Member, TeamState, Work
from ...protocol.views.snapshot import Snapshot
from .summary import tokens_of
from .team import label
from .team_workflows import tasks_done
from .text import duration, one_line

_STYLES = {"accepted": "green", "rejected": "red", "blocked": "yellow", "in progress": "bold"}


def tree(state: RunState, brief: Snapshot, height: int, workflows: Sequence[Snapshot] = ()) -> Group:
    """It fits in `height` lines, however large the team is. Work in progress is shown first."""
    team, counts = state.team, brief.process.counts
    assert team
    title = Text.assemble(
        (one_line(brief.workflow, 30), "bold"),
        (" REHEARSAL" if brief.rehearsal else "", "bold yellow"),
        f"  {brief.status}  {duration(time.time() * 1000 - brief.started_at)}",
        f"  {counts.completed}/{counts.total} accepted, {team.stages['awaiting_verification']} produced,"
        f" {counts.running} in progress  tokens {tokens_of(brief.cost)}",
        (f", {brief.open_questions} for `callboard questions`" if brief.open_questions else "", "yellow"),
    )
    room = max(3, height - 2)
    runs = {run.work_id or "": run for run in workflows}
    lines = list(islice((title, *_lines(team, Situation(state, team), runs, room - 2)), room))
    for line in lines:
        line.no_wrap, line.overflow = True, "ellipsis"
    return Group(*lines)


def _lines(team: TeamState, now: Situation, runs: Mapping[str, Snapshot], room: int) -> Iterator[Text]:
    if LEAD in team.members:
        yield _member(team, now, team.members[LEAD], "")
    members = [member for member in team.members.values() if member.name != LEAD]
    hidden = len(members) - room + 1 if len(members) > room else 0
    if hidden:
        members = sorted(members, key=lambda member: not member.open_works)[:-hidden]
    share = (room - len(members) - bool(hidden)) // max(1, sum(bool(each.works) for each in members))
    for member in members:
        last = member is members[-1] and not hidden
        yield _member(team, now, member, "└─ " if last else "├─ ")
        stem = "   " if last else "│  "
        most = share if len(member.works) <= share else share - 1
        works = heapq.nsmallest(most, map(team.works.__getitem__, member.works), key=_urgency)
        more = len(member.works) - len(works) if share else 0
        for work in works:
            branch = stem + ("└─ " if work is works[-1] and not more else "├─ ")
            yield _work(now, work, runs.get(work.id), branch)
        if more:
            yield Text(f"{stem}└─ and {more:,} more", "dim")
    if hidden:
        yield Text(f"└─ and {hidden:,} more members", "dim")


def _urgency(work: Work) -> tuple[bool, ...]:
    return work.settled, work.attempt is None, work.stage in ("planned", "ready")


def _member(team: TeamState, now: Situation, member: Member, branch: str) -> Text:
    why = now.member_wait(member)
    accepted = sum(team.works[id].verified for id in member.works)
    return Text.assemble(
        branch,
        (one_line(member.name, 32), "bold"),
        f"  {accepted}/{len(member.works)} accepted" if member.works else "",
        (f"  waits for {one_line(why.reason)}", "dim") if why else f"  {now.member_status(member)}",
    )


def _work(now: Situation, work: Work, run: Snapshot | None, branch: str) -> Text:
    why, state = now.work_wait(work), label(now.work_status(work))
    return Text.assemble(
        f"{branch}{one_line(work.id, 32, keep_end=True)}  ",
        (state, _STYLES.get(state, "")),
        f"  attempt {len(work.attempts)}" if len(work.attempts) > 1 else "",
        f"  {one_line(run.workflow, 30)}: {tasks_done(run)}" if run else "",
        (f"  waits for {one_line(why.reason)}" if why else f"  {one_line(work.spec.title, 60)}", "dim"),
    )
