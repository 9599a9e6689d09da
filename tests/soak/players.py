"""The soak's agents: functions, which run in the host, and a scripted model, which runs beside the driver.

Each execution of a task is noted in its job's file with a new stamp, and its answer carries that stamp. So a
recorded result whose stamp is not the task's last shows a task that ran again, without the use of a clock.
"""

import asyncio
import json
import random
import threading
import time
import uuid

from support.model_server import Call, Error, Reply
from support.team_model import deliverable, latest, who

SLOTS = 35


def answer_to(prompt):
    return f"{prompt}!"


class Stamps:
    """A subject is a task's prompt or a work's id, and begins with its job's name and a hyphen."""

    def __init__(self, folder):
        self._folder = folder / "jobs"

    def new(self, subject):
        stamp = uuid.uuid4().hex
        with open(self._folder / f"{subject.partition('-')[0]}.stamps", "a") as file:
            file.write(f"{subject} {stamp}\n")
        return stamp

    def of(self, job):
        """Every execution's subject and stamp, oldest first."""
        return [line.split() for line in (self._folder / f"{job}.stamps").read_text().splitlines()]

    def answer(self, prompt):
        text = f"{answer_to(prompt)}#{self.new(prompt)}"
        return json.dumps({"answer": text}) if prompt.endswith("+json") else text


def _working_seconds(subject):
    return random.Random(subject).uniform(0.05, 1)


def functions(stamps):
    all_slots = threading.Barrier(SLOTS)

    def plain(task):
        answer = stamps.answer(task.prompt)
        task.cancelled.wait(_working_seconds(task.prompt))
        return json.loads(answer) if task.output_schema else answer

    async def awaited(task):
        answer = stamps.answer(task.prompt)
        await asyncio.sleep(_working_seconds(task.prompt))
        return json.loads(answer) if task.output_schema else answer

    def leaf(task):
        stamp = stamps.new(task.name)
        task.cancelled.wait(_working_seconds(task.name))
        (task.workspace / f"{task.name}.txt").write_text(stamp)
        task.call_tool("team_work_report", **_receipt(task.name, stamp))
        return ""

    def crowd(task):
        return str(all_slots.wait())

    return {each.__name__: each for each in (plain, awaited, leaf, crowd, lead, member)}


def _receipt(work_id, stamp):
    return {"outcome": "produced", "artifacts": [{"path": f"{work_id}.txt"}], "summary": stamp}


MEMBERS = ("ann", "bob")


def works_of(job, name):
    return [f"{job}-{name}-{part}" for part in "abc"]


def lead(task):
    """A kill may cut a turn short anywhere, so the lead and the members go by the snapshot alone."""
    missions = task.call_tool("team_snapshot").get("missions", ())
    if len(missions) == len(MEMBERS):
        task.call_tool("team_finish", summary="Done.")
    for name in MEMBERS[len(missions) :]:
        task.call_tool("team_member_create", name=name, description="Makes files.")
        task.call_tool("team_mission_assign", member=name, mission_id=name, title=name, goal=f"As {name}.")
    return ""


def member(task):
    a, b, c = ids = works_of(task.workspace.name, task.name)

    def works():
        return [each for each in task.call_tool("team_snapshot").get("works", ()) if each["work_id"] in ids]

    if not works():
        needs = [{"work_id": id, "version": 1} for id in (a, b)]
        plan = [deliverable(a), deliverable(b), deliverable(c, dependencies=needs)]
        task.call_tool("team_plan_submit", mission_id=task.name, expected_plan_revision=0, deliverables=plan)
    for work in works():
        id = work["work_id"]
        if "DISPATCH_NOT_AUTHORIZED" in json.dumps(work):
            task.call_tool("team_dispatch_authorize", plan_revision=1, work_ids=[id])
        elif work["state"] == "awaiting_verification":
            run = task.call_tool("team_exec_check", work_id=id, command="test", argv=["-s", f"{id}.txt"])
            if run["ok"]:
                task.call_tool("team_work_verify", work_id=id, outcome="accepted", run_ids=[run["run_id"]])
    return ""


class Model:
    """Plays tasks and leaves, and answers 429 now and then, and always until `limited_until`."""

    def __init__(self, stamps, seed):
        self._stamps = stamps
        self._chance = random.Random(seed)
        self.limited_until = 0
        self.refusals = 0
        self._counting = threading.Lock()

    def __call__(self, request):
        if time.monotonic() < self.limited_until or self._chance.random() < 0.05:
            with self._counting:
                self.refusals += 1
            return Error(429, headers={"retry-after-ms": "200"})
        if work_id := who(request).partition(":")[2]:
            return self._leaf(work_id, latest(request)[1])
        prompt = request.prompt.split()[0]
        answer = self._stamps.answer(prompt)
        request.disconnected.wait(_working_seconds(prompt) / 4)
        return answer

    def _leaf(self, work_id, results):
        if not results:
            return Call("write", {"path": f"{work_id}.txt", "content": self._stamps.new(work_id)})
        name, arguments, text = results[-1]
        if "unknown" in text.lower():
            return Call(name, arguments)
        if name == "write":
            return Call("team_work_report", _receipt(work_id, arguments["content"]))
        return Reply("Reported.")
