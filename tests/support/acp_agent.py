"""A small agent on the ACP SDK, which obeys the `DO verb argument` lines of its prompts.

python acp_agent.py FOLDER [resume|load]

It keeps its sessions in FOLDER, and answers with JSON: what each step gave, and all the session's prompts.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import acp
from acp import schema

OPTIONS = [
    schema.PermissionOption(option_id=kind, name=kind, kind=kind)
    for kind in ("allow_always", "reject_always", "allow_once", "reject_once")
]


class Agent:
    def __init__(self, folder, offers=None):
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

    async def new_session(self, cwd, **_):
        self.session, self.prompts = uuid.uuid4().hex, []
        return schema.NewSessionResponse(session_id=self.session)

    async def resume_session(self, session_id, cwd, **_):
        if not (self.folder / session_id).exists():
            raise acp.RequestError.resource_not_found(session_id)
        self.session, self.prompts = session_id, json.loads((self.folder / session_id).read_text())
        return schema.ResumeSessionResponse()

    async def load_session(self, cwd, session_id, **_):
        await self.resume_session(session_id, cwd)
        await self.say("A replay.")
        return schema.LoadSessionResponse()

    async def cancel(self, session_id, **_):
        (self.folder / "cancelled").touch()
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        self.prompts.append(prompt[0].text)
        (self.folder / session_id).write_text(json.dumps(self.prompts))
        steps = re.findall(r"^DO (\w+) ?(.*)$", prompt[0].text, re.MULTILINE)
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

    async def tool(self, kind, arguments, work, ask=True):
        """As with real agents, the permission request holds nothing but the call's id."""
        call = {"tool_call_id": uuid.uuid4().hex}
        await self.say("Let me see.")
        await self.update(
            schema.ToolCallStart(
                session_update="tool_call", title="Tool", kind=kind, raw_input=arguments, **call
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

    async def do_read(self, path):
        return await self.tool("read", {"path": path}, Path(path).exists)

    async def do_write(self, path):
        return await self.tool("edit", {"path": path}, Path(path).touch)

    async def do_write_unasked(self, path):
        return await self.tool("edit", {"path": path}, Path(path).touch, ask=False)

    async def do_run(self, command):
        return await self.tool("execute", {"command": command}, lambda: None)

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


def command(folder, *offers):
    return [sys.executable, __file__, str(folder), *offers]


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent(*sys.argv[1:]), use_unstable_protocol=True))
