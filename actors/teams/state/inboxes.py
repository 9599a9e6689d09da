"""Delivers inbox messages to a turn. The read cursor moves in the commit that stores the agent's response."""

from collections import deque

from ....protocol.teams import events as f
from ....protocol.turns import Said
from .context import Result, TeamContext
from .prompt_text import letters_text, merged

_AT_ONCE = 20


class Reading:
    """One turn's position in an inbox.

    An agent with a conversation remembers its messages, so its cursor moves as that is stored. A function
    remembers nothing, so its cursor moves when it returns, and an interrupted turn gets the messages again.
    """

    def __init__(self, ctx: TeamContext, reader: str, converses: bool) -> None:
        self._ctx = ctx
        self._reader = reader
        self._converses = converses
        inbox = ctx.team.inboxes.get(reader)
        self._handed = self._listed = inbox.cursor if inbox else 0
        """How far messages have been given to the agent: in any way, and as the inbox tool counts."""
        self._steers: deque[int] = deque()

    @property
    def _letters(self) -> list[f.MessagePosted]:
        inbox = self._ctx.team.inboxes.get(self._reader)
        return inbox.letters if inbox else []

    @property
    def unread(self) -> int:
        return len(self._letters) - self._handed

    @property
    def misses_an_instruction(self) -> bool:
        return any(letter.topic == "instruction" for letter in self._letters[self._handed :])

    def take(self) -> str:
        """Take the next messages, as text for a prompt or a mid-turn message. Empty if there are none."""
        letters = self._letters[self._handed : self._handed + _AT_ONCE]
        self._handed += len(letters)
        if letters and self._converses:
            self._steers.append(self._handed)
            self._listed = self._handed
        return letters_text(letters)

    def listing(self, limit: int) -> Result:
        """The inbox tool's result. For a function it repeats, as data, the messages in its prompt."""
        letters = self._letters[self._listed : self._listed + limit]
        self._listed += len(letters)
        self._handed = max(self._handed, self._listed)
        messages = [
            {"topic": e.topic, "from": e.by, "subject": e.subject, "text": e.text} for e in merged(letters)
        ]
        return {"messages": messages, "unread": len(self._letters) - self._listed}

    def said(self, said: Said) -> None:
        carried = [self._steers.popleft() for _ in range(min(said.entry.steers, len(self._steers)))]
        if not self._steers and said.model is None:
            self._advance(self._handed)
        elif carried:
            self._advance(carried[-1])

    def done(self) -> None:
        if not self._steers:
            self._advance(self._handed)

    def _advance(self, cursor: int) -> None:
        if (inbox := self._ctx.team.inboxes.get(self._reader)) and cursor > inbox.cursor:
            self._ctx.record(f.InboxRead(self._reader, cursor))
