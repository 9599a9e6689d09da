"""The controls that only a team's handle has. They act as the user."""

from collections.abc import Callable
from typing import Any, Literal

from ...protocol.control import OrderTeam, Request
from ...protocol.errors import BadInput
from ...protocol.messages import Order
from ...protocol.values import plain_json
from .async_forms import async_form


class TeamControls:
    """Mixin for `RunHandle`. Each method returns the team tool's result, or raises `BadInput`.

    If the team is paused or has lost its host, the order is recorded and takes effect at `resume`.
    A message that is sent again with the same `key` is delivered once.
    """

    id: str
    _call: Callable[[Request], Any]

    def instruct(self, text: str, to: str = "lead", *, key: str | None = None) -> dict[str, Any]:
        return self._order("team_message", key, target=to, text=text)

    ainstruct = async_form(instruct)

    def interrupt(
        self,
        scope: Literal["turn", "attempt", "work", "members", "team"],
        work_id: str | None = None,
        *,
        member: str | None = None,
    ) -> dict[str, Any]:
        return self._order("team_interrupt", scope=scope, work_id=work_id, member=member)

    ainterrupt = async_form(interrupt)

    def continue_work(self, work_id: str, message: str, *, key: str | None = None) -> dict[str, Any]:
        """Send a message to a work's leaf, which continues if it was waiting or its work was rejected."""
        return self._order("team_work_continue", key, work_id=work_id, message=message)

    acontinue_work = async_form(continue_work)

    def cancel_mission(self, mission_id: str, reason: str = "A person cancelled it.") -> dict[str, Any]:
        return self._order("team_mission_cancel", mission_id=mission_id, reason=reason)

    acancel_mission = async_form(cancel_mission)

    def stop_member(self, name: str, reason: str | None = None) -> dict[str, Any]:
        return self._order("team_member_stop", name=name, reason=reason)

    astop_member = async_form(stop_member)

    def pause_member(self, name: str) -> dict[str, Any]:
        return self._order("team_member_pause", name=name)

    apause_member = async_form(pause_member)

    def resume_member(self, name: str) -> dict[str, Any]:
        """Resume a member that is paused, stopped or failed."""
        return self._order("team_member_resume", name=name)

    aresume_member = async_form(resume_member)

    def _order(self, tool: str, key: str | None = None, **arguments: object) -> dict[str, Any]:
        result = self._call(OrderTeam(self.id, Order(tool, plain_json(arguments, "The order"), key)))
        if not result["ok"]:
            raise BadInput(result["code"], result["message"])
        return result
