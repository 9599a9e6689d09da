"""A small MCP server. It speaks on stdio, or with `http` on a loopback port, which it prints."""

import os
import socket
import subprocess
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("small")
reading = server.tool(annotations=ToolAnnotations(read_only_hint=True))
hanging, released = anyio.Event(), anyio.Event()


@reading
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@reading
def pid() -> int:
    return os.getpid()


@reading
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@reading
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "unset")


@reading
def complain() -> str:
    raise ToolError("no such ticket")


@reading
def die() -> str:
    os._exit(1)


@reading
def spawn() -> int:
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-c", "import threading; threading.Event().wait(60)"]
    return subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet).pid


@reading
async def hang() -> str:
    hanging.set()
    try:
        await anyio.sleep_forever()
    finally:
        released.set()


@reading
async def until(state: str) -> str:
    await {"hanging": hanging, "released": released}[state].wait()
    return state


@server.tool()
def store(text: str) -> str:
    return f"stored {text}"


@server.tool(name="odd.name-" + "x" * 60, annotations=ToolAnnotations(read_only_hint=True))
def odd() -> str:
    return "odd"


if __name__ == "__main__":
    if sys.argv[1:] == ["http"]:
        import uvicorn

        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
    else:
        print("A banner, which is not JSON", flush=True)
        print("noise on stderr", file=sys.stderr, flush=True)
        server.run()
