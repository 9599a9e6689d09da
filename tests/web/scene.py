"""A busy host with realistic runs and a team, for looking at the workbench. The model is scripted.

PYTHONPATH=tests:tests/web python -m scene FOLDER    # writes a screenshot of every view
"""

import json
import os
import random
import re
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from callboard import Runtime
from support.model_server import Call, ModelServer, Reply, Tokens
from support.runs import make_repository
from support.team_model import latest, who
from support.teams import until
from support.workbench import browser, serving

AREAS = ("auth", "billing", "cart", "catalog", "orders", "search", "shipping")
FILES = [
    f"{area}_{part}.py" for area in AREAS for part in ("api", "models", "jobs", "views", "forms", "cache")
]
AUDIT = """export const meta = {
  name: 'security-audit',
  description: 'Look for injection flaws, and have each finding attacked',
  phases: [{ title: 'Survey' }, { title: 'Audit' }, { title: 'Report' }],
}
const schema = { type: 'object', required: ['flaws'], properties: { flaws: { type: 'array' } } }

phase('Survey')
await agent('List the entry points that take user input.', { label: 'entry points' })
log(`Auditing ${args.files.length} files`)

phase('Audit')
const found = await parallel(args.files.map(file => () =>
  agent(`Audit ${file} for SQL injection. Cite each line.`, { label: file, schema })))

phase('Report')
return { audited: found.filter(Boolean).length, flaws: found.flatMap(each => each?.flaws ?? []) }
"""
FIX = """async function run(wf, args) {
  const checks = [{ argv: ['grep', '-n', 'execute(sql, ', 'cart_api.py'], artifacts: ['cart_api.py'] }]
  const fixed = await wf.runAgent({ name: 'fix cart_api.py', prompt: 'Bind the parameters in cart_api.py.',
    isolation: 'worktree', verification: { checks } })
  await wf.artifact('summary', { file: 'cart_api.py', answer: fixed.finalText })
  return fixed.finalText
}
"""
RELEASE = """export const meta = { name: 'release-notes' }
const audience = { type: 'string', enum: ['customers', 'operators'] }
return ask('Who are these release notes for?', { schema: { type: 'object', required: ['audience'],
  properties: { audience, highlights: { type: 'array', items: { type: 'string' } } } } })
"""
QUERY = """def find(db, name):
    sql = f"SELECT * FROM items WHERE name = '{name}'"
    return db.execute(sql)
"""
BOUND = QUERY.replace('f"S', '"S').replace("'{name}'", "?").replace("(sql)", "(sql, [name])")
PLANS = {
    "backend": {
        "schema": (),
        "writer": ("schema",),
        "endpoint": ("writer",),
        "limits": ("schema",),
        "audit": (),
    },
    "frontend": {"button": (), "dialog": (), "progress": (), "help": ("button", "dialog")},
}
TITLES = {
    "schema": "Define the export's columns",
    "writer": "Stream rows as CSV",
    "endpoint": "Serve GET /orders.csv",
    "limits": "Cap an export at 1M rows",
    "audit": "Log who exported what",
    "button": "Add the Export button",
    "dialog": "Let users pick columns",
    "progress": "Show the download's progress",
    "help": "Write the help page",
}


def _work(id, needs):
    check = {
        "check_id": "tests",
        "command": "grep",
        "argv": ["-c", "def ", f"{id}.py"],
        "acceptance_indexes": [0],
    }
    requires = "published-interface" if id == "limits" else "verified-result"
    return {
        "work_id": id,
        "title": TITLES[id],
        "deliverable": f"{TITLES[id]}, in {id}.py.",
        "outputs": [f"{id}.py"],
        "acceptance": ["It defines its entry point"],
        "checks": [check],
        "dependencies": [{"work_id": each, "version": 1, "requires": requires} for each in needs],
    }


class Model:
    """Once `slow` is set, audits stay at work until the scene ends."""

    def __init__(self):
        self.slow = False
        self.failing = {"billing_jobs.py", "cart_forms.py"}

    def __call__(self, request):
        dice = random.Random(request.prompt + str(request.responses))
        time.sleep(dice.uniform(0.1, 0.9))
        usage = Tokens(dice.randrange(2000, 9000), dice.randrange(200, 900), dice.randrange(9000))
        said = self._team(request) if "team_snapshot" in request.tools else self._task(request, dice)
        if isinstance(said, str):
            return Reply(said, usage=usage)
        return Reply(calls=said, usage=usage) if said else Reply("Nothing to do for now.", usage=usage)

    def _task(self, request, dice):
        if request.prompt.startswith("Bind"):
            steps = [
                [Call("read", {"path": "cart_api.py"})],
                [Call("write", {"path": "cart_api.py", "content": BOUND})],
            ]
            return [*steps, "The query in find() now binds its parameter."][request.responses]
        file = request.prompt.split()[1]
        if file not in FILES:
            return "User input arrives through the *_api and *_forms modules."
        if not request.responses and request.tools:
            return [Call("read", {"path": file}), Call("search", {"pattern": "execute", "glob": file})]
        if self.slow and FILES.index(file) > 7:
            request.disconnected.wait()
        if file in self.failing:
            return "I could not tell."
        return json.dumps({"flaws": [f"{file}:2 builds SQL from name"] if dice.random() < 0.2 else []})

    def _team(self, request):
        role, _, id = who(request).partition(":")
        news, results = latest(request)
        if role == "lead":
            return [] if request.responses else [call for name in PLANS for call in self._hire(name)]
        if id:
            if id in ("writer", "progress"):
                request.disconnected.wait()
            if results:
                report = {
                    "outcome": "produced",
                    "artifacts": [{"path": f"{id}.py"}],
                    "summary": f"Wrote {id}.py.",
                }
                return [Call("team_work_report", report)]
            return [
                Call(
                    "write",
                    {"path": f"{id}.py", "content": "pass\n" if id == "dialog" else "def run(): ...\n"},
                )
            ]
        return list(self._member(role, news, results))

    def _hire(self, name):
        yield Call("team_member_create", {"name": name, "description": f"Owns the {name} of the export"})
        mission = {
            "member": name,
            "mission_id": name,
            "title": f"The export's {name}",
            "goal": f"Build the {name}.",
        }
        yield Call("team_mission_assign", mission | {"acceptance": ["Its checks pass"]})

    def _member(self, name, news, results):
        if "Your mission" in news:
            works = [_work(id, needs) for id, needs in PLANS[name].items()]
            yield Call(
                "team_plan_submit", {"mission_id": name, "expected_plan_revision": 0, "deliverables": works}
            )
            yield Call("team_dispatch_authorize", {"plan_revision": 1, "work_ids": list(PLANS[name])})
        for tool, arguments, text in results:
            if tool == "team_exec_check":
                run, work = json.loads(text), {"work_id": arguments["work_id"]}
                verdict = {"outcome": "accepted", "run_ids": [run["run_id"]]}
                yield Call(
                    "team_work_verify",
                    work | (verdict if run["ok"] else {"outcome": "rejected", "note": "It defines nothing."}),
                )
        for id in re.findall(r"'(\S+)' is produced", news):
            if id != "limits":
                yield Call(
                    "team_exec_check", {"work_id": id, "command": "grep", "argv": ["-c", "def ", f"{id}.py"]}
                )


@contextmanager
def scene():
    model = Model()
    with ExitStack() as stack:
        shop = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "shop"
        shop.mkdir()
        make_repository(shop, dict.fromkeys(FILES, QUERY))
        for name, text in ("security-audit", AUDIT), ("fix-injection", FIX), ("release-notes", RELEASE):
            (shop / ".claude/workflows").mkdir(parents=True, exist_ok=True)
            (shop / f".claude/workflows/{name}.js").write_text(text)
        os.environ.update(stack.enter_context(ModelServer(model)).env)
        prices = [{"provider": "*", "model": "*", "input": 3, "output": 15, "cache_read": 0.3}]
        runtime = stack.enter_context(Runtime(workspace=shop, model="openai-chat:scripted", prices=prices))
        writing = {"permissions": "write", "allow": ["grep *"]}
        fix = runtime.start("fix-injection", **writing)
        team = runtime.start_team(
            "Add CSV export to the orders page, with a row limit and an audit trail.", **writing
        )
        first = runtime.start("security-audit", args={"files": FILES[:14]})
        fix.wait(), first.wait()
        model.failing = {"cart_forms.py", "auth_forms.py"}
        linked = runtime.resume(first.id, args={"files": FILES[:18]})
        linked.wait()
        settled = {"accepted": 3, "awaiting_verification": 1, "rejected": 1, "executing": 2}
        until(lambda: settled.items() <= team.snapshot().team.counts.items())
        paused = runtime.start("security-audit", args={"files": FILES[:9]}, max_tokens=60_000)
        runtime.name_run(paused.id, "nightly-audit")
        paused.wait()
        model.slow = True
        audit = runtime.start("security-audit", args={"files": FILES}, max_cost=20)
        release = runtime.start("release-notes")
        until(lambda: audit.snapshot().cost.agents_completed >= 9 and runtime.capacity().used == 35)
        time.sleep(2)
        yield SimpleNamespace(**locals())


def main(folder):
    with scene() as s, serving(s.runtime) as site, browser() as chromium:
        page = chromium.new_page(viewport={"width": 1366, "height": 860})
        page.on("console", lambda message: print(message.text))
        page.on("pageerror", print)
        page.goto(site.page)
        audit, team, fix = (run.id for run in (s.audit, s.team, s.fix))

        def shoot(name, route, scheme="light"):
            page.emulate_media(color_scheme=scheme)
            page.evaluate("route => location.hash = route", route)
            page.wait_for_timeout(900)
            page.screenshot(path=folder / f"{name}.png")

        shoot("overview", "overview")
        for tab in ("timeline", "script", "log"):
            shoot(f"run-{tab}", f"run/{audit}/{tab}")
        shoot("run-linked", f"run/{s.linked.id}", "dark")
        shoot("run-paused", f"run/{s.paused.id}")
        shoot(
            "tasks",
            "|".join(f"task/{fix}/task-1/{tab}" for tab in ("conversation", "evidence", "diff", "usage")),
        )
        shoot("team-work", f"team/{team}/work")
        shoot("team", "|".join(f"team/{team}/{tab}" for tab in ("members", "graph")), "dark")
        shoot("team-plans", "|".join(f"team/{team}/{tab}" for tab in ("missions", "findings")))
        shoot("team-errors", "|".join(f"team/{team}/{tab}" for tab in ("errors", "cost")))
        shoot("member-and-work", f"member/{team}/frontend|work/{team}/schema")
        shoot("forms", f"new/run|new/team|run/{fix}/artifacts|run/nothing", "dark")
        shoot("workbench", f"overview|run/{audit}")
        page.set_viewport_size({"width": 1280, "height": 720})
        shoot("four", f"overview|run/{audit}|team/{team}|task/{audit}/task-12")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
