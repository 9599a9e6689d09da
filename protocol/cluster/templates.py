"""Sends what many assignments share to a worker only once: their set-up, access and lent tools."""

import msgspec
from msgspec.structs import replace

from ..messages import Assignment
from ..tasks import Setup
from ..turns import Access
from .messages import RunChild, Template

SLOTS = 128


class SentTemplates:
    """The host's copy of what one worker keeps. Calls arrive in order, so the two never differ."""

    def __init__(self) -> None:
        self._slots: dict[bytes, int] = {}
        """By encoded template, least recently used first."""

    def pack(self, child: int, assignment: Assignment) -> RunChild:
        turn = assignment.turn
        template = Template(turn.setup, replace(turn.access, outputs=None), turn.lent)
        own = replace(
            turn, setup=Setup("model"), access=Access("", "read", outputs=turn.access.outputs), lent=()
        )
        key = msgspec.json.encode(template)
        known = key in self._slots
        if known or len(self._slots) == SLOTS:
            slot = self._slots.pop(key if known else next(iter(self._slots)))
        else:
            slot = len(self._slots)
        self._slots[key] = slot
        return RunChild(child, replace(assignment, turn=own), slot, None if known else template)

    def forget(self) -> None:
        """Send each template again, since a call may not have reached its handler."""
        self._slots.clear()


class KeptTemplates:
    def __init__(self) -> None:
        self._templates: dict[int, Template] = {}

    def unpack(self, run: RunChild) -> Assignment:
        if run.template:
            self._templates[run.slot] = run.template
        template, turn = self._templates[run.slot], run.assignment.turn
        access = replace(template.access, outputs=turn.access.outputs)
        turn = replace(turn, setup=template.setup, access=access, lent=template.lent)
        return replace(run.assignment, turn=turn)
