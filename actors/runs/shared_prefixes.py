"""Finds the text that a run's prompts begin with in common, so that a provider can cache it once."""

import sys
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

from ...protocol.tasks import Setup

_LEAST_CHARS = 200
"""Less shared text than this does not get a breakpoint of its own."""
_RECENT_TASKS = 512
_RECENT_CHARS = 8_000_000
"""How much is remembered of tasks that have left the queue, for later tasks to be compared with."""


@dataclass(slots=True)
class _Node:
    """A node of a radix tree, which stands for the prefix `text[:end]`."""

    text: str
    end: int
    tasks: int = 0
    """How many queued and recent prompts begin with it."""
    queued: int = 0
    cached: bool = False
    """Whether a task was started with a breakpoint here."""
    children: "dict[str, _Node] | None" = None
    """By their next character."""


_Prompt = tuple[Hashable, str]
"""The key of what precedes a prompt in its requests, and its text."""


class SharedPrefixes:
    """A radix tree of the queued and the recent prompts, for each kind of system prompt."""

    def __init__(self) -> None:
        self._roots: dict[Hashable, _Node] = {}
        self._queued: dict[str, _Prompt] = {}
        self._recent = OrderedDict[str, _Prompt]()
        self._recent_chars = 0

    def add(self, task_id: str, setup: Setup, text: str) -> None:
        """A task joins the queue."""
        if setup.kind != "model":
            return
        if task_id in self._recent:
            self._forget(task_id)
        key, text = _key_of(setup), text if len(text) >= _LEAST_CHARS else ""
        self._queued[task_id] = key, text
        node = self._roots.setdefault(key, _Node("", 0))
        while True:
            node.tasks += 1
            node.queued += 1
            if node.end == len(text):
                return
            node = _descend(node, text)

    def leave(self, task_id: str) -> None:
        """A task leaves the queue, to start or because it was stopped."""
        if not (prompt := self._queued.pop(task_id, None)):
            return
        for node in self._path(prompt):
            node.queued -= 1
        self._recent[task_id] = prompt
        self._recent_chars += len(prompt[1])
        while len(self._recent) > (_RECENT_TASKS if self._recent_chars <= _RECENT_CHARS else 2):
            self._forget(next(iter(self._recent)))

    def of(self, task_id: str, others_open: bool) -> tuple[int, ...]:
        """`Turn.shared_prefixes` for the task that has just left the queue.

        A prefix counts if it is cached already, or a queued task will read it. So does one that keeps coming
        back, as in a pipeline or a loop: the second time if other tasks are open, or else the third.
        """
        if not (prompt := self._recent.get(task_id)):
            return ()
        ends: list[int] = []
        for node in self._path(prompt):
            if not (node.cached or node.queued or node.tasks + others_open > 2):
                break
            node.cached = True
            end = _break_before(prompt[1], node.end) if node.children else node.end
            if not ends or (end >= ends[-1] + _LEAST_CHARS and _splits_well(prompt[1], ends[-1], end)):
                ends.append(end)
        return tuple(ends)

    def _path(self, prompt: _Prompt) -> list[_Node]:
        key, text = prompt
        path = [node := self._roots[key]]
        while node.children and node.end < len(text):
            path.append(node := node.children[text[node.end]])
        return path

    def _forget(self, task_id: str) -> None:
        key, text = prompt = self._recent.pop(task_id)
        self._recent_chars -= len(text)
        parent = None
        for node in self._path(prompt):
            node.tasks -= 1
            if not node.tasks:
                if parent and parent.children:
                    del parent.children[text[parent.end]]
                else:
                    del self._roots[key]
                return
            parent = node


def _key_of(setup: Setup) -> Hashable:
    """All of a setup that changes the text before the prompt, or the cache that it goes to."""
    tools = setup.tools, setup.denied_tools, setup.read_only, setup.write_scopes, setup.shell_patterns
    text = setup.instructions, setup.preloaded
    return setup.model, setup.effort, text, sys.intern(repr(setup.output_schema)), tools


def _descend(node: _Node, text: str) -> _Node:
    """The next node on the path of `text`. It is added, or an edge is split for it, if need be."""
    start = node.end
    children = node.children = node.children or {}
    if not (child := children.get(text[start])):
        child = children[text[start]] = _Node(text, len(text))
    elif not text.startswith(edge := child.text[start : child.end], start):
        common = bisect_left(
            range(len(edge)), True, key=lambda at: not text.startswith(edge[: at + 1], start)
        )
        child = children[text[start]] = _Node(
            child.text, start + common, child.tasks, child.queued, children={edge[common]: child}
        )
    return child


def _break_before(text: str, end: int) -> int:
    """The end of the last line, or else word, before `end`. If none is near, `end` itself."""
    start = max(end - _LEAST_CHARS, 0)
    line = text.rfind("\n", start, end) + 1
    return line or max(text.rfind(mark, start, end) for mark in " ,，。") + 1 or end


def _splits_well(text: str, start: int, end: int) -> bool:
    """Providers refuse a block that is only white space."""
    return not (text[start:end].isspace() or text[end:].isspace())
