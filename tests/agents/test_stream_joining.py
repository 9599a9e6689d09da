"""Joining deltas changes what a stream costs, and never the response."""

import asyncio
import dataclasses
import gzip
import json
import random
import re

import httpx2
import pytest
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.providers import infer_provider_class

from callboard.agents.model.stream import Exchange, Wire
from callboard.agents.model.stream.http_client import ModelHttpClient
from callboard.agents.model.stream.joining import Joiner
from support import sse_streams

STREAMS = 30
CLOCKS = ("timestamp", "request_timestamp", "duration")


class Replay:
    """A model whose response is given, behind our HTTP client or a plain one."""

    def __init__(self, name, client_type):
        self.plain = client_type is httpx2.AsyncClient
        client = client_type(transport=httpx2.MockTransport(self._respond))
        model = infer_model(name, lambda kind: infer_provider_class(kind)(api_key="k", http_client=client))
        self.wire = Wire(model, 60)

    async def outcome(self, chunks, *, broken=False, headers=None, on_begin=None):
        self.chunks, self.broken, self.headers = chunks, broken, headers or {}
        done = self.plain and bool(re.search(rb"(?:^|[\r\n])data: \[DONE\]\s*$", b"".join(chunks)))
        exchange = Exchange(done=done, on_begin=on_begin)
        messages = [ModelRequest.user_text_prompt("Hi")]
        try:
            response = await self.wire.request(messages, {}, ModelRequestParameters(), exchange)
        except Exception as error:
            return type(error), exchange.content
        fields = {name: value for name, value in dataclasses.asdict(response).items() if name not in CLOCKS}
        # The library makes up an id for a call that has none.
        return re.sub(r"pyd_ai_\w+", "", repr(fields))

    def _respond(self, _):
        async def body():
            for chunk in self.chunks:
                yield chunk
            if self.broken:
                raise httpx2.ReadError("Reset")

        return httpx2.Response(
            200, headers={"content-type": "text/event-stream"} | self.headers, content=body()
        )


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("openai-chat:scripted", sse_streams.chat),
        ("deepseek:deepseek-reasoner", sse_streams.chat),
        ("openrouter:qwen/qwen3", sse_streams.chat),
        ("openai:gpt-5", sse_streams.responses),
        ("anthropic:claude-sonnet-5-5", sse_streams.anthropic),
    ],
)
def test_any_stream_split_anywhere_gives_the_same_response(name, events):
    async def compare():
        plain, joining, whole = Replay(name, httpx2.AsyncClient), Replay(name, ModelHttpClient), 0
        for seed in range(STREAMS):
            rng = random.Random(f"{name} {seed}")
            body = sse_streams.framed(rng, events(rng))
            if cut := rng.random() < 0.25:
                body = body[: rng.randrange(len(body))]
            broken = cut and rng.random() < 0.5
            expected = await plain.outcome([body], broken=broken)
            chunks = sse_streams.split_anywhere(rng, body)
            assert await joining.outcome(chunks, broken=broken) == expected, (seed, body)
            whole += isinstance(expected, str)
        assert whole > STREAMS / 3

    asyncio.run(compare())


def chat(delta):
    return {"id": "c", "created": 1, "model": "m", "choices": [{"index": 0, "delta": delta}]}


@pytest.mark.parametrize(
    "delta",
    [
        lambda text: chat({"content": text}),
        lambda text: chat({"content": None, "reasoning_content": text}),
        lambda text: chat(
            {"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "text": text}]}
        ),
        lambda text: chat({"tool_calls": [{"index": 0, "function": {"arguments": text}}]}),
        lambda text: {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}},
        lambda text: {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": text}},
        lambda text: {
            "type": "content_block_delta",
            "delta": {"type": "input_json_delta", "partial_json": text},
        },
        lambda text: {"type": "response.output_text.delta", "delta": text},
        lambda text: {"type": "response.reasoning_text.delta", "delta": text},
        lambda text: {"type": "response.reasoning_summary_text.delta", "delta": text},
        lambda text: {"type": "response.function_call_arguments.delta", "delta": text},
    ],
)
def test_text_reasoning_and_arguments_become_one_event(delta):
    joiner, texts = Joiner("</think>"), ["One", " ", "two>", "é"]
    for count, text in enumerate(texts):
        body = delta(text) | {"obfuscation": text, "sequence_number": count}
        assert joiner.feed(f"{sse_streams.data(body, 'name')}\r\n\r\n".encode()) == b""
    name, _, body = joiner.finish().partition(b"\ndata:")
    assert name == b"event: name"
    assert json.loads(body) == delta("".join(texts)) | {"obfuscation": None, "sequence_number": None}


def test_a_compressed_stream_is_read_and_its_beginning_is_reported_once():
    events = [": waiting", *[sse_streams.data(chat({"content": text})) for text in "abc"], "data: [DONE]"]
    packed, begun = gzip.compress("".join(f"{event}\n\n" for event in events).encode()), []
    replay = Replay("openai-chat:scripted", ModelHttpClient)

    async def check():
        await replay.outcome([b": waiting\n\n"], on_begin=lambda: begun.append("early"))
        chunks, headers = [bytes([byte]) for byte in packed], {"content-encoding": "gzip"}
        return await replay.outcome(chunks, headers=headers, on_begin=lambda: begun.append("begun"))

    assert "'content': 'abc'" in asyncio.run(check())
    assert begun == ["begun"]
