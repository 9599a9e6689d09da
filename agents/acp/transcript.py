"""Turns an outside agent's updates into entries, and reads back what a later turn needs from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from ...protocol.base import Json, Permission
from ...protocol.tasks import Price, Setup
from ...protocol.turns import Entry, Said
from ...protocol.values import as_text, clip
from ..channel import Channel
from .calls import ToolCall, string, table, tables, text_of
from .permissions import AcpPermissions

MAX_PART_CHARS = 60_000
"""The limit on a stored thought or tool call. The agent keeps its own copy; ours is for people to read."""
_RECAP_CHARS = 40_000
_RECAP_PART_CHARS = {"user-prompt": 8000, "text": 4000, "tool-call": 1000, "tool-return": 1000}


@dataclass
class AcpHistory:
    session: str | None = None
    answer: str | None = None
    """Set if the conversation ends with a final answer."""
    ever_answered: bool = False
    steers: list[str] = field(default_factory=list[str])
    unanswered: list[str] = field(default_factory=list[str])
    """The steering messages since the last answer."""
    costs: dict[str, Price] = field(default_factory=dict[str, Price])
    """By session, the last total that the agent reported."""


def _cost(fields: dict[str, Json]) -> Price | None:
    cost = table(fields.get("cost"))
    amount, currency = cost.get("amount"), string(cost.get("currency"))
    if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount < 1e15:
        return None
    return Price(amount, clip(currency, 20)) if currency else None


def read_past(history: Sequence[Entry]) -> AcpHistory:
    past = AcpHistory()
    for entry in history:
        message = table(msgspec.json.decode(entry.message))
        if cost := _cost(message):
            past.costs[string(message.get("session_id"))] = cost
            continue
        texts = [string(part.get("content")) for part in tables(message.get("parts"))]
        past.session = string(message.get("session_id")) or past.session
        past.answer = texts[-1] if message.get("final") else None
        if message.get("final"):
            past.ever_answered, past.unanswered = True, []
        elif entry.steers:
            past.steers += texts
            past.unanswered += texts
    return past


def recap(history: Sequence[Entry]) -> str:
    """The end of the conversation as text, to prime a new session when the old one cannot be restored."""
    lines: list[str] = []
    room = _RECAP_CHARS
    for entry in reversed(history):
        for part in reversed(tables(table(msgspec.json.decode(entry.message)).get("parts"))):
            kind, said = string(part.get("part_kind")), as_text(part.get("content", part.get("args", "")))
            if said and kind in _RECAP_PART_CHARS:
                label = f"{kind} {string(part.get('tool_name'))}".strip()
                lines.append(f"[{label}] {clip(said, _RECAP_PART_CHARS[kind])}")
                room -= len(lines[-1])
        if room <= 0:
            break
    return "\n".join(reversed(lines))


class Transcript:
    def __init__(self, channel: Channel, gate: AcpPermissions, setup: Setup, past: AcpHistory) -> None:
        self._setup = setup
        self._costs = dict(past.costs)
        self.session = ""
        self._channel = channel
        self._gate = gate
        self._calls: dict[str, ToolCall] = {}
        self._thoughts: list[str] = []
        self._messages: list[list[str]] = []
        """The chunks of each message since the last tool call."""
        self._message_id = ""
        self._before_calls = ""
        """The text before the last tool calls: the answer if nothing follows, unless a call fails."""
        self.last_rejected: Permission | None = None

    @property
    def text(self) -> str:
        """What the agent has said since its last tool call."""
        return "\n\n".join(self._texts())

    @property
    def answer(self) -> str:
        """The agent's last words. With an output schema, only its last message counts."""
        if not (texts := self._texts()):
            return self._before_calls
        return self.text if self._setup.output_schema is None else texts[-1]

    def _texts(self) -> list[str]:
        return [text for text in map("".join, self._messages) if text.strip()]

    def reject(self, needs: Permission) -> None:
        self.last_rejected, self._before_calls = needs, ""

    def prompted(self, steers: Sequence[str]) -> None:
        """Record a prompt. Even an empty one gets an entry, since that stores the session id."""
        self._calls.clear()
        self.last_rejected, self._before_calls = None, ""
        self._say([{"part_kind": "user-prompt", "content": steer} for steer in steers], steers=len(steers))

    def take(self, update: dict[str, Json]) -> None:
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                self._add_chunk(string(update.get("messageId")), update.get("content"))
            case "agent_thought_chunk":
                self._thoughts.append(text_of(update.get("content")))
            case "tool_call" | "tool_call_update":
                self._progress(self.call(update))
            case "usage_update" if total := _cost(update):
                self._charge(total)
            case _:
                pass

    def _add_chunk(self, message_id: str, block: Json) -> None:
        if not self._messages or (message_id and message_id != self._message_id):
            self._messages.append([])
        self._message_id = message_id or self._message_id
        if table(block).get("type") in ("resource", "resource_link"):
            # An embedded resource is a message of its own, so that it is not joined to the text around it.
            self._messages += [[text_of(block)], []]
        else:
            self._messages[-1].append(text_of(block))

    def _charge(self, total: Price) -> None:
        """Record the increase in cost. The agent reports a running total for its session."""
        last = self._costs.get(self.session)
        # A total that has fallen was counted anew, as by a restarted agent.
        goes_on = last and last.currency == total.currency and last.amount <= total.amount
        more = total.amount - (last.amount if last and goes_on else 0)
        if total != last:
            self._costs[self.session] = total
            message = {"parts": (), "session_id": self.session, "cost": total}
            entry = Entry(msgspec.Raw(msgspec.json.encode(message)), 0)
            self._channel.say(Said(entry, f"acp:{self._setup.agent}", price=Price(more, total.currency)))

    def call(self, fields: dict[str, Json]) -> ToolCall:
        """The call with this id, brought up to date."""
        key = string(fields.get("toolCallId"))
        known = self._calls.get(key)
        # Some models number their calls from 0 in every response.
        if known is None or (known.ended and fields.get("sessionUpdate") != "tool_call_update"):
            self.flush()
            known = self._calls[key] = ToolCall()
        if not known.ended:
            known.update(fields)
        return known

    def show(self, call: ToolCall) -> None:
        if not call.shown:
            call.shown = True
            args: Json = call.arguments or {"title": call.title}
            if len(text := as_text(args)) > MAX_PART_CHARS:
                args = clip(text, MAX_PART_CHARS)
            self._say([{"part_kind": "tool-call", "tool_name": call.name, "args": args}], tools=(call.name,))

    def flush(self, *, final: bool = False) -> None:
        answer = self._before_calls = self.answer
        said = {"thinking": clip("".join(self._thoughts), MAX_PART_CHARS), "text": self.text}
        self._thoughts, self._messages = [], []
        parts = [{"part_kind": kind, "content": text} for kind, text in said.items() if text.strip()]
        # A final entry ends with the answer, even an empty one.
        if final and not (answer and answer == said["text"]):
            parts.append({"part_kind": "text", "content": answer})
        if parts:
            self._say(parts, text=said["text"] or None, final=final)

    def _progress(self, call: ToolCall) -> None:
        if call.ended:
            return
        status = call.fields.get("status")
        call.ended = status in ("completed", "failed")
        if not call.rejected:
            self._gate.may_run(call)
        # The arguments often follow the announcement.
        if call.arguments or call.ended or status == "in_progress":
            self.show(call)
        if call.ended:
            output = clip(call.output or str(status), MAX_PART_CHARS)
            self._say([{"part_kind": "tool-return", "tool_name": call.name, "content": output}])
            if status == "completed" and not call.rejected:
                self._gate.ran(call)
            else:
                self._before_calls = ""
            call.forget_output()

    def _say(
        self,
        parts: Sequence[Json],
        *,
        steers: int = 0,
        text: str | None = None,
        tools: tuple[str, ...] = (),
        final: bool = False,
    ) -> None:
        message = {"parts": parts, "session_id": self.session} | ({"final": True} if final else {})
        entry = Entry(msgspec.Raw(msgspec.json.encode(message)), steers)
        self._channel.say(Said(entry, text=text, tools=tools))
