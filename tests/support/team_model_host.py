"""A host that kills itself once it has stored its Nth event of a type.

python -m support.team_model_host LEAF TYPE N

The work `b` depends on `a`. LEAF is `model`, or the function `writes` or `fails`, which notes its calls in
the file `calls`. It resumes the root's last team if there is one.
"""

import os
import signal
import sys
from pathlib import Path

from callboard import Runtime
from callboard.storage.reader import Reader
from callboard.storage.writer import Writer

from .team_model import deliverable

leaf, fatal_type, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
real_commit = Writer.commit


def commit(self, appends):
    real_commit(self, appends)
    reader = Reader(Path(".callboard").resolve())
    for run_id in {each.row.run_id for each in appends}:
        if sum(record.event().type == fatal_type for record in reader.records(run_id)) >= count:
            os.kill(os.getpid(), signal.SIGKILL)


def lead(task):
    if task.call_tool("team_snapshot")["missions"]:
        task.call_tool("team_finish", summary="Done.")
    else:
        task.call_tool("team_member_create", name="maker", description="Makes it.")
        task.call_tool("team_mission_assign", member="maker", mission_id="make", title="Make", goal="All.")
    return ""


def member(task):
    if not (works := task.call_tool("team_snapshot")["works"]):
        plan = [deliverable("a"), deliverable("b", dependencies=[{"work_id": "a", "version": 1}])]
        task.call_tool("team_plan_submit", mission_id="make", expected_plan_revision=0, deliverables=plan)
        task.call_tool("team_dispatch_authorize", plan_revision=1, work_ids=["a", "b"])
    for id in (each["work_id"] for each in works if each["state"] == "awaiting_verification"):
        run = task.call_tool("team_exec_check", work_id=id, command="test", argv=["-s", f"{id}.txt"])
        task.call_tool("team_work_verify", work_id=id, outcome="accepted", run_ids=[run["run_id"]])
    return ""


def work(task):
    with open("calls", "a") as calls:
        print(task.name, file=calls)
    if leaf == "fails":
        task.call_tool("team_work_report", outcome="failed", code="NO_INPUT")
    else:
        Path(f"{task.name}.txt").write_text("Made.")
        task.call_tool("team_work_report", outcome="produced", artifacts=[{"path": f"{task.name}.txt"}])
    return ""


Writer.commit = commit
with Runtime(agents={"lead": lead, "member": member, "work": work}, model="openai-chat:scripted") as runtime:
    terms = {"leaf": None if leaf == "model" else "work", "permissions": "write", "allow": ["test *"]}
    terms |= {"lead": "lead", "member": "member"}
    team = runtime.resume("last") if runtime.runs() else runtime.start_team("Make it.", **terms)
    team.wait()
    print(team.id)
