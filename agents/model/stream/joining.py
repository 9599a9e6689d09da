"""Joins consecutive deltas of a server-sent event stream, because the libraries spend long on each event.

Two events are joined only if they are alike in everything but their text and fields that nothing reads.
Whatever is not understood passes through unchanged, for the libraries to read or refuse.
"""

from typing import Any

import msgspec

_Object = dict[str, Any]
_Places = list[tuple[_Object, str]]
"""Where an event has its text: an object and a key. OpenRouter gives reasoning in two places at once."""

_decode = msgspec.json.Decoder(_Object).decode

_UNREAD = ("obfuscation", "p", "sequence_number", "sla_metrics")
"""Padding, counters and timings, which differ from one event to the next."""
_ANTHROPIC = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_RESPONSES = frozenset(
    f"response.{kind}.delta"
    for kind in ("output_text", "reasoning_text", "reasoning_summary_text", "function_call_arguments")
)
_CHAT_TEXTS = ("content", "reasoning_content", "reasoning")
_CHAT_LABELS = ("role", "channel")
_CALL_FIELDS = frozenset(("index", "id", "type", "function"))
_REASONING_DETAILS = {"reasoning.text": "text", "reasoning.summary": "summary"}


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
        head, _, rest = event.partition(b"data:")
        data, _, tail = rest.partition(b"\n")
        try:
            body = _decode(data)
            places = _places_of(body)
            holder, key = places[0]
            text = holder[key]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return self._pass(event)
        if type(text) is not str or b"data" in tail or (head and not head.endswith(b"\n")):
            return self._pass(event)
        for holder, each in places:
            holder[each] = ""
        for name in _UNREAD:
            if name in body:
                body[name] = None
        usage, run = body.pop("usage", None), self._run
        if run and run.created and "created" in body:
            body["created"] = run.created  # Only the first is read.
        if run and body == run.body and key == run.places[0][1] and head == run.head and tail == run.tail:
            run.texts.append(text)
            run.usage = usage or run.usage
        elif key == "content" and text.isspace():
            # For some models, the library drops a blank delta that would begin the text.
            self._recent = ""
            return self._pass(event)
        else:
            self._end_run()
            self.begun = True
            self._run = _Run(event, head, tail, body, places, [text], body.get("created"), usage)
        if key == "content":
            # The text begins anew after reasoning, so the same holds there.
            recent, tag = self._recent + text, self._end_of_thinking
            self._recent = recent[-len(tag) :]
            if tag in recent:
                self._end_run()
        return None

    def _pass(self, event: bytes, end: bytes = b"\n\n") -> None:
        self._end_run()
        self._out += (event, end)
        if event.startswith(b"data:") or b"\ndata:" in event:
            self.begun = True
            self.done |= event.rstrip().endswith((b"data: [DONE]", b"data:[DONE]"))

    def _end_run(self) -> None:
        if self._run:
            self._out += (self._run.event(), b"\n\n")
            self._run = None


class _Run(msgspec.Struct):
    """Consecutive deltas that are alike."""

    first: bytes
    head: bytes
    tail: bytes
    """The lines before and after the data, such as the event's name."""
    body: _Object
    """The data, without what may differ."""
    places: _Places
    texts: list[str]
    created: object
    usage: object
    """The latest totals, which some servers put in every chunk."""

    def event(self) -> bytes:
        if len(self.texts) == 1:
            return self.first
        text = "".join(self.texts)
        for holder, key in self.places:
            holder[key] = text
        if self.usage is not None:
            self.body["usage"] = self.usage
        return (b"%bdata: %b\n%b" % (self.head, msgspec.json.encode(self.body), self.tail)).rstrip(b"\n")


def _places_of(body: _Object) -> _Places:
    """Nothing, or an exception, if the event is not a plain delta."""
    kind = body.get("type")
    if kind == "content_block_delta":
        return [(body["delta"], _ANTHROPIC[body["delta"]["type"]])]
    if kind in _RESPONSES:
        return [] if body.get("logprobs") else [(body, "delta")]
    (choice,) = body["choices"]
    for key, value in choice.items():
        # The library collects fields such as `logprobs` from every chunk, even if they repeat.
        if value and key != "delta" and (key != "logprobs" or any(value.values())):
            return []
    delta: _Object = choice["delta"]
    places: _Places = []
    for key, value in delta.items():
        if not value or key in _CHAT_LABELS:
            continue
        if key in _CHAT_TEXTS and type(value) is str:
            places.append((delta, key))
        elif key == "content":
            (part,) = value
            (thought,) = part["thinking"]  # Mistral's form.
            places.append((thought, "text"))
        elif key == "tool_calls":
            (call,) = value
            if call["function"].get("name") or not _CALL_FIELDS.issuperset(call):
                return []
            places.append((call["function"], "arguments"))
        elif key == "reasoning_details":
            (detail,) = value
            places.append((detail, _REASONING_DETAILS[detail["type"]]))
        else:
            return []
    return places if len(places) < 2 or _same_reasoning(places) else []


def _same_reasoning(places: _Places) -> bool:
    texts = {holder[key] for holder, key in places}
    return len(texts) == 1 and all(key not in ("content", "arguments") for _, key in places)
