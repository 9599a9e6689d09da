"""A scripted model that plays a team's roles. It reads only its request, so it outlives any host."""

import json
import re

from .model_server import Call, Reply


def deliverable(work_id, **more):
    return {
        "work_id": work_id,
        "title": work_id,
        "deliverable": f"The file {work_id}.txt.",
        "outputs": [f"{work_id}.txt"],
        "acceptance": ["It is not empty."],
        "checks": [
            {"check_id": "c", "command": "test", "argv": ["-s", f"{work_id}.txt"], "acceptance_indexes": [0]}
        ],
        **more,
    }


def who(request):
    """`lead`, a member's name, or `work:ID`."""
    if found := re.match(r'Your work is "(.+?)"', request.prompt):
        return f"work:{found[1]}"
    found = re.match(r'You are the member "(.+?)"', request.prompt)
    return found[1] if found else "lead"


def latest(request):
    """What followed the model's last response: the text of messages, and each call with its result."""
    messages = request.body["messages"]
    at = max((at for at, each in enumerate(messages) if each["role"] == "assistant"), default=0)
    calls = {call["id"]: call["function"] for call in messages[at].get("tool_calls", ())}
    news, results = [], []
    for message in messages[at + 1 :]:
        if message["role"] == "tool":
            call = calls[message["tool_call_id"]]
            results.append((call["name"], json.loads(call["arguments"]), message["content"]))
        elif message["role"] == "user":
            news.append(message["content"])
    return "\n".join(news), results


class TeamModel:
    """One member, `maker`, plans `deliverables`. `files(work_id, repair)` is what a leaf writes."""

    def __init__(self, deliverables, files=lambda work_id, repair: {f"{work_id}.txt": "Made."}):
        self.works = {each["work_id"]: each for each in deliverables}
        self.files = files

    def __call__(self, request):
        role, _, work_id = who(request).partition(":")
        news, results = latest(request)
        if work_id:
            calls = self._leaf(work_id, news, results)
        else:
            calls = self._lead(request, news) if role == "lead" else self._member(news, results)
        calls = list(calls)
        return Reply(calls=calls) if calls else Reply("Nothing to do for now.")

    def _lead(self, request, news):
        if not request.responses:
            yield Call("team_member_create", {"name": "maker", "description": "Makes it."})
            mission = {"member": "maker", "mission_id": "make", "title": "Make it", "goal": "All of it."}
            yield Call("team_mission_assign", mission)
        elif "has no work left" in news:
            yield Call("team_finish", {"summary": "All is verified."})

    def _member(self, news, results):
        if "Your mission 'make'" in news:
            plan = {"mission_id": "make", "expected_plan_revision": 0}
            yield Call("team_plan_submit", plan | {"deliverables": list(self.works.values())})
            yield Call("team_dispatch_authorize", {"plan_revision": 1, "work_ids": list(self.works)})
        for name, arguments, text in results:
            if "outcome unknown" in text:
                yield Call(name, arguments)
            elif name == "team_exec_check":
                work, run = {"work_id": arguments["work_id"]}, json.loads(text)
                if run["ok"]:
                    yield Call("team_work_verify", work | {"outcome": "accepted", "run_ids": [run["run_id"]]})
                else:
                    yield Call("team_work_verify", work | {"outcome": "rejected", "note": run["message"]})
                    yield Call("team_work_continue", work | {"message": run["stdout"]})
        for work_id in re.findall(r"'(\S+)' is produced", news):
            [check] = self.works[work_id]["checks"]
            yield Call(
                "team_exec_check", {"work_id": work_id, "command": check["command"], "argv": check["argv"]}
            )

    def _leaf(self, work_id, news, results):
        if written := [arguments["path"] for name, arguments, _ in results if name == "write"]:
            yield Call(
                "team_work_report", {"outcome": "produced", "artifacts": [{"path": p} for p in written]}
            )
        else:
            for path, content in self.files(work_id, "was rejected" in news).items():
                yield Call("write", {"path": path, "content": content})
