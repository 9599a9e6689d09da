"""Plays every role of a rehearsed team through the real tools: two missions, a dependency, and one repair."""

from typing import Any

from ...agents.function import Task

_PLANS: dict[str, list[dict[str, Any]]] = {
    "builder": [{"work_id": "part-one"}, {"work_id": "part-two"}],
    "reviewer": [
        {"work_id": "draft"},
        {"work_id": "review", "dependencies": [{"work_id": "draft", "version": 1}]},
    ],
}
_REPAIRED = "part-two"
_MARK = "[rehearsal]"


def play(task: Task) -> str:
    {"lead": _lead, "member": _member, "leaf": _leaf}[task.role or ""](task)
    return f"{_MARK} Placeholder turn of {task.name}."


def _lead(task: Task) -> None:
    team = task.call_tool("team_snapshot")
    assigned = {mission["mission_id"] for mission in team["missions"]}
    for name in _PLANS:
        if name not in assigned:
            task.call_tool("team_member_create", name=name, description=f"{_MARK} A placeholder member.")
            title = f"{_MARK} The {name}'s share"
            task.call_tool(
                "team_mission_assign", member=name, mission_id=name, title=title, goal=team["goal"]
            )
    if assigned:
        task.call_tool(
            "team_finish", summary=f"{_MARK} The cycle is complete. No file was written, and no check run."
        )


def _member(task: Task) -> None:
    works = [work for work in task.call_tool("team_snapshot")["works"] if work["owner"] == task.name]
    if not works:
        deliverables = [_deliverable(**each) for each in _PLANS[task.name]]
        task.call_tool(
            "team_plan_submit", mission_id=task.name, expected_plan_revision=0, deliverables=deliverables
        )
    ids = [each["work_id"] for each in _PLANS[task.name]]
    if all(work["state"] in ("planned", "blocked") for work in works):
        task.call_tool("team_dispatch_authorize", plan_revision=1, work_ids=ids)
    for work in works:
        id = work["work_id"]
        if work["state"] == "awaiting_verification" and (id != _REPAIRED or work["attempts"] > 1):
            run = task.call_tool("team_exec_check", work_id=id, command="true")
            task.call_tool("team_work_verify", work_id=id, outcome="accepted", run_ids=[run["run_id"]])
        elif work["state"] in ("awaiting_verification", "rejected"):
            task.call_tool(
                "team_work_verify", work_id=id, outcome="rejected", note=f"{_MARK} To show a repair."
            )
            task.call_tool("team_work_continue", work_id=id, message=f"{_MARK} Repair it.")


def _deliverable(work_id: str, **more: Any) -> dict[str, Any]:
    return {
        "work_id": work_id,
        "title": f"{_MARK} {work_id}",
        "deliverable": "A placeholder.",
        "outputs": [f"rehearsal/{work_id}.txt"],
        "acceptance": ["A placeholder criterion."],
        "checks": [{"check_id": "placeholder", "command": "true", "acceptance_indexes": [0]}],
        **more,
    }


def _leaf(task: Task) -> None:
    artifacts = [{"path": f"rehearsal/{task.name}.txt", "version": 1}]
    task.call_tool(
        "team_work_report", outcome="produced", artifacts=artifacts, summary=f"{_MARK} Placeholder."
    )
