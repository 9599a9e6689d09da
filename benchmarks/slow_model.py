"""A loopback server that streams an OpenAI chat completion a second after each request.

It prints its URL. When its input ends, it prints when each request had arrived whole and was answered.
"""

import asyncio
import json
import re
import sys
import time
from contextlib import closing, suppress

from workloads import result_of

REPLY_SECONDS = 1.0


def response() -> bytes:
    same = {"id": "reply", "object": "chat.completion.chunk", "created": 1, "model": "slow"}
    chunks = [
        {"choices": [{"index": 0, "delta": {"role": "assistant", "content": result_of(0)}}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 50, "total_tokens": 60}},
    ]
    body = "".join(f"data: {data}\n\n" for data in [*(json.dumps(same | each) for each in chunks), "[DONE]"])
    head = f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


async def main() -> None:
    reply = response()
    spans: list[tuple[float, float]] = []

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while length := re.search(rb"(?i)content-length: *(\d+)", await reader.readuntil(b"\r\n\r\n")):
                await reader.readexactly(int(length[1]))
                arrived = time.monotonic()
                await asyncio.sleep(REPLY_SECONDS)
                spans.append((arrived, time.monotonic()))
                writer.write(reply)

    async with await asyncio.start_server(converse, "127.0.0.1", 0) as server:
        print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
        await asyncio.to_thread(sys.stdin.read)
    print(json.dumps({"spans": spans}))


if __name__ == "__main__":
    asyncio.run(main())
