"""One sample of traffic.py: a system's agents all at once, in the current folder, after a warm-up of one.

It takes the system, the model, the agents, the turns and the chunks of a reply, and prints JSON.
"""

import asyncio
import json
import resource
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path

from traffic_server import WORD

FAN_OUT = "export const meta = {name: 'traffic'}; return parallel(args.map(prompt => () => agent(prompt)))"

Run = Callable[[list[str]], Awaitable[list[str]]]
"""From prompts to their answers."""


def read(path: str) -> str:
    """Read a text file."""
    return Path(path).read_text()


@asynccontextmanager
async def with_callboard(model: str, agents: int, turns: int) -> AsyncGenerator[Run]:
    from callboard import Runtime

    async with Runtime(
        model=model, capacity={"host_activation_limit": agents + 5}, max_agents=agents, max_turns=turns
    ) as runtime:

        async def run(prompts: list[str]) -> list[str]:
            return (await runtime.start(source=FAN_OUT, args=prompts)).result

        yield run


@asynccontextmanager
async def with_langgraph(model: str, agents: int, turns: int) -> AsyncGenerator[Run]:
    chat = import_module("langchain_openai").ChatOpenAI(model=model.partition(":")[2])
    saver = import_module("langgraph.checkpoint.sqlite.aio").AsyncSqliteSaver
    async with saver.from_conn_string("checkpoints.sqlite") as checkpointer:
        graph = import_module("langchain.agents").create_agent(chat, [read], checkpointer=checkpointer)

        async def answer(prompt: str) -> str:
            state = await graph.ainvoke(
                {"messages": [prompt]}, {"configurable": {"thread_id": prompt}}, durability="sync"
            )
            return state["messages"][-1].content

        yield lambda prompts: asyncio.gather(*map(answer, prompts))


@asynccontextmanager
async def with_openai_agents(model: str, agents: int, turns: int) -> AsyncGenerator[Run]:
    sdk = import_module("agents")
    sdk.set_tracing_disabled(True)
    sdk.set_default_openai_api("chat_completions")
    agent = sdk.Agent(name="reader", model=model.partition(":")[2], tools=[sdk.function_tool(read)])

    async def answer(prompt: str) -> str:
        return (await sdk.Runner.run(agent, prompt, max_turns=turns)).final_output

    yield lambda prompts: asyncio.gather(*map(answer, prompts))


SYSTEMS = {"callboard": with_callboard, "langgraph": with_langgraph, "openai-agents": with_openai_agents}


async def main(system: str, model: str, agents: int, turns: int, chunks: int) -> None:
    async with SYSTEMS[system](model, agents, turns) as run:
        await run(["Warm up."])
        cpu, wall = time.process_time(), time.perf_counter()
        answers = await run([f"Read the notes for task {number}." for number in range(agents)])
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    if [(answer or "").strip() for answer in answers] != [(WORD * chunks).strip()] * agents:
        raise SystemExit(f"{system} gave wrong answers.")
    figures = {"requestMs": 1000 * cpu / (agents * turns), "seconds": wall, "corePercent": 100 * cpu / wall}
    print(json.dumps(figures | {"peakMb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))


if __name__ == "__main__":
    agents, turns, chunks = map(int, sys.argv[3:])
    asyncio.run(main(sys.argv[1], sys.argv[2], agents, turns, chunks))
