"""Real `callboard mcp` processes, driven by the SDK's client from plain tests."""

import json
import re
import sys
import threading
from contextlib import contextmanager

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from support.model_server import MODELS, ModelServer


class Session:
    """`replies` are the person's next answers; without one, they approve. `shown` is what they saw.

    With the reply `ignore`, they leave the question open until the server withdraws it.
    """

    def __init__(self, portal, workspace):
        self.portal, self.workspace = portal, workspace
        self.client = None
        self.replies, self.shown = [], []
        self.ignoring, self.withdrawn = threading.Event(), threading.Event()

    async def person(self, context, params):
        self.shown.append(params.message)
        reply = self.replies.pop(0) if self.replies else {"approve": True}
        if reply == "ignore":
            self.ignoring.set()
            try:
                await anyio.sleep_forever()
            finally:
                self.withdrawn.set()
        return (
            ElicitResult(action=reply)
            if isinstance(reply, str)
            else ElicitResult(action="accept", content=reply)
        )

    def soon(self, tool, progress=None, **arguments):
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments, None, progress)

    def text(self, tool, **arguments):
        result = self.soon(tool, **arguments).result()
        assert not result.is_error, result.content[0].text
        return result.content[0].text

    def call(self, tool, **arguments):
        return json.loads(self.text(tool, **arguments))

    def run(self, **arguments):
        return self.call("run_workflow", **{"wait": True} | arguments)

    def manage(self, action, target=None, **arguments):
        return self.call("workflow_manage", action=action, target=target, **arguments)

    def refusal(self, tool="workflow_manage", **arguments):
        """Its code and its message."""
        result = self.soon(tool, **arguments).result()
        assert result.is_error, result.content[0].text
        return result.content[0].text.split(": ", 1)


class Model:
    """Echoes each prompt, holds those that begin with `hold` until released, and plays the author."""

    def __init__(self):
        self.released = {}
        self.draft = None

    def gate(self, prompt):
        return self.released.setdefault(prompt, threading.Event())

    def __call__(self, request):
        if re.match(r"hold \w+$", request.prompt):
            while not (self.gate(request.prompt).wait(0.02) or request.disconnected.is_set()):
                pass
        if self.draft and "How to write a workflow" in request.prompt:
            return json.dumps(self.draft)
        return f"Did: {request.prompt[:100]}"


@pytest.fixture(scope="module")
def model():
    with ModelServer(Model()) as server:
        yield server


@pytest.fixture(scope="module")
def open_session(model, tmp_path_factory):
    @contextmanager
    def open_one(workspace, *flags, asks=True, mode="auto"):
        session = Session(portal, workspace)
        server = StdioServerParameters(
            command=sys.executable,
            args=["-m", "callboard", "mcp", "--model", MODELS["openai"], *flags],
            cwd=workspace,
            env=model.env | {"HOME": str(tmp_path_factory.mktemp("home"))},
        )
        client = Client(server, mode=mode, elicitation_callback=session.person if asks else None)
        with portal.wrap_async_context_manager(client) as session.client:
            yield session

    with start_blocking_portal() as portal:
        yield open_one
