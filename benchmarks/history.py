"""The CPU time of preparing a request, by the length of its conversation. Nothing is sent.

A turn is some reasoning, a sentence, a tool call and a result of 3 KB.
"""

import argparse
import asyncio
import contextlib
import json
import os
import time
import warnings

from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition
from sampling import spread
from traffic import MODELS, pointing_at

from callboard.agents.model.client import ModelClient
from callboard.agents.model.connect import connect
from callboard.agents.model.stream import Exchange
from callboard.protocol.settings import Settings

PARAMETERS = ModelRequestParameters(
    instruction_parts=[InstructionPart("Work. " * 400), InstructionPart("Project. " * 2000)],
    function_tools=[
        ToolDefinition(name=f"tool_{n}", description="Does. " * 40, strict=False) for n in range(6)
    ],
)


def turn_of(model: Model, n: int) -> list[ModelMessage]:
    system, arguments = model.system, json.dumps({"path": f"src/file_{n}.py", "offset": 1})
    parts = [
        ThinkingPart("Hmm " * 60, id=f"rs_{n}", signature="s" * 600, provider_name=system),
        TextPart("Next one. " * 15, id=f"msg_{n}", provider_name=system),
        ToolCallPart("tool_0", arguments, f"call_{n}", id=f"fc_{n}", provider_name=system),
    ]
    return [
        ModelResponse(parts, provider_name=system, provider_url=model.base_url),
        ModelRequest([ToolReturnPart("tool_0", f"{n:4} line of some source code = 1\n" * 90, f"call_{n}")]),
    ]


async def prepare(client: ModelClient, messages: list[ModelMessage]) -> float:
    began = time.thread_time()
    with contextlib.suppress(ModelConnectionError):
        await client.wire.request(messages, {"cache": True}, PARAMETERS, Exchange(withhold=True))
    return 1000 * (time.thread_time() - began)


async def last_turn(client: ModelClient, turns: int) -> float:
    messages: list[ModelMessage] = [ModelRequest([UserPromptPart("Go.")])]
    messages += [message for n in range(turns) for message in turn_of(client.model, n)]
    await prepare(client, messages[:-2])
    return await prepare(client, messages)


async def measure(samples: int) -> None:
    clients = {wire: connect(name, Settings()) for wire, name in MODELS.items()}
    for turns in (5, 50, 200):
        rounds = [[await last_turn(client, turns) for client in clients.values()] for _ in range(samples)]
        for wire, taken in zip(clients, zip(*rounds, strict=True), strict=True):
            print(f"{wire}, turn {turns}: {spread(taken, 1, 'ms')}")
    for client in clients.values():
        await client.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=15)
    os.environ.update(pointing_at("http://127.0.0.1"))
    warnings.filterwarnings("ignore", "Failed to extract usage")
    asyncio.run(measure(parser.parse_args().samples))
