"""Joins consecutive deltas of a server-sent event stream, because the libraries spend long on each event.

Two events are joined only if they are alike in everything but their text and fields that nothing reads.
Whatever is not understood passes through unchanged, for the libraries to read or refuse.
"""

import functools
import operator
from typing import Any, cast

import msgspec

_Object = dict[str, Any]
_Path = tuple[tuple[str | int, ...], str]
"""Where an event has its text: the way to an object, and a key in it."""

_decode = msgspec.json.Decoder(_Object).decode
_decode_text = msgspec.json.Decoder(str).decode

_UNREAD = frozenset(("obfuscation", "p", "sequence_number", "sla_metrics"))
"""Padding, counters and timings, which differ from one event to the next."""
_ANTHROPIC = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_RESPONSES = frozenset(
    f"response.{kind}.delta"
    for kind in ("output_text", "reasoning_text", "reasoning_summary_text", "function_call_arguments")
)
_CHAT_DELTA = ("choices", 0, "delta")
_CHAT_TEXTS = ("content", "reasoning_content", "reasoning")
_CHAT_LABELS = ("role", "channel")
_CALL_FIELDS = frozenset(("index", "id", "type", "function"))
_REASONING_DETAILS = {"reasoning.text": "text", "reasoning.summary": "summary"}
_NOT_A_DELTA = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Joiner:
    """Takes a stream in any pieces, and gives back an equivalent one with fewer events."""

    def __init__(self, end_of_thinking: str) -> None:
        self.begun = False
        """Whether an event with data has arrived."""
        self.done = False
        """Whether OpenAI's `[DONE]` marker has arrived."""
        self._end_of_thinking = end_of_thinking
        self._recent = ""
        """The end of the content so far, since a tag may be split over deltas."""
        self._partial = bytearray()
        self._after_cr = False
        self._out: list[bytes] = []
        self._run: _Run | None = None

    def feed(self, data: bytes) -> bytes:
        """Return what is ready. Deltas are held back until something else follows them."""
        partial = self._partial
        searched = max(len(partial) - 1, 0)
        partial += self._with_line_feeds(data) if self._after_cr or b"\r" in data else data
        if partial.find(b"\n\n", searched) < 0:
            return b""
        *events, rest = bytes(partial).split(b"\n\n")
        partial[:] = rest
        for event in events:
            self._take(event)
        return self._ready()

    def finish(self) -> bytes:
        """Return all that was held back."""
        self._end_run()
        self._pass(bytes(self._partial), b"")
        return self._ready()

    def _ready(self) -> bytes:
        ready = b"".join(self._out)
        self._out.clear()
        return ready

    def _with_line_feeds(self, data: bytes) -> bytes:
        rest = data.removeprefix(b"\n") if self._after_cr else data
        self._after_cr = data.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _take(self, event: bytes) -> None:
        run = self._run
        if not (run and run.add(event)):
            self._end_run()
            run = _Run.starting_with(event)
            # For some models, the library drops a blank delta that would begin the text.
            if run is None or (run.is_content and run.texts[0].isspace()):
                return self._pass(event)
            self._run, self.begun = run, True
        if run.is_content:
            # The text begins anew after reasoning, so the same holds there.
            recent, tag = self._recent + run.texts[-1], self._end_of_thinking
            self._recent = recent[-len(tag) :]
            if tag in recent:
                self._end_run()
        return None

    def _pass(self, event: bytes, end: bytes = b"\n\n") -> None:
        self._out += (event, end)
        if event.startswith(b"data:") or b"\ndata:" in event:
            self.begun = True
            self.done |= event.rstrip().endswith((b"data: [DONE]", b"data:[DONE]"))

    def _end_run(self) -> None:
        if self._run:
            self._out += (self._run.event(), b"\n\n")
            self._run = None


class _Run:
    """Consecutive deltas that are alike."""

    def __init__(self, first: bytes, head: bytes, body: _Object, tail: bytes) -> None:
        self._first = first
        self._head = head
        self._tail = tail
        """The lines after the data, such as the event's name."""
        self._paths = _paths_of(body)
        self._unread = _UNREAD.intersection(body)
        self._created = body.get("created")
        self._usage = body.pop("usage", None)
        self._body = body
        self.texts = [self._take_text(body)]
        self.is_content = self._paths[0][1] == "content"
        self._frame: tuple[bytes, bytes] | None = None
        """The bytes before and after the text. If an event repeats them, only its text is decoded."""

    @staticmethod
    def starting_with(event: bytes) -> "_Run | None":
        head, field, rest = event.partition(b"data:")
        data, newline, tail = rest.partition(b"\n")
        if b"data" in tail or (head and not head.endswith(b"\n")):
            return None
        try:
            return _Run(event, head + field, _decode(data), newline + tail)
        except _NOT_A_DELTA:
            return None

    def add(self, event: bytes) -> bool:
        """Add the event if it is like the others. This runs for nearly every token."""
        if self._frame:
            before, after = self._frame
            if event.startswith(before) and event.endswith(after):
                try:
                    self.texts.append(_decode_text(event[len(before) : len(event) - len(after)]))
                    return True
                except ValueError:
                    pass
        data, newline, tail = event[len(self._head) :].partition(b"\n")
        if not event.startswith(self._head) or newline + tail != self._tail:
            return False
        try:
            body = _decode(data)
            text = self._take_text(body)
        except _NOT_A_DELTA:
            return False
        usage = body.pop("usage", None)
        if self._created:
            body["created"] = self._created  # Only the first is read.
        if body != self._body:
            return False
        self.texts.append(text)
        if usage is not None:
            self._usage = usage  # Some servers put the totals so far in every chunk.
        elif len(self.texts) == 2 and len(self._paths) == 1 and not self._unread:
            self._frame = self._frame_of(event, text)
        return True

    def _frame_of(self, event: bytes, text: str) -> tuple[bytes, bytes] | None:
        """Find the text by its key, if that occurs once and no escape could hide another."""
        key = b'"%s":' % self._paths[0][1].encode()
        before, found, after = event.rpartition(msgspec.json.encode(text))
        plain = found and before.rstrip(b" ").endswith(key) and b"\\" not in before + after
        return (before, after) if plain and event.count(key[:-1]) == 1 else None

    def _take_text(self, body: _Object) -> str:
        """Return the text, and blank it and all else that may differ."""
        for name in self._unread:
            body[name] = None
        text = None
        for steps, key in self._paths:
            holder: Any = body
            for step in steps:
                holder = holder[step]
            found, holder[key] = holder[key], ""
            if type(found) is not str or text not in (None, found):
                raise TypeError
            text = found
        if text is None:
            raise LookupError
        return text

    def event(self) -> bytes:
        if len(self.texts) == 1:
            return self._first
        body, text = self._body, "".join(self.texts)
        for steps, key in self._paths:
            functools.reduce(operator.getitem, steps, cast(Any, body))[key] = text
        if self._usage is not None:
            body["usage"] = self._usage
        return self._head + msgspec.json.encode(body) + self._tail


def _paths_of(body: _Object) -> list[_Path]:
    """Where a plain delta has its text. Any other event gives nothing, or an exception."""
    kind = body.get("type")
    if kind == "content_block_delta":
        return [(("delta",), _ANTHROPIC[body["delta"]["type"]])]
    if kind in _RESPONSES:
        return [] if body.get("logprobs") else [((), "delta")]
    (choice,) = body["choices"]
    for key, value in choice.items():
        # The library collects fields such as `logprobs` from every chunk, even if they repeat.
        if value and key != "delta" and (key != "logprobs" or any(value.values())):
            return []
    delta: _Object = choice["delta"]
    paths = [_chat_path(key, value) for key, value in delta.items() if value and key not in _CHAT_LABELS]
    # OpenRouter gives the same reasoning in two fields. Joining any other pair would change their order.
    mixed = len(paths) > 1 and (delta.get("content") or delta.get("tool_calls"))
    return [] if mixed else paths


def _chat_path(field: str, value: Any) -> _Path:
    if field in _CHAT_TEXTS and isinstance(value, str):
        return _CHAT_DELTA, field
    (item,) = value
    steps = (*_CHAT_DELTA, field, 0)
    if field == "reasoning_details":
        return steps, _REASONING_DETAILS[item["type"]]
    if field == "content" and len(item["thinking"]) == 1:  # Mistral's form of reasoning.
        return (*steps, "thinking", 0), "text"
    if field == "tool_calls" and _CALL_FIELDS.issuperset(item) and not item["function"].get("name"):
        return (*steps, "function"), "arguments"
    raise LookupError
