"""A loopback model that has each agent read files and then answer, in any of the three wire formats.

It takes the turns, the chunks of a reply, the seconds between chunks and optionally another address. It
prints its URL, and ends when its input does. A whole reply takes as long as its stream would.
"""

import asyncio
import functools
import json
import re
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

WORD = "a token "
_RESULT = re.compile(rb'"role": ?"tool"|"type": ?"(?:tool_result|function_call_output)"')

Event = dict[str, Any]


class Reply(NamedTuple):
    turn: int
    chunks: int
    arguments: str | None
    """Those of its call to `read`. The last reply has none."""


def chat_whole(reply: Reply) -> Event:
    message: Event = {"role": "assistant", "content": WORD * reply.chunks}
    if reply.arguments:
        function = {"name": "read", "arguments": reply.arguments}
        message["tool_calls"] = [{"id": f"call_{reply.turn}", "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.arguments else "stop"}
    usage = {"prompt_tokens": 900, "completion_tokens": 100, "total_tokens": 1000}
    about = {"id": f"reply_{reply.turn}", "object": "chat.completion", "created": 1, "model": "scripted"}
    return about | {"choices": [choice], "usage": usage}


def chat_events(reply: Reply) -> Iterator[Event]:
    whole = chat_whole(reply)
    [choice], usage = whole.pop("choices"), whole.pop("usage")
    whole["object"] = "chat.completion.chunk"
    calls = [{"tool_calls": [{"index": 0} | call]} for call in choice["message"].get("tool_calls", ())]
    for delta in [{"role": "assistant", "content": ""}, *[{"content": WORD}] * reply.chunks, *calls]:
        yield whole | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield whole | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield whole | {"choices": [], "usage": usage}


def anthropic_events(reply: Reply) -> Iterator[Event]:
    about = {"id": f"msg_{reply.turn}", "type": "message", "role": "assistant", "model": "claude-sonnet-5-5"}
    usage = {"input_tokens": 900, "output_tokens": 1}
    yield {"type": "message_start", "message": about | {"content": [], "usage": usage}}
    blocks = [({"type": "text", "text": ""}, [{"type": "text_delta", "text": WORD}] * reply.chunks)]
    if reply.arguments:
        call: Event = {"type": "tool_use", "id": f"toolu_{reply.turn}", "name": "read", "input": {}}
        blocks.append((call, [{"type": "input_json_delta", "partial_json": reply.arguments}]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if reply.arguments else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 100}}
    yield {"type": "message_stop"}


def responses_events(reply: Reply) -> Iterator[Event]:
    about = {"id": f"resp_{reply.turn}", "object": "response", "created_at": 1, "model": "gpt-5.6"}
    yield {"type": "response.created", "response": about | {"status": "in_progress", "output": []}}
    text: Event = {"type": "output_text", "text": WORD * reply.chunks, "annotations": []}
    message = {"type": "message", "id": f"msg_{reply.turn}", "role": "assistant", "content": [text]}
    place = {"item_id": message["id"], "output_index": 0, "content_index": 0}
    yield {"type": "response.output_item.added", "output_index": 0, "item": message | {"content": []}}
    yield from [{"type": "response.output_text.delta", "delta": WORD} | place] * reply.chunks
    yield {"type": "response.output_item.done", "output_index": 0, "item": message}
    output: list[Event] = [message]
    if reply.arguments:
        call = {"type": "function_call", "id": f"fc_{reply.turn}", "call_id": f"call_{reply.turn}"}
        output.append(call | {"name": "read", "arguments": reply.arguments})
        yield {"type": "response.output_item.added", "output_index": 1, "item": output[1]}
        yield {"type": "response.output_item.done", "output_index": 1, "item": output[1]}
    ending = {"output": output, "usage": {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}}
    yield {"type": "response.completed", "response": about | ending | {"status": "completed"}}


@functools.cache
def pieces_of(reply: Reply, endpoint: bytes, streamed: bool) -> list[bytes]:
    """The HTTP response, as the pieces that are sent a gap apart."""
    if not streamed:
        kind, texts = "application/json", [json.dumps(chat_whole(reply))]
    elif endpoint == b"completions":
        lines = [*map(json.dumps, chat_events(reply)), "[DONE]"]
        kind, texts = "text/event-stream", [f"data: {line}\n\n" for line in lines]
    else:
        events = anthropic_events(reply) if endpoint == b"messages" else responses_events(reply)
        kind = "text/event-stream"
        texts = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]
    pieces = [f"{len(text):x}\r\n{text}\r\n" for text in texts]
    pieces[0] = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n\r\n{pieces[0]}"
    pieces[-1] += "0\r\n\r\n"
    return [piece.encode() for piece in pieces]


async def main(turns: int, chunks: int, gap: float, address: str = "127.0.0.1") -> None:
    async def answer(head: bytes, body: bytes, writer: asyncio.StreamWriter) -> None:
        turn = len(_RESULT.findall(body))
        arguments = json.dumps({"path": f"notes-{turn}.txt"}) if turn < turns - 1 else None
        endpoint = head.split()[1].partition(b"?")[0].rpartition(b"/")[2]
        streamed = bool(re.search(rb'"stream": ?true', body))
        # A failed read would make a sample cheaper, so it gets a wrong answer.
        has_read = not turn or f"Note {turn - 1:03},".encode() in body
        pieces = pieces_of(Reply(turn, chunks if has_read else 1, arguments), endpoint, streamed)
        clock = asyncio.get_running_loop().time
        began = clock()
        for sent, piece in enumerate(pieces if gap else [b"".join(pieces)], 1):
            await asyncio.sleep(began + gap * chunks * sent / len(pieces) - clock())
            writer.write(piece)

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = re.findall(rb"(?i)content-length: *(\d+)", head)[0]
                await answer(head, await reader.readexactly(int(length)), writer)

    async with await asyncio.start_server(converse, address, 0, backlog=4096) as server:
        print(f"http://{address}:{server.sockets[0].getsockname()[1]}", flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), *sys.argv[4:]))
