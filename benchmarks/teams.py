"""What the runtime costs for each deliverable of a team, from its plan to its acceptance.

The agents are functions that do next to nothing. Each deliverable is checked by a real `true` process. The
wall time includes that process; the host's CPU time includes starting it and reading it, but not running it.
"""

import statistics
import tempfile
import time

from sampling import spread

from callboard import Runtime, Task

SIZES = (100, 1000)
SAMPLES = 3
MEMBERS = 5
PER_PLAN = 50


def lead(task: Task) -> str:
    for message in task.call_tool("team_member_inbox")["messages"]:
        if message["topic"] == "mission":
            task.call_tool("team_finish", summary="Done.")  # Refused until the last mission is done.
        else:
            for name in (f"m{n}" for n in range(MEMBERS)):
                task.call_tool("team_member_create", name=name, description="Owns a share.")
                task.call_tool("team_mission_assign", member=name, mission_id=name, title=name, goal="Go.")
    return ""


def plan(task: Task, count: int) -> None:
    check = {"check_id": "true", "command": "true", "acceptance_indexes": [0]}
    same = {"title": "Nothing", "deliverable": "An empty file.", "acceptance": ["None."], "checks": [check]}
    for revision, first in enumerate(range(0, count, PER_PLAN)):
        ids = [f"{task.name}-{n}" for n in range(first, min(first + PER_PLAN, count))]
        works = [{"work_id": id, "outputs": [id], **same} for id in ids]
        task.call_tool(
            "team_plan_submit", mission_id=task.name, expected_plan_revision=revision, deliverables=works
        )
        task.call_tool("team_dispatch_authorize", plan_revision=revision + 1, work_ids=ids)


def leaf(task: Task) -> str:
    (task.workspace / task.name).touch()
    task.call_tool("team_work_report", outcome="produced", artifacts=[{"path": task.name}])
    return ""


def measure(size: int) -> tuple[float, float]:
    """Milliseconds for each deliverable: on the wall, and of the host's CPU."""

    def member(task: Task) -> str:
        while messages := task.call_tool("team_member_inbox", limit=50)["messages"]:
            for message in messages:
                if message["topic"] == "mission":
                    plan(task, size // MEMBERS)
                else:
                    id = message["subject"]
                    run = task.call_tool("team_exec_check", work_id=id, command="true")
                    task.call_tool(
                        "team_work_verify", work_id=id, outcome="accepted", run_ids=[run["run_id"]]
                    )
        return ""

    agents = {"lead": lead, "member": member, "leaf": leaf}
    with tempfile.TemporaryDirectory() as folder, Runtime(workspace=folder, agents=agents) as runtime:
        wall, cpu = time.perf_counter(), time.process_time()
        terms = {"permissions": "write", "allow": ["true"], "max_agents": 10**6}
        done = runtime.start_team("Do nothing.", lead="lead", member="member", leaf="leaf", **terms).wait()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    if (done.status, done.team.counts) != ("completed", {"accepted": size}):
        raise SystemExit(f"The team went wrong: {done.team.counts}, {done.error or done.wait_reason}")
    return wall * 1000 / size, cpu * 1000 / size


if __name__ == "__main__":
    measure(MEMBERS)  # Imports and caches would otherwise count against the first size.
    medians = []
    for size in SIZES:
        walls, cpus = zip(*(measure(size) for _ in range(SAMPLES)), strict=True)
        medians.append((statistics.median(walls), statistics.median(cpus)))
        print(
            f"team of {size:,} deliverables, each: {spread(walls, 1, 'ms')},"
            f" {medians[-1][1]:.1f} ms of the host's CPU",
            flush=True,
        )
    wall, cpu = (large / small for small, large in zip(*medians, strict=True))
    print(
        f"{SIZES[1]:,} against {SIZES[0]:,}: {wall:.2f}× the time, {cpu:.2f}× the CPU (target: 1.5× at most)"
    )
