"""MCP elicitation: asking the client's user a question, in both generations of the protocol.

Up to 2025-11-25 the server asks in the middle of a call. From 2026-07-28 the call ends with the question, and
the client repeats it with the answer; each repeat is a round. The SDK's `Resolve` parameter hides that
difference, but asks only before the tool runs, whereas a run's questions come while the tool waits.
"""

import asyncio
import hashlib
import time
from typing import Any, Literal

import msgspec
from mcp.server.mcpserver import Context
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitRequest, ElicitRequestFormParams, ElicitResult, InputRequiredResult
from mcp_types.version import is_version_at_least

from ...protocol.errors import BadInput

# Clients give up on a call after a few rounds: the SDK's does after 10.
_MOST_ROUNDS = 6
_KEY = "person"


class InputWanted(Exception):
    """Ends this round of the call with `result`."""

    def __init__(self, result: InputRequiredResult) -> None:
        self.result = result


class _Carried(msgspec.Struct):
    """State carried between rounds. The SDK seals it, and ties it to the call's arguments."""

    run_id: str | None = None
    asked: str | None = None
    rounds: int = 0


class Person:
    """Asks the client's user, during one round of a tool call that must return within `seconds`."""

    def __init__(self, context: Context, seconds: float) -> None:
        self.context = context
        self.deadline = time.monotonic() + seconds
        state = context.request_state
        self._carried = msgspec.json.decode(state, type=_Carried) if state else _Carried()

    @property
    def run_id(self) -> str | None:
        """The run that this call has started or follows, so that a later round starts no other."""
        return self._carried.run_id

    @run_id.setter
    def run_id(self, run_id: str) -> None:
        self._carried.run_id = run_id

    async def approves(self, message: str) -> bool | None:
        """Ask for approval. None if the user cannot be asked, cancels, or does not answer in time."""
        answer = await self._ask(message, "approve", {"type": "boolean", "title": "Approve"})
        return answer if isinstance(answer, bool) else None

    async def answers(self, message: str) -> str | None:
        answer = await self._ask(message, "answer", {"type": "string", "title": "Answer"})
        return answer if isinstance(answer, str) else None

    async def confirm(self, message: str, command: str) -> None:
        """Raise unless the user agrees. `command` is the equivalent CLI command, shown as a fallback."""
        verdict = await self.approves(message)
        if verdict is None:
            raise BadInput(
                "NEEDS_PERSON",
                "Nothing was changed: this needs the person's consent, which did not come through this"
                f" client. Ask them to run `{command}` themselves.",
            )
        if not verdict:
            raise BadInput("DECLINED", "The person declined, and nothing was changed.")

    async def _ask(self, message: str, field: Literal["approve", "answer"], shape: dict[str, str]) -> object:
        capabilities = self.context.client_capabilities
        able = capabilities and capabilities.elicitation
        if able is None or (able.form is None and able.url is not None):
            return None
        schema = {"type": "object", "properties": {field: shape}, "required": [field]}
        reply = await self._elicit(_plain(message), schema)
        if reply is None or reply.action == "cancel":
            return None
        return False if reply.action == "decline" else (reply.content or {}).get(field)

    async def _elicit(self, message: str, schema: dict[str, Any]) -> ElicitResult | None:
        context, carried = self.context, self._carried
        if not is_version_at_least(context.protocol_version or "", "2026-07-28"):
            if (left := self.deadline - time.monotonic()) <= 0:
                return None
            try:
                async with asyncio.timeout(left):
                    return await context.session.elicit_form(message, schema, context.request_id)
            except (MCPError, TimeoutError):
                return None
        # An answer is valid only for the exact message that was shown.
        digest = hashlib.sha256(message.encode()).hexdigest()
        if carried.asked == digest:
            reply = (context.input_responses or {}).get(_KEY)
            return reply if isinstance(reply, ElicitResult) else None
        if carried.rounds >= _MOST_ROUNDS:
            return None
        state = msgspec.json.encode(_Carried(carried.run_id, digest, carried.rounds + 1)).decode()
        request = ElicitRequest(params=ElicitRequestFormParams(message=message, requested_schema=schema))
        raise InputWanted(InputRequiredResult(input_requests={_KEY: request}, request_state=state))


def _plain(text: str) -> str:
    """Escape characters that could hide or reorder the text that the user reads."""
    kept = text.replace("\r\n", "\n")
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in kept)
