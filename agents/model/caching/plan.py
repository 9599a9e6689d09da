"""Places a conversation's cache breakpoints: after the text that other tasks share, and at its end.

A provider reads only a prefix that ended at an earlier request's breakpoint, and bills extra for writing one.
"""

import hashlib
import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple, cast

from pydantic_ai.messages import CachePoint, InstructionPart, ModelRequest, UserContent, UserPromptPart
from pydantic_ai.settings import ModelSettings

from ....protocol.provider_keys import hide_keys
from ....protocol.turns import Turn
from ....protocol.values import well_formed
from ..instructions import SystemPrompt
from .rules import CacheRules
from .warming import Prefix

_MOST_BREAKPOINTS = 4
_BYTES_PER_TOKEN = 4
_FEWEST_BYTES_PER_TOKEN = 2.5
"""A breakpoint below the minimum costs nothing, so one is set wherever the text may be long enough."""
_FOLLOW_UPS_TO_BREAK_EVEN = 0.22
"""A write costs 0.25 of the input price extra, and saves 1.15 if the conversation goes on."""
_KINDS_REMEMBERED = 1024
_SECTIONS = len(SystemPrompt._fields)
_COMMON, _ROLE, _SCHEMA = 1, 2, 3
"""How many sections of the system prompt there are up to the end of each."""


class FollowUps:
    """Learns, for each kind of task, whether a second request follows the first."""

    def __init__(self) -> None:
        self._shares: dict[Hashable, float] = {}
        """Moving averages, in order of last use."""

    def learn(self, kind: Hashable, went_on: bool) -> None:
        share = self._shares.pop(kind, 0.5)
        self._shares[kind] = share + (went_on - share) / 8
        if len(self._shares) > _KINDS_REMEMBERED:
            del self._shares[next(iter(self._shares))]

    def likely(self, kind: Hashable) -> bool:
        return self._shares.get(kind, 0.5) > _FOLLOW_UPS_TO_BREAK_EVEN


class _Breakpoint(NamedTuple):
    pieces: int
    """How many pieces come before it: first the system prompt's sections, and then those of the prompt."""
    size: int
    digest: bytes


class CachePlan:
    def __init__(
        self, rules: CacheRules | None, turn: Turn, system: SystemPrompt, tools: bytes, *, converses: bool
    ) -> None:
        """`tools` is their encoded definitions. `converses` says whether a second request may follow."""
        self._rules, self._converses, self._system = rules, converses, system
        self._prompt = _pieces(turn.prompt, turn.shared_prefixes)
        self._points = self._choose(rules, turn, tools) if rules and not turn.repair else []
        self.prefixes = tuple(
            Prefix(point.digest, point.size // _BYTES_PER_TOKEN, rules.lifetime)
            for point in self._points
            if rules and point.size // _BYTES_PER_TOKEN >= rules.least_tokens
        )
        """What is worth waiting for, if another request is writing it."""
        self.kind = turn.run_id, self._points[-1].digest if self._points else None
        """Tasks that begin with the same text are taken to be alike."""
        self._key = self._points[0].digest.hex()[:32] if self._points else None
        if not rules or rules.style == "automatic":
            self._points = []

    def instructions(self) -> list[InstructionPart]:
        """The system prompt, in parts. Each static part gets a breakpoint."""
        ends = [point.pieces for point in self._points if point.pieces <= _SECTIONS]
        *marked, rest = (self._system.text(*span) for span in itertools.pairwise((0, *ends, _SECTIONS)))
        last = [InstructionPart(rest, dynamic=bool(marked))] if rest else []
        return [*map(InstructionPart, marked), *last]

    def opening(self) -> ModelRequest:
        """The first message: the task's prompt, with its breakpoints."""
        ends = [point.pieces - _SECTIONS for point in self._points if point.pieces > _SECTIONS]
        content: list[UserContent] = []
        for start, end in itertools.pairwise((0, *ends)):
            content += ["".join(self._prompt[start:end]), CachePoint()]
        rest = "".join(self._prompt[max(ends, default=0) :])
        return ModelRequest([UserPromptPart([*content, *filter(None, [rest])] if content else rest)])

    def settings(self, *, goes_on: bool) -> ModelSettings:
        """`goes_on` says whether the conversation is likely to be sent again, and so is worth writing."""
        whole = goes_on and self._converses
        in_system = any(point.pieces <= _SECTIONS for point in self._points)
        settings: dict[str, object]
        match self._style:
            case "anthropic":
                settings = {"anthropic_cache_instructions": in_system, "anthropic_cache": whole}
            case "openai":
                options = {"mode": "implicit" if whole else "explicit", "ttl": "30m"}
                settings = {"openai_cache_instructions": in_system, "openai_prompt_cache_options": options}
            case "automatic":
                # Requests with the same key are routed to the same cache.
                settings = {"openai_prompt_cache_key": self._key} if self._key else {}
            case _:
                settings = {"cache": True if whole else {"messages": False}}
        return cast(ModelSettings, settings)

    @property
    def _style(self) -> str | None:
        return self._rules.style if self._rules else None

    def _choose(self, rules: CacheRules, turn: Turn, tools: bytes) -> list[_Breakpoint]:
        """The breakpoints before the conversation's end. If there are too many, those that add least go."""
        system = self._system
        second = _SCHEMA if turn.shared_prefixes else _ROLE
        wanted = {_COMMON, *range(_SECTIONS + 1, _SECTIONS + len(self._prompt))}
        if system.text(_COMMON, second) and rules.style != "other":
            wanted.add(second)
        points = [
            point
            for point in self._ends(turn, tools)
            if point.pieces in wanted and point.size / _FEWEST_BYTES_PER_TOKEN >= rules.least_tokens
        ]
        while len(points) > _MOST_BREAKPOINTS - self._converses:
            sizes = [0, *(point.size for point in points)]
            del points[min(range(len(points) - 1), key=lambda at: sizes[at + 1] - sizes[at])]
        return points

    def _ends(self, turn: Turn, tools: bytes) -> Iterator[_Breakpoint]:
        """The end of each piece but the last, which is the task's own."""
        digest, size = hashlib.sha256(f"{turn.setup.model}\0".encode() + tools), len(tools)
        for pieces, text in enumerate((*self._system, *self._prompt[:-1]), 1):
            if pieces == _SECTIONS + 1:
                # A change of effort loses the cached messages, but not the system prompt.
                digest.update(f"\0{turn.setup.effort}\0".encode())
            digest.update(encoded := text.encode())
            size += len(encoded)
            yield _Breakpoint(pieces, size, digest.digest())


def _pieces(prompt: str, cuts: tuple[int, ...]) -> list[str]:
    """Cut the prompt, unless that would divide a provider key, whose halves would not be redacted."""
    whole, spans = well_formed(prompt), itertools.pairwise((0, *filter(None, cuts), None))
    pieces = [well_formed(prompt[start:end]) for start, end in spans]
    return pieces if "".join(map(hide_keys, pieces)) == hide_keys(whole) else [whole]
