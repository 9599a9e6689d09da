"""The workloads on LangGraph, in the fastest form found that stores a result before it is used.

That is a `StateGraph` on SQLite with `durability="sync"`: async, but for the chain, which is faster as plain
calls. A semaphore in the node sets the limit. With `max_concurrency`, the writes of results would queue
behind every waiting task, and a crash would lose finished work.
"""

import asyncio
import operator
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from workloads import SLOTS, Job, Run, body, item_of, result_of

STORE = "langgraph.db"


class Gathered(TypedDict):
    results: Annotated[list[str], operator.add]


class Item(Gathered):
    item: int


class Progress(TypedDict):
    steps: int
    last: str


def opened(folder: Path, jobs: Sequence[Job]) -> AbstractAsyncContextManager[Run]:
    return (_plain if jobs[-1].workload == "chain" else _concurrent)(str(folder / STORE), jobs)


def recorded(folder: Path, job: Job) -> list[int]:
    with SqliteSaver.from_conn_string(str(folder / STORE)) as saver:
        stored = saver.get_tuple(_config(job))
    pending = [value[0] for _, channel, value in stored.pending_writes if channel == "results"]
    return [*map(item_of, pending + stored.checkpoint["channel_values"].get("results", []))]


@asynccontextmanager
async def _plain(path: str, jobs: Sequence[Job]) -> AsyncGenerator[Run]:
    async def run(job: Job, resume: bool) -> int:
        config = _config(job) | {"max_concurrency": SLOTS}
        end = graphs[job].invoke(None if resume else {"steps": 0}, config, durability="sync")
        return end["steps"] * len(end["last"])

    with SqliteSaver.from_conn_string(path) as saver:
        saver.setup()
        graphs = {job: _loop(job).compile(checkpointer=saver) for job in jobs}
        yield run


@asynccontextmanager
async def _concurrent(path: str, jobs: Sequence[Job]) -> AsyncGenerator[Run]:
    async def run(job: Job, resume: bool) -> int:
        end = await graphs[job].ainvoke(None if resume else {"results": []}, _config(job), durability="sync")
        return sum(map(len, end["results"]))

    async with AsyncSqliteSaver.from_conn_string(path) as saver:
        await saver.setup()
        graphs = {job: _scatter(job).compile(checkpointer=saver) for job in jobs}
        yield run


def _config(job: Job) -> dict[str, Any]:
    return {"configurable": {"thread_id": f"{job.workload}-{job.size}"}, "recursion_limit": job.size + 10}


def _loop(job: Job) -> StateGraph:
    graph = StateGraph(Progress)
    graph.add_node("step", lambda state: {"steps": state["steps"] + 1, "last": result_of(0)})
    graph.add_edge(START, "step")
    return graph.add_conditional_edges("step", lambda state: END if state["steps"] == job.size else "step")


def _scatter(job: Job) -> StateGraph:
    plan, slots = job.plan(), asyncio.Semaphore(SLOTS)

    def stage(number: int) -> Any:
        async def node(state: Any) -> Gathered:
            async with slots:
                return {"results": [await body(state["item"], plan[state["item"]][number])]}

        return node

    each = stage(0)
    if job.workload == "pipeline":
        # A subgraph for each item, since two nodes of one graph would have a barrier between them.
        stages = StateGraph(Item, output_schema=Gathered).add_sequence([("one", each), ("two", stage(1))])
        each = stages.add_edge(START, "one").compile()
    graph = StateGraph(Gathered).add_node("each", each)
    return graph.add_conditional_edges(START, lambda _: [Send("each", {"item": n}) for n in range(job.size)])
