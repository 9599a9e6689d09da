"""The tools that start, inspect and instruct a team."""

import asyncio
from typing import Annotated, TypeAlias

from mcp.server.mcpserver import Context
from pydantic import Field

from ...protocol.errors import BadInput, suggest
from ...protocol.values import clip
from . import results
from .arguments import WAIT_SECONDS, Offset, Timeout, Wait
from .elicitation import Person
from .policy import McpPolicy
from .progress import ProgressReporter

Team: TypeAlias = Annotated[str, Field(description="Its runId, a unique prefix, or `last`.")]
Player: TypeAlias = Annotated[str | None, Field(description="An agent type, tier or model for the role.")]


class TeamTools:
    def __init__(self, policy: McpPolicy, progress: ProgressReporter) -> None:
        self._policy = policy
        self._progress = progress

    async def team_start(
        self,
        context: Context,
        goal: Annotated[
            str, Field(description="All that the team needs to know, and how to check its work.")
        ],
        lead: Player = None,
        member: Player = None,
        leaf: Player = None,
        wait: Wait = False,
        timeout_seconds: Timeout = WAIT_SECONDS,
    ) -> str:
        """Start a team, for a large goal whose steps are not known yet: a lead gives missions to members,
        who plan work and accept it only on checks that pass. The person is asked to approve it.
        workflow_manage waits for, pauses, resumes and stops a team too.
        """

        def begin() -> str:
            return self._policy.start_team(goal, lead=lead, member=member, leaf=leaf).id

        return await self._progress.follow(Person(context, timeout_seconds), begin, wait)

    async def team_inspect(
        self,
        team: Team = "last",
        part: Annotated[str | None, Field(description="A member's name, or work:ID, for all of it.")] = None,
        offset: Offset = 0,
    ) -> str:
        """Show a team's members and works, and what each waits for. This wakes no agent."""
        run = await asyncio.to_thread(lambda: self._policy.get(self._find(team)).snapshot())
        assert run.team
        if part is None:
            return results.page(results.account(run, self._policy) | results.team(run.team), offset)
        parts: dict[str, object] = {f"work:{work.work_id}": work for work in run.team.works}
        parts |= {member.name: member for member in run.team.members}
        if (found := parts.get(part) or parts.get(f"work:{part}")) is None:
            message = f"The team has no member or work '{clip(part, 100)}'.{suggest(part, parts)}"
            raise BadInput("NOT_FOUND", f"{message} Leave out part to list them.")
        return results.page(found, offset)

    async def team_instruct(
        self,
        text: str,
        team: Team = "last",
        to: Annotated[str, Field(description="`lead`, or a member's name.")] = "lead",
        key: Annotated[str, Field(description="A retry with the same key is delivered once.")] = "",
    ) -> str:
        """Send an instruction to a team's lead or to one of its members."""
        return results.page(
            await asyncio.to_thread(
                lambda: self._policy.get(self._find(team)).instruct(text, to, key=key or None)
            )
        )

    def _find(self, name: str) -> str:
        reader = self._policy.reader
        runs = reader.runs() if name == "last" else [reader.brief(reader.find(name))]
        if found := next((run for run in runs if run.goal is not None), None):
            return found.run_id
        raise BadInput("NOT_A_TEAM", f"'{name}' is no team. workflow_manage(action='runs') lists them.")
