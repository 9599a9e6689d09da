"""Refuses a plan whose work could never start or be accepted, before anything is spent on it."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ....protocol.events import ToolRefused
from ....protocol.evidence import Check
from ....protocol.tasks import Setup
from ....protocol.teams.plans import CHECK_TOOL, Deliverable
from ....protocol.turns import Access, Role
from ....protocol.values import clip, well_formed
from ...core.placement import may_write
from ...routing.check_permission import may_run
from ..state.context import Caller, Refused, TeamContext
from ..state.effects import Inspect, Inspected
from ..state.next_steps import CORRECT_CHECKS, mission_is_spent, why_never_met
from .duplicates import relative, within

_SHELL_WORDS = frozenset({"&&", "||", "|", ">", "2>&1"})
_LISTED = 10


class Obstacle(NamedTuple):
    code: str
    message: str
    hint: str
    denial: tuple[str, str | None] | None = None
    """The command that may not run, and the deny rule if one is the cause."""


class Obstacles:
    def __init__(self, ctx: TeamContext, access: Access, roles: Mapping[Role, Setup]) -> None:
        self._ctx = ctx
        self._access = access
        self._roles = roles
        self._allowed = [*access.allow, *map(shlex.join, access.checks)]
        self._unasked = not (access.attended or ctx.out.state.start.rehearsal)
        """Nobody could approve what the permissions do not grant."""

    def _model_of(self, spec: Deliverable) -> Setup | None:
        """The model that is to do a work. Other agents are not bound by what file tools may write."""
        setup = self._roles["member" if spec.execution == "self" else "leaf"]
        return setup if setup.kind == "model" and spec.execution in ("self", "delegate") else None

    def inspection(self, specs: Sequence[Deliverable]) -> Inspect:
        return Inspect(
            tuple({path: None for spec in specs for path in spec.outputs}),
            frozenset(path for spec in specs if self._model_of(spec) for path in spec.outputs),
            tuple({check.words: None for spec in specs for check in spec.checks}),
        )

    def refuse(
        self,
        caller: Caller,
        mission_id: str,
        listed: Mapping[str, Deliverable],
        kept: Collection[str],
        found: Inspected,
    ) -> None:
        """All obstacles are told at once, since each further try sends the whole plan again."""
        obstacles: list[Obstacle] = []
        for spec in listed.values():
            if spec.work_id not in kept:
                obstacles += self._to_starting(spec, mission_id, listed, found)
            elif spec == self._ctx.team.works[spec.work_id].spec:
                continue
            obstacles += self._to_accepting(spec, found)
        if not obstacles:
            return
        task_id = self._ctx.team.members[caller.member].task_id
        assert task_id
        # The user may rather allow the command, so the run's summary names it.
        for command, rule in dict.fromkeys(each.denial for each in obstacles[:_LISTED] if each.denial):
            self._ctx.out.record(ToolRefused(task_id, CHECK_TOOL, "shell", command, rule))
        more = f" And {len(obstacles) - _LISTED} more." if obstacles[_LISTED:] else ""
        message = " ".join(each.message for each in obstacles[:_LISTED]) + more
        hints = " ".join(dict.fromkeys(each.hint for each in obstacles))
        raise Refused(obstacles[0].code, message, f"{hints} Nothing was stored: submit the plan again.")

    def _to_starting(
        self, spec: Deliverable, mission_id: str, listed: Collection[str], found: Inspected
    ) -> Iterator[Obstacle]:
        team, name = self._ctx.team, f"'{spec.work_id}'"
        if spec.execution != "self" and mission_is_spent(team, mission_id):
            message = f"{name} could not start: the attempts of the mission '{mission_id}' are spent."
            hint = "Do it yourself, with the execution `self`, or ask the lead for a new mission."
            yield Obstacle("ATTEMPT_BUDGET_EXHAUSTED", message, hint)
        for need in spec.dependencies:
            if need.work_id not in listed and (why := why_never_met(team, need)):
                hint = "Change or drop that dependency, or have the work that it names planned again."
                yield Obstacle("DEPENDENCY_UNREACHABLE", f"{name} depends on {why}.", hint)
        if (model := self._model_of(spec)) and not may_write(model, self._access):
            doer = "you" if spec.execution == "self" else "a leaf"
            hint = "Tell the lead with team_message."
            if self._access.permissions == "read":
                hint += " A person must resume the team with --permissions write."
            yield Obstacle("OUTPUT_NOT_WRITABLE", f"{name} cannot be made: {doer} may change no file.", hint)
        for path in spec.outputs:
            if why := found.closed.get(path):
                hint = "Choose other outputs, or tell the lead that a person must change that file."
                yield Obstacle("OUTPUT_NOT_WRITABLE", f"{name} cannot have that output: {why}", hint)

    def _to_accepting(self, spec: Deliverable, found: Inspected) -> Iterator[Obstacle]:
        name = f"'{spec.work_id}'"
        for check in spec.checks:
            command = well_formed(clip(shlex.join(check.words), 500))
            message = f"The check `{command}` of {name} may not be run"
            if rule := found.denied.get(check.words):
                hint = "Prove it with another command."
                yield Obstacle("CHECK_NOT_ALLOWED", f"{message}: {rule}", hint, (command, rule))
            elif self._allowed and self._unasked and not may_run(Check(check.words), self._access):
                allowed = " or ".join(f"`{each}`" for each in self._allowed)
                hint = (
                    f"A check must match {allowed}, with only the program as its `command` and the other"
                    " words in `argv`. If none of those can prove it, tell the lead."
                )
                yield Obstacle("CHECK_NOT_ALLOWED", f"{message}: only {allowed} may.", hint, (command, None))
        covered = {index for check in spec.checks for index in check.acceptance_indexes}
        if bare := [index for index in range(len(spec.acceptance)) if index not in covered]:
            message = f"{name} could never be accepted: no check covers its criteria {bare}."
            hint = "Name each criterion, counted from 0, in the acceptance_indexes of a check, or drop it."
            yield Obstacle("CRITERIA_UNCOVERED", message, hint)

    def warnings(self, specs: Collection[Deliverable], found: Inspected) -> Iterator[str]:
        """What will probably be in the way, but a person or an earlier work may yet change."""
        if self._unasked and not (self._allowed or self._access.permissions == "shell"):
            yield "No check may run until a person resumes the team with --allow, so no work can be accepted."
        claims = (
            {path for work in self._ctx.team.works.values() for path in work.spec.claims}
            if found.missing
            else ()
        )
        doubts = [
            f"There is no program '{clip(program, 100)}' here yet."
            for program in found.missing
            if not (
                "/" in program and any(within(relative(program, self._ctx.roots), path) for path in claims)
            )
        ]
        if words := sorted({w for spec in specs for c in spec.checks for w in _SHELL_WORDS & set(c.argv)}):
            doubts.append(
                f"No shell reads a check, so `{words[0]}` is only a word: give each command a check."
            )
        if doubts:
            yield f"{' '.join(doubts[:_LISTED])} To correct a work's checks, {CORRECT_CHECKS}."
