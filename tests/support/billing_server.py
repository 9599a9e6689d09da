"""A `ModelServer` with a prompt cache and a bill, on Anthropic's API and both of OpenAI's.

with BillingServer(lambda request: "Done.") as server:
    ...
    assert server.bill / server.ideal < 1.2

A bill is in units of one input token, and a token is four bytes. A request reads only what was cached
when it arrived, and its own writes can be read once the script has answered it. Nothing expires.
"""

import dataclasses
import itertools
import json
from collections import Counter
from typing import NamedTuple

from callboard.protocol.settings import Settings

from . import batch_server, model_server
from .model_server import ModelServer, Reply, Tokens

CACHING_MODELS = {
    "anthropic": "anthropic:claude-sonnet-5-5",
    "responses": "openai:gpt-5.6",
    "chat": "openai-chat:gpt-5.6",
    "automatic": "openai-chat:gpt-5",
}
PATIENT = {"cache_warming_seconds": 12 * Settings().cache_warming_seconds}
"""So that no request gives up on a warmer that the machine has held up."""
READ, WRITE, OUTPUT = 0.1, 1.25, 5
_LOOK_BACK_BLOCKS = 20
_AUTOMATIC_STEP = 512
"""Before GPT-5.6, OpenAI caches every prompt for free, in steps of 128 tokens."""


class Block(NamedTuple):
    place: str
    text: str
    marked: bool


def blocks_of(body):
    """A request's input in the order that it is cached, on any of the three APIs."""

    def split(place, content):
        for part in [{"text": content}] if isinstance(content, str) else content or ():
            bare = {key: part[key] for key in part.keys() - {"cache_control", "prompt_cache_breakpoint"}}
            yield Block(place, part.get("text") or json.dumps(bare, sort_keys=True), len(bare) < len(part))

    blocks = [
        *split("tools", body.get("tools")),
        *split("system", body.get("system") or body.get("instructions")),
    ]
    for message in body.get("messages") or body["input"]:
        blocks += split(message.get("role", "item"), message["content"] if "role" in message else [message])
        blocks += split("assistant", message.get("tool_calls"))
    if "cache_control" in body or body.get("prompt_cache_options", {}).get("mode") == "implicit":
        blocks[-1] = blocks[-1]._replace(marked=True)
    return blocks


def _is_automatic(body):
    return not body["model"].startswith(("claude", "gpt-5.6"))


class BillingServer(ModelServer):
    def __init__(self, script):
        super().__init__(script)
        self._http.RequestHandlerClass = _Handler
        self.charges: list[Tokens] = []
        self._cached_at: dict[int, int] = {}
        """For each cached prefix, the tick of the clock at which it was first written."""
        self._clock = itertools.count()
        self._lines = Counter()

    @property
    def bill(self):
        return sum(
            c.input + READ * c.cache_read + WRITE * c.cache_write + OUTPUT * c.output for c in self.charges
        )

    @property
    def ideal(self):
        """The bill if every line that is sent twice after the same text were written once, and no other."""
        input = sum(size / 4 * min(n, write + READ * (n - 1)) for (_, size, write), n in self._lines.items())
        return input + OUTPUT * sum(charge.output for charge in self.charges)

    def answer(self, request):
        arrived, blocks = next(self._clock), blocks_of(request.body)
        if sum(block.marked for block in blocks) > 4 or any(block.text.isspace() for block in blocks):
            return model_server.Error(400, "At most four breakpoints, and no block of white space.")
        reply = super().answer(request)
        if not isinstance(reply, Reply):
            return reply
        with self._changed:
            used = self._use_cache(request.body, blocks, arrived)
            used = dataclasses.replace(used, output=len(reply.text) // 4 + 10 * len(reply.calls))
            self.charges.append(used)
            self._count_lines(request.body, blocks)
        if request.wire == "openai":
            used = dataclasses.replace(used, input=used.input + used.cache_write)
        return dataclasses.replace(reply, usage=used)

    def _use_cache(self, body, blocks, arrived):
        automatic, least = _is_automatic(body), 512 if body["model"].startswith("claude") else 1024
        if automatic:
            text = "".join(block.text for block in blocks)
            starts = range(0, len(text), _AUTOMATIC_STEP)
            blocks = [Block("", text[at : at + _AUTOMATIC_STEP], True) for at in starts]
        keys, sizes, marks = [hash((body["model"], body.get("prompt_cache_key")))], [0], []
        for block in blocks:
            keys.append(hash((keys[-1], block.place, block.text)))
            sizes.append(sizes[-1] + len(block.text.encode()))
            if block.marked and sizes[-1] // 4 >= least:
                marks.append(len(keys) - 1)
        reachable = {at for mark in marks for at in range(max(mark - _LOOK_BACK_BLOCKS + 1, 0), mark + 1)}
        read = max(
            (sizes[at] // 4 for at in reachable if self._cached_at.get(keys[at], arrived) < arrived),
            default=0,
        )
        written = sizes[marks[-1]] // 4 - read if marks and not automatic else 0
        for at in marks:
            self._cached_at.setdefault(keys[at], next(self._clock))
        return Tokens(sizes[-1] // 4 - read - written, 0, read, written)

    def _count_lines(self, body, blocks):
        before = hash(body["model"])
        for line in (line for block in blocks for line in block.text.splitlines()):
            if line:
                before = hash((before, line))
                self._lines[before, len(line.encode()) + 1, 1 if _is_automatic(body) else WRITE] += 1


class _Handler(model_server._Handler):
    def do_POST(self):
        if self.path != "/v1/responses":
            return super().do_POST()
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = self.server.owner.answer(request := batch_server._read(self.path, body, {}))
        if isinstance(reply, model_server.Error):
            return self._send(
                reply.status, "application/json", json.dumps(model_server._error("openai", reply)).encode()
            )
        return self._send(200, "application/json", json.dumps(batch_server._whole(request, reply)).encode())
