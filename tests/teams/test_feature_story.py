"""An isolated team delivers a feature through the command line, past a refusal and a kill."""

import json
import re
import shlex
import shutil
import sys
import threading

from support.agents import PATIENCE
from support.command import REPOSITORY, callboard, collect, start
from support.model_server import Call, Reply
from support.runs import git, make_repository
from support.team_model import latest, who

OLD, NEW = '__all__ = ("', '__all__ = ("API", "'
MODULES = {"prices.py": "total", "stock.py": "count"}
PROJECT = {
    **{
        path: f'API = 2\n__all__ = ("{name}",)\n\n\ndef {name}(items):\n    return sum(items)\n'
        for path, name in MODULES.items()
    },
    "test_shop.py": "import shop\n\nassert shop.total([1, 2]) == 3 and shop.count([]) == 0\n",
    "shop.py": "from prices import *\nfrom stock import *\n",
}
PYTHON = [sys.executable, "-B"]


def work(work_id, outputs, code, **more):
    check = {"check_id": "c", "command": PYTHON[0], "argv": ["-B", "-c", code], "acceptance_indexes": [0]}
    texts = {"title": work_id, "deliverable": f"See {code}", "acceptance": ["Its check passes."]}
    return {"work_id": work_id, **texts, "outputs": outputs, "checks": [check], **more}


class Story:
    """A model that calls only what its request shows it. The first leaf breaks what the user checks."""

    modules, change = list(MODULES), (OLD, NEW)
    migrated = "import prices, stock; assert 'API' in prices.__all__ and 'API' in stock.__all__"
    file, feature = "shop.py", "import shop; assert shop.mean([2, 4]) == 3"
    slip = (
        "from stock import *",
        "from stock import *\n\ntotal = mean = lambda items: sum(items) / len(items)",
    )
    repair = "total = mean =", "mean ="
    repair_work = "feature", ["shop.py"]
    repaired = "import shop; assert shop.total([1, 2]) == 3"

    def __init__(self):
        self.one_done, self.midway = threading.Event(), threading.Event()

    def __call__(self, request):
        news, results = latest(request)
        if found := re.match(r"Make this change in (\S+),", request.prompt):
            if found[1] == self.modules[-1] and not self.midway.is_set() and self.one_done.wait(PATIENCE):
                self.midway.set()
                request.disconnected.wait(PATIENCE)
            calls = self._edit(request, found[1], self.change)
        elif request.prompt.startswith("Review "):
            self.one_done.set()
            return Reply(json.dumps({"approved": True, "objection": ""}))
        elif (role := who(request)).startswith("work:"):
            path = re.search(r"Outputs:\n- (\S+)", request.prompt)[1]
            done = Call("team_work_report", {"outcome": "produced", "artifacts": [{"path": path}]})
            change = self.repair if self.repaired in request.prompt else self.slip
            calls = self._edit(request, path, change) or [done]
        else:
            calls = list((self._lead if role == "lead" else self._member)(request, news, results))
        assert all(call.name in request.tools for call in calls)
        return Reply(calls=calls) if calls else Reply("Done for now.")

    def _edit(self, request, path, change):
        edit = Call("edit", {"path": path, "old_string": change[0], "new_string": change[1]})
        return [Call("read", {"path": path}), edit] if not request.responses else []

    def _lead(self, request, news, results):
        if not request.responses:
            yield Call("team_member_create", {"name": "maker", "description": "The package."})
            yield Call("team_mission_assign", {"member": "maker", "title": "Feature", "goal": "Add it."})
        elif any("GATE_FAILED" in text for *_, text in results):
            yield Call("team_mission_assign", {"member": "maker", "title": "Repair", "goal": results[0][2]})
        elif "has no work left" in news:
            yield Call("team_finish", {"summary": "Added and checked."})

    def _member(self, request, news, results):
        if found := re.search(r"Your mission '(\S+)' \(plan revision 0\): (\w+)", news):
            if found[2] == "Feature":
                args = json.dumps({"files": self.modules, "change": "Export it."})
                flow = {"execution": "workflow", "workflow": "migrate", "args": args}
                needs = [{"work_id": "exports", "version": 1}]
                plan = [
                    work("exports", self.modules, self.migrated, **flow),
                    work("feature", [self.file], self.feature, dependencies=needs),
                ]
                yield Call("use_tool", {"name": "team_workflows", "arguments": {}})
            else:
                plan = [work(*self.repair_work, self.repaired)]
            yield Call(
                "team_plan_submit",
                {"mission_id": found[1], "expected_plan_revision": 0, "deliverables": plan},
            )
        for name, arguments, text in results:
            if name == "team_plan_submit" and (result := json.loads(text))["ok"]:
                ids = [each["work_id"] for each in arguments["deliverables"]]
                yield Call(
                    "team_dispatch_authorize", {"plan_revision": result["plan_revision"], "work_ids": ids}
                )
            elif name == "team_exec_check":
                verdict = {"outcome": "accepted", "run_ids": [json.loads(text)["run_id"]]}
                yield Call("team_work_verify", {"work_id": arguments["work_id"], **verdict})
        for work_id in re.findall(r"'(\S+)' is produced", news):
            yield Call("team_exec_check", {"work_id": work_id, "check_id": "c"})


def play(folder, story, check):
    """Run the team until it is killed in its workflow, and resume it."""
    (folder / ".callboard/workflows").mkdir(parents=True)
    shutil.copy(REPOSITORY / "examples/migrate.js", folder / ".callboard/workflows")
    terms = ["--permissions", "write", "--allow", f"{shlex.join(PYTHON)} -c *", "--check", shlex.join(check)]
    first = start(folder, "team", "run", "Add mean.", "--model", "openai-chat:scripted", "--isolated", *terms)
    midway = story.midway.wait(PATIENCE)
    first.kill()
    killed = collect(first)
    assert midway, killed
    return callboard(folder, "resume", "last")


def test_a_feature_is_delivered_past_a_refusal_and_a_kill_and_merged(serve, tmp_path):
    make_repository(tmp_path, PROJECT)
    server = serve(story := Story())
    done = play(tmp_path, story, [*PYTHON, "test_shop.py"])
    assert done.status == 0, done
    assert "Your checks: passed; the lead was refused 1 time" in done.out + done.err
    first = f"Make this change in {story.modules[0]}"
    assert sum(each.prompt.startswith(first) for each in server.requests) == 2
    assert not git(tmp_path, "diff", "--name-only")
    assert callboard(tmp_path, "merge", "last").status == 0
    assert git(tmp_path, "diff", "--name-only", "HEAD").split() == ["prices.py", "shop.py", "stock.py"]
    assert "\nmean = " in (tmp_path / "shop.py").read_text()
    assert all(NEW in (tmp_path / path).read_text() for path in MODULES)
