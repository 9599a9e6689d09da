"""The workloads on Callboard as it is shipped: the public API, a script in the sandbox, fsynced commits."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from workloads import Job, Plan, Run, body, item_of, result_of

from callboard import Runtime, Task

HERE = Path(__file__).resolve().parent


@asynccontextmanager
async def opened(folder: Path, jobs: Sequence[Job]) -> AsyncGenerator[Run]:
    plans = {job: job.plan() for job in jobs}
    plan: Plan = []

    async def work(task: Task) -> str:
        item, _, stage = task.prompt.partition(" ")
        return await body(int(item), plan[int(item)][int(stage or 0)])

    def step(task: Task) -> str:
        return result_of(task.prompt)

    async def run(job: Job, resume: bool) -> int:
        nonlocal plan
        plan = plans[job]
        script = job.workload if job.workload in ("chain", "pipeline") else "fanout"
        if resume:
            done = await runtime.resume("last")
        else:
            done = await runtime.start(HERE / f"{script}.js", args={"tasks": job.size})
        if done.status != "completed":
            raise SystemExit(f"The run {done.status}: {done.error}")
        return done.result

    agents = {"work": step if jobs[-1].workload == "chain" else work}
    async with Runtime(workspace=folder, agents=agents, default_agent="work", max_agents=10**6) as runtime:
        yield run


def recorded(folder: Path, job: Job) -> list[int]:
    with Runtime(workspace=folder) as runtime:
        ends = [event.data for event in runtime.get("last").events() if event.type == "agent-completed"]
    return [item_of(end["result"]["finalText"]) for end in ends if end["outcome"] == "completed"]
