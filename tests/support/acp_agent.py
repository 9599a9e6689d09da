"""A small agent on the ACP SDK, which obeys the `DO verb argument` lines of its prompts.

python acp_agent.py FOLDER [resume|load|none] [SCRIPT.py]

It keeps its sessions in FOLDER, and answers with JSON: what each step gave, and all the session's prompts.

`DO call TOOL JSON` calls a tool of the session's MCP server, and `DO tools` lists them. With SCRIPT.py, that
file's `async def play(prompt, call)` is run for each prompt instead of the `DO` lines, and
`await call(TOOL, **arguments)` gives the tool's result.
"""

import asyncio
import json
import os
import re
import runpy
import subprocess
import sys
import uuid
from contextlib import AsyncExitStack
from pathlib import Path

import acp
from acp import schema

OPTIONS = [
    schema.PermissionOption(option_id=kind, name=kind, kind=kind)
    for kind in ("allow_always", "reject_always", "allow_once", "reject_once")
]


class Agent:
    def __init__(self, folder, offers=None, script=None):
        self.play = script and runpy.run_path(script)["play"]
        self.folder = Path(folder)
        self.offers = offers
        self.cancelled = asyncio.Event()

    def on_connect(self, conn):
        self.client = conn

    async def initialize(self, protocol_version, **_):
        resume = schema.SessionResumeCapabilities() if self.offers == "resume" else None
        offers = schema.AgentCapabilities(
            load_session=self.offers == "load", session_capabilities=schema.SessionCapabilities(resume=resume)
        )
        return schema.InitializeResponse(protocol_version=protocol_version, agent_capabilities=offers)

    async def new_session(self, cwd, mcp_servers=(), **_):
        self.servers = mcp_servers
        self.session, self.prompts = uuid.uuid4().hex, []
        return schema.NewSessionResponse(session_id=self.session)

    async def resume_session(self, session_id, cwd, mcp_servers=(), **_):
        self.servers = mcp_servers
        if not (self.folder / session_id).exists():
            raise acp.RequestError.resource_not_found(session_id)
        self.session, self.prompts = session_id, json.loads((self.folder / session_id).read_text())
        return schema.ResumeSessionResponse()

    async def load_session(self, cwd, session_id, mcp_servers=(), **_):
        await self.resume_session(session_id, cwd, mcp_servers)
        await self.say("A replay.")
        return schema.LoadSessionResponse()

    async def cancel(self, session_id, **_):
        (self.folder / "cancelled").touch()
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        self.prompts.append(prompt[0].text)
        (self.folder / session_id).write_text(json.dumps(self.prompts))
        steps = re.findall(r"^DO (\w+) ?(.*)$", prompt[0].text, re.MULTILINE)
        async with AsyncExitStack() as stack:
            if self.servers:
                self.mcp = await stack.enter_async_context(connect(self.servers[0]))
            if self.play:
                gave = await self.play(prompt[0].text, self.call)
            else:
                gave = [await getattr(self, f"do_{verb}")(argument) for verb, argument in steps]
        answer = json.dumps({"gave": gave, "prompts": self.prompts})
        await self.say(answer[:5])
        await self.say(answer[5:])
        return schema.PromptResponse(stop_reason="cancelled" if self.cancelled.is_set() else "end_turn")

    async def say(self, text):
        content = schema.TextContentBlock(type="text", text=text)
        await self.update(schema.AgentMessageChunk(session_update="agent_message_chunk", content=content))

    async def update(self, update):
        await self.client.session_update(session_id=self.session, update=update)

    async def tool(self, kind, arguments, work, ask=True, title="Tool"):
        """As with real agents, the permission request holds nothing but the call's id."""
        call = {"tool_call_id": uuid.uuid4().hex}
        await self.say("Let me see.")
        await self.update(
            schema.ToolCallStart(
                session_update="tool_call", title=title, kind=kind, raw_input=arguments, **call
            )
        )
        choice, status = "unasked", "failed"
        if ask:
            reply = await self.client.request_permission(
                session_id=self.session, tool_call=schema.ToolCallUpdate(**call), options=OPTIONS
            )
            choice = getattr(reply.outcome, "option_id", "cancelled")
        if choice in ("unasked", "allow_once"):
            try:
                work()
                status = "completed"
            except OSError as error:
                choice = error.strerror
        await self.update(
            schema.ToolCallProgress(
                session_update="tool_call_update", status=status, raw_output=choice, **call
            )
        )
        return choice

    async def call(self, tool, /, **arguments):
        """Call a tool over MCP, asking first as real agents do."""
        title = f"mcp__{self.servers[0].name}__{tool}"
        if (choice := await self.tool("other", arguments, lambda: None, title=title)) != "allow_once":
            return choice
        return json.loads((await self.mcp.call_tool(tool, arguments)).content[0].text)

    async def do_call(self, line):
        tool, _, arguments = line.partition(" ")
        return await self.call(tool, **json.loads(arguments or "{}"))

    async def do_tools(self, _):
        return [tool.name for tool in (await self.mcp.list_tools()).tools]

    async def do_read(self, path):
        return await self.tool("read", {"path": path}, Path(path).exists)

    async def do_write(self, path):
        return await self.tool("edit", {"path": path}, Path(path).touch)

    async def do_write_unasked(self, path):
        return await self.tool("edit", {"path": path}, Path(path).touch, ask=False)

    async def do_run(self, command):
        return await self.tool("execute", {"command": command}, lambda: None)

    async def do_run_list(self, words):
        return await self.do_run(json.loads(words))

    async def do_cost(self, amount):
        cost = schema.Cost(amount=float(amount), currency="USD")
        await self.update(schema.UsageUpdate(session_update="usage_update", used=1, size=9, cost=cost))

    async def do_mystery(self, command):
        return await self.tool(None, {"command": command}, lambda: None)

    async def do_env(self, name):
        return os.environ.get(name)

    async def do_large(self, size):
        return "x" * int(size)

    async def do_hang(self, fifo):
        """In a session's first prompt: start a child that ignores SIGTERM, and tell the test both ids."""
        if len(self.prompts) == 1:
            stubborn = f"trap '' TERM; echo $PPID $$ > '{fifo}'; exec sleep 600"
            await asyncio.to_thread(subprocess.Popen, ["sh", "-c", stubborn], stdin=subprocess.DEVNULL)
            await self.cancelled.wait()


def connect(server):
    from mcp import Client, StdioServerParameters, stdio_client

    return Client(stdio_client(StdioServerParameters(command=server.command, args=server.args)))


def command(folder, *options):
    return [sys.executable, __file__, str(folder), *map(str, options)]


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent(*sys.argv[1:]), use_unstable_protocol=True))
