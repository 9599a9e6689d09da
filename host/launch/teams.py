"""The parts of starting and resuming that are specific to teams."""

import os
from collections.abc import Callable
from functools import partial
from typing import get_args

from msgspec import UNSET
from msgspec.structs import replace

from ...actors.core.ledger import use_of, used_by
from ...actors.core.memo import Memo
from ...actors.core.replay import Replay
from ...actors.core.worktree_paths import own_checkout
from ...actors.routing.call_payloads import TaskRequest
from ...actors.routing.named_tools import NamedTools
from ...actors.routing.route import Roster, route
from ...actors.teams.state.prompt_text import prompt
from ...protocol.control import ResumeRun
from ...protocol.errors import BadInput, Refusal
from ...protocol.fold import lose_host
from ...protocol.launch import Launch, new_run_id, with_options
from ...protocol.provider_keys import hide_keys
from ...protocol.run_state import TERMINAL
from ...protocol.scripts import Source
from ...protocol.settings import ALIASES, REHEARSAL, TIERS, Settings
from ...protocol.tasks import CHECKOUT, Setup
from ...protocol.teams.events import (
    GateRan,
    TeamEventData,
    TeamFinished,
    TeamStalled,
    TeamWaiting,
    TestsChanged,
)
from ...protocol.turns import Access, Role
from ...protocol.values import clip
from ...storage.reader import Reader
from ..project.inputs import workspace_at
from ..scripts.loader import LoadedScript, ResumePlan

MAX_GOAL_CHARS = 200_000
ROLES: tuple[Role, ...] = get_args(Role)


def goal_source(goal: str) -> LoadedScript:
    goal = goal.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    if not goal:
        raise BadInput("BAD_CALL", "The team's goal is empty. Say what it is to do.")
    if len(goal) > MAX_GOAL_CHARS:
        raise BadInput(
            "VALUE_TOO_LARGE",
            f"The goal is longer than {MAX_GOAL_CHARS:,} characters. Put it in a file that the goal names.",
        )
    return LoadedScript(
        Source(f"team: {clip(' '.join(hide_keys(goal)[:200].split()), 40)}", "goal", goal, "goal"),
        "team",
        False,
        (),
    )


def cast_roles(
    launch: Launch, roster: Roster, settings: Settings, warn: Callable[[str], None]
) -> dict[Role, Setup]:
    """Choose each role's agent and setup, by the same rules that route a workflow's tasks."""
    options = launch.options
    if launch.args is not UNSET:
        raise BadInput("BAD_CALL", "A team takes no args. Put what it needs in its goal.")
    if options.batch:
        raise BadInput(
            "BATCH_UNSUPPORTED",
            "A team cannot use batches: its members answer each other, and each request could take a day."
            " Leave out --batch.",
        )
    if settings.batch:
        warn("The `batch` setting is for workflows. A team's requests are sent directly, at full price.")
    if settings.capacity.slots < 2:
        raise BadInput("BAD_SETTING", "A team needs 2 slots, for a member and its leaf. Raise --slots.")
    roles: dict[Role, Setup] = {}
    for role in ROLES:
        name: str | None = getattr(launch.cast, role)
        request = TaskRequest(role, role, agent_type=name)
        if name and name not in (*roster.functions, *roster.acp, *roster.types) and _is_model(name, settings):
            request = TaskRequest(role, role, model=name)
        terms = replace(options, default_agent=None) if request.model else options
        try:
            setup = route(request, terms, roster, Access(launch.workspace, options.permissions), warn)
        except Refusal as refusal:
            raise BadInput(refusal.code, f"The team's {role}: {refusal.message}") from None
        if setup.worktree and not options.isolated:
            raise BadInput(
                "BAD_CALL",
                f"The team's {role}: '{name}' works in a worktree, which a team's roles cannot have each."
                " --isolated gives the whole team one.",
            )
        if launch.has_own_checkout:
            setup = replace(setup, worktree=True, worktree_name=CHECKOUT)
        NamedTools(launch, roster, warn).check(launch.source.text, setup)
        instructions = "\n\n".join(filter(None, (prompt(role).template, setup.instructions)))
        roles[role] = replace(
            setup, instructions=instructions, agent=REHEARSAL if options.rehearsal else setup.agent
        )
    if not (
        options.permissions == "shell"
        or options.allow
        or options.checks
        or launch.approvals_by
        or options.rehearsal
    ):
        warn(
            "The team began with no permission to run a check, without which no work is accepted."
            " --allow 'pytest *' or --permissions shell gives it, on `resume` too."
        )
    return roles


def _is_model(name: str, settings: Settings) -> bool:
    return ":" in name or name in (*TIERS, *ALIASES, *settings.aliases)


def resumed_team(last: Launch, request: ResumeRun) -> Launch:
    if (
        request.script is not None
        or request.source
        or request.redo
        or request.only
        or request.terms.args is not UNSET
    ):
        raise BadInput("BAD_CALL", "A team has no script, args or tasks to redo. Use `team instruct`.")
    workspace_at(last.workspace)
    launch = replace(last, options=with_options(last.options, request.terms.options))
    if launch.options.rehearsal != last.options.rehearsal:
        raise BadInput("BAD_CALL", "A rehearsal and a real team cannot go on as each other. Use `rerun`.")
    if launch.options.isolated != last.options.isolated:
        place = "its worktree" if last.options.isolated else "your checkout"
        raise BadInput("BAD_CALL", f"The team's work is in {place}, so it must go on there. Use `rerun`.")
    return launch


def plan_team_resume(reader: Reader, settings: Settings, launch: Launch, script: LoadedScript) -> ResumePlan:
    """Decide how to resume a team. An ended one continues as a linked run that inherits its events."""
    last, brief = reader.launch(launch.run_id), reader.brief(launch.run_id)
    if brief.status == "completed":
        return ResumePlan("complete", last, script, Memo())
    if brief.status not in TERMINAL and brief.error is None:
        replay = Replay(reader.records(last.run_id), partial(reader.conversation, last.run_id))
        return ResumePlan("continued", launch, script, Memo(), replay)
    ended = reader.state(last.run_id)
    lose_host(ended)
    launch = replace(
        launch,
        run_id=new_run_id(),
        key=None,
        source_run_id=None,
        ancestors=(*last.ancestors, last.run_id),
        carried=last.carried + used_by(ended, settings.cost_currency),
        earlier=use_of([*map(reader.state, last.ancestors), ended]),
    )
    return ResumePlan("linked", launch, script, Memo())


def inheritance(reader: Reader, launch: Launch) -> tuple[TeamEventData, ...]:
    """The events that a linked team inherits. End the previous run first, so that no attempt is open."""
    facts = (record.fact for record in reader.records(launch.ancestors[-1]))
    if (place := own_checkout(str(reader.root), launch)) and not os.path.isdir(place.path):
        # Its worktree is made anew from today's HEAD, of which the checks have shown nothing.
        facts = (each for each in facts if not isinstance(each, GateRan | TestsChanged))
    return tuple(
        e
        for e in facts
        if isinstance(e, TeamEventData) and not isinstance(e, TeamStalled | TeamWaiting | TeamFinished)
    )
