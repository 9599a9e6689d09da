"""The workloads on DBOS, in the fastest form found that stores a result before it is used.

That is one workflow of concurrent async steps, or of plain steps for the chain. SQLite is in WAL mode, still
with `synchronous=FULL`, and the pool has one connection, which keeps writers out of SQLite's busy sleeps.
"""

import asyncio
import sqlite3
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path

from dbos import DBOS, DBOSClient, SetWorkflowID
from workloads import SLOTS, Job, Run, body, item_of, result_of

STORE = "dbos.db"

async_step, plain_step = DBOS.step()(body), DBOS.step()(result_of)


@DBOS.workflow()
def chain(size: int) -> int:
    return sum(len(plain_step(0)) for _ in range(size))


@DBOS.workflow()
async def concurrent(workload: str, size: int) -> int:
    plan, slots = Job(workload, size).plan(), asyncio.Semaphore(SLOTS)
    # Second stages start in the order that first ones end, so a replay needs their ids fixed beforehand.
    reserved = [[DBOS.reserve_step() for _ in row] for row in plan] if workload == "pipeline" else None

    async def through_stages(item: int) -> int:
        received = 0
        for stage, seconds in enumerate(plan[item]):
            async with slots:
                if reserved:
                    received += len(await reserved[item][stage].run_async(None, body, item, seconds))
                else:
                    received += len(await async_step(item, seconds))
        return received

    return sum(await asyncio.gather(*map(through_stages, range(size))))


@asynccontextmanager
async def opened(folder: Path, jobs: Sequence[Job]) -> AsyncGenerator[Run]:
    async def run(job: Job, resume: bool) -> int:
        if resume:  # `launch` has taken it up already.
            handle = await DBOS.retrieve_workflow_async(_id(job))
            return await handle.get_result(polling_interval_sec=0.01)
        with SetWorkflowID(_id(job)):
            if jobs[-1].workload == "chain":
                return await asyncio.to_thread(chain, job.size)
            return await concurrent(*job)

    with closing(sqlite3.connect(folder / STORE)) as store:
        store.execute("PRAGMA journal_mode=WAL")
    DBOS(
        config={
            "name": "bench",
            "application_version": "1",
            "system_database_url": f"sqlite:///{folder / STORE}",
            "sys_db_pool_size": 1,
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    DBOS.launch()
    try:
        yield run
    finally:
        DBOS.destroy()


def recorded(folder: Path, job: Job) -> list[int]:
    client = DBOSClient(system_database_url=f"sqlite:///{folder / STORE}")
    try:
        return [item_of(step["output"]) for step in client.list_workflow_steps(_id(job))]
    finally:
        client.destroy()


def _id(job: Job) -> str:
    return f"{job.workload}-{job.size}"
