"""A request through the libraries and our HTTP client, against servers that frame or end a stream oddly."""

import asyncio
import contextlib
import gc
import gzip
import json
import resource
import socket

import aiohttp
import httpx2
import pytest
from pydantic_ai import _utils
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelRequest, UserPromptPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.openai import OpenAIChatModel

from callboard.agents.model import failures
from callboard.agents.model.connect import connect
from callboard.agents.model.stream import Exchange
from callboard.agents.model.stream.joining import Joiner
from callboard.protocol.settings import Settings
from callboard.sandbox.processes import open_files
from support.steady_loop import run_steadily

pytestmark = pytest.mark.filterwarnings("error::ResourceWarning", "ignore:Failed to extract usage")

OPEN = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"


def event(text, reason=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": reason}
    chunk = {"id": "c", "created": 1, "model": "m", "object": "chat.completion.chunk", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def sized(body, headers=b""):
    return OPEN + headers + b"content-length: %d\r\n\r\n" % len(body) + body


TEXT = b"".join(map(event, ["a", "b", "é", '"', "c"]))
BODY, SAID = TEXT + event("", "stop") + b"data: [DONE]\n\n", 'abé"c'


@pytest.fixture
def talk(monkeypatch):
    """Run `check(ask, server)`. Each request gets the next reply: bytes, pauses in seconds, None to close."""
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("no_proxy", "*")

    async def run(replies, check, host="127.0.0.1", idle=30):
        replies, handlers = iter(replies), []

        async def serve(reader, writer):
            handlers.append(asyncio.current_task())
            with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
                while head := await reader.readuntil(b"\r\n\r\n"):
                    await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
                    for step in next(replies):
                        if step is None:
                            return
                        writer.write(step) if isinstance(step, bytes) else await asyncio.sleep(step)

        async def ask(exchange=None):
            messages = [ModelRequest([UserPromptPart("Go.")])]
            exchange = exchange or Exchange()
            return (await client.wire.request(messages, {}, ModelRequestParameters(), exchange)).text

        with contextlib.closing(await asyncio.start_server(serve, host.strip("[]"), 0)) as server:
            monkeypatch.setenv("OPENAI_BASE_URL", f"http://{host}:{server.sockets[0].getsockname()[1]}/v1")
            client = connect("openai-chat:scripted", Settings())
            client.model.client.timeout = httpx2.Timeout(30, read=idle)
            try:
                await check(ask, server)
            finally:
                await client.close()
            # Each handler ends only when its socket is closed.
            await asyncio.wait_for(asyncio.gather(*handlers), 30)
        return len(handlers)

    yield lambda *arguments, **options: run_steadily(run(*arguments, **options))
    gc.collect(1)


async def answered(ask, _):
    assert await ask() == SAID


@pytest.mark.parametrize(
    "reply",
    [
        [sized(gzip.compress(BODY), b"content-encoding: gzip\r\n")],
        [sized(BODY.replace(b"\n", b"\r"))],
        [sized(BODY.replace(b"\n", b"\r\n"))],
        [OPEN + b"\r\n" + BODY, None],
        [b"HTTP/1.1 103 Early Hints\r\n\r\n" + sized(BODY, b"x-name: \xff\r\n")],
    ],
    ids=["gzip", "CR", "CRLF", "ended by closing", "early hints"],
)
def test_any_framing_gives_the_same_text(talk, reply):
    talk([reply], answered)


def test_the_key_does_not_follow_a_redirect(talk):
    moved = b"HTTP/1.1 307 Moved\r\nlocation: /v2/chat/completions\r\ncontent-length: 0\r\n\r\n"
    with pytest.raises(ModelAPIError, match="307") as caught:
        talk([[moved], [sized(BODY)]], answered)
    assert not failures.transient(caught.value)


def test_ipv6(talk):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("No IPv6 loopback")
    talk([[sized(BODY)]], answered, host="[::1]")


def test_comments_keep_a_stream_alive(talk):
    talk([[OPEN + b"\r\n", *[b": ping\n\n", 0.05] * 14, BODY, None]], answered, idle=0.5)


def test_a_connection_is_kept_until_the_server_closes_it(talk):
    async def check(ask, _):
        assert [await ask(), await ask()] == [SAID] * 2
        with pytest.raises(ModelAPIError) as caught:
            await ask()
        assert failures.transient(caught.value)
        assert not failures.billable(caught.value, False)
        assert await ask() == SAID

    assert talk([[sized(BODY)], [sized(BODY)], [None], [sized(BODY)]], check) == 2


@pytest.mark.parametrize(
    "reply",
    [
        [sized(BODY)[:-90], None],
        [OPEN + b"\r\n" + BODY[:-90], None],
        [sized(TEXT + b'data: {"error": {"message": "Oops", "type": "server_error"}}\n\n')],
    ],
    ids=["cut", "cut without a length", "error event"],
)
def test_a_stream_that_breaks_after_text_counts_as_paid_and_is_retried(talk, reply):
    async def check(ask, _):
        with pytest.raises(ModelAPIError) as caught:
            await ask(exchange := Exchange())
        assert exchange.content
        assert failures.transient(caught.value)

    talk([reply], check)


def test_a_refused_connection_is_the_servers_outage(talk):
    async def check(ask, server):
        address = server.sockets[0].getsockname()
        server.close()
        with socket.socket() as closed:
            closed.bind(address)  # So that no other test's server gets the port.
            with pytest.raises(ModelAPIError) as caught:
                await ask()
        assert failures.transient(caught.value)
        assert failures.scope(caught.value) == "server"

    talk([], check)


def test_running_out_of_files_is_recognized(talk):
    async def check(ask, _):
        assert await ask() == SAID
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            with pytest.raises(ModelAPIError) as caught:
                await ask()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert open_files.ran_out(caught.value)

    talk([[sized(BODY, b"connection: close\r\n")]], check)


def test_a_cancelled_request_closes_its_connection(talk):
    async def check(ask, _):
        begun = asyncio.Event()
        request = asyncio.create_task(ask(Exchange(on_begin=begun.set)))
        await begun.wait()
        request.cancel()
        with pytest.raises(asyncio.CancelledError):
            await request
        assert await ask() == SAID

    assert talk([[OPEN + b"\r\n" + event("", None) + TEXT], [sized(BODY)]], check) == 2


def test_bytes_around_the_text_do_not_hide_another_field():
    odd = event("x").replace(b'"x"', b'"x", "refusal": "no"')
    assert odd in Joiner("</think>").feed(event("a") * 3 + odd + BODY)


def test_the_libraries_still_have_the_private_names_that_we_use():
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIStreamedResponse

    openai, anthropic = AsyncOpenAI(api_key="dummy"), AsyncAnthropic(api_key="dummy")
    for owner, names in [
        (openai, "_prepare_url _idempotency_header _idempotency_key"),
        (anthropic, "_prepare_url _idempotency_header _idempotency_key"),
        (openai.chat.completions, "_post"),
        (openai.responses, "_post"),
        (anthropic.beta.messages, "_post"),
        (OpenAIChatModel, "_map_user_message _map_model_response"),
        (_utils.PeekableAsyncStream(None), "_source_lock"),
        (httpx2.AsyncClient, "_init_transport _merge_headers"),
        (aiohttp.StreamReader, "_read_nowait"),
    ]:
        assert set(names.split()) <= set(dir(owner)), owner
    assert "_response" in OpenAIStreamedResponse.__dataclass_fields__
