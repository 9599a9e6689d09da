"""The workbench's GET routes, on a root with real runs and a team."""

import os
import re
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient
from test_web_streams import messages

from callboard import Runtime, Workbench
from callboard.storage.reader import Reader
from support.agents import PATIENCE, echo, fail
from support.command import REPOSITORY
from support.model_server import Call, ModelServer, Reply, Tokens
from support.runs import dialect, make_repository, wait_for_event, wf
from support.team_model import TeamModel, deliverable
from support.workbench import listening

LONG = "word " * 30_000
FIX = wf("""
const fixed = await wf.phase('Mend', () => wf.runAgent({name: 'fix', prompt: 'Fix', isolation: 'worktree'}))
wf.log('Mended')
await wf.artifact('summary', {file: args.file})
return fixed.finalText.length
""")
TEXTS = dialect("""log('A line')
await agent('t', {agentType: 'json', schema: {type: 'object'}})
await parallel([() => agent('t', {agentType: 'fail'})])
""")
CHECK = {"check_id": "c", "command": "grep", "argv": ["-c", "Made", "b.txt"], "acceptance_indexes": [0]}
TEAM = TeamModel(
    [deliverable("a"), deliverable("b", checks=[CHECK])],
    lambda id, repair: {f"{id}.txt": "Made." if repair or id == "a" else "Not yet."},
)


def script(request):
    if request.prompt.startswith("Fix"):
        return (
            LONG if request.responses else Reply(calls=[Call("write", {"path": "a.py", "content": "new\n"})])
        )
    if request.prompt == "Count":
        return Reply("One.", usage=None if request.model == "silent" else Tokens(1_000_000, 0))
    return TEAM(request)


def client_of(app, **options):
    headers = {"authorization": f"Bearer {app.token}"}
    return TestClient(app, "http://localhost", headers=headers, **options)


def code_of(response):
    return response.status_code, response.json()["error"]["code"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    make_repository(folder, {"a.py": "old\n"})
    (folder / ".claude/workflows").mkdir(parents=True)
    (folder / ".claude/workflows/test.js").write_text(dialect("return 1"))
    prices = [
        {"provider": "*", "model": "dollars", "input": 2, "output": 2},
        {"provider": "*", "model": "euros", "input": 3, "output": 3, "currency": "EUR"},
    ]
    with ModelServer(script) as model, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("CALLBOARD_")]:
            patch.delenv(name)
        for name, value in (model.env | {"HOME": str(folder.parent)}).items():
            patch.setenv(name, value)
        # A list of runs that was slow to build would be kept, and hide the runs that a test adds.
        patch.setattr("callboard.host.web.context._CHEAP_SECONDS", PATIENCE)
        settings = {"model": "openai-chat:scripted", "prices": prices, "grace_seconds": PATIENCE}
        agents = {"echo": echo, "fail": fail, "json": lambda task: "{}"}
        with Runtime(workspace=folder, agents=agents, **settings) as runtime:
            fix = runtime.start(source=FIX, args={"file": "a.py"}, permissions="write")
            assert fix.wait(PATIENCE).status == "completed", fix.snapshot().error
            team = runtime.start_team("Make it.", permissions="write", allow=["test *", "grep *"])
            assert team.wait(PATIENCE).status == "completed"
            texts = runtime.start(source=TEXTS)
            texts.wait(PATIENCE)
            asking = runtime.start(source=dialect("return ask('Why? ' + 'x'.repeat(1000))"))
            wait_for_event(asking, "question-asked")
            app = Workbench(runtime)
            client = client_of(app)

            def get(path, **parameters):
                response = client.get(path, params=parameters)
                assert response.status_code == 200, response.text
                return response.json()

            yield SimpleNamespace(**locals())


def addresses(world):
    """Each GET route, with its path filled in."""
    for route in world.app.routes:
        if "GET" in route.methods:
            path = route.path_format
            of_team = path.startswith("/teams")
            name = "maker" if of_team else "app.min.js" if "assets" in path else "summary"
            id = "a" if of_team else world.runtime.questions()[0].id
            run = world.team if of_team else world.fix
            parts = {"run": run.id, "task": "task-1", "number": 0, "name": name, "id": id, "other": "last"}
            if path.endswith(("{field}", "/answer", "/error")):
                seq = world.get(f"/runs/{world.texts.id}/log")["items"][-1]["seq"]
                task = "task-2" if path.endswith("/error") else "task-1"
                parts = {"run": world.texts.id, "task": task, "seq": seq, "field": "message"}
            yield path, parts


def test_no_get_writes_or_calls_a_model(world):
    reader, paths = Reader(world.runtime.root), [path.format(**parts) for path, parts in addresses(world)]
    before = reader.revision(), len(world.model.requests)
    assert len(paths) > 20
    with listening(world.app) as port:
        for path in paths:
            if path.endswith("/events"):
                with messages(f"http://127.0.0.1:{port}{path}", world.app.token) as stream:
                    assert next(stream)["data"]
            elif path != "/state/detail":
                assert world.client.get(path).status_code == 200, path
            else:
                for section in ("findings", "errors", "usage", "runs"):
                    assert world.get(path, section=section)["page"] == 1
            assert (reader.revision(), len(world.model.requests)) == before, path


def test_the_manual_has_every_route(world):
    manual = (REPOSITORY / "docs/workbench.md").read_text()
    assert [r.path_format for r in world.app.routes if f"`{r.path_format}`" not in manual] == []


def test_the_overview(world):
    health, state = world.get("/health"), world.get("/state")
    assert (health["ok"], health["readOnlyReason"], health["durability"]) == (True, None, "fsync")
    assert state["revision"] == Reader(world.runtime.root).revision()
    assert (state["runs"][0]["runId"], state["capacity"]["limit"]) == (world.asking.id, 35)
    assert [member["name"] for member in state["members"]] == ["lead", "maker"]
    assert {work["workId"]: work["state"] for work in state["works"]} == {"a": "accepted", "b": "accepted"}
    [question] = state["questions"]
    assert len(question["text"]) <= 200
    assert len(world.get(f"/questions/{question['id']}")["text"]) == 1005
    assert "test" in [entry["name"] for entry in world.get("/catalog")["entries"]]
    assert "callboard_resident_slots_limit 35" in world.client.get("/metrics").text
    assert state["pageRevision"] in world.client.get("/").text


def test_details_are_filtered_and_paged(world):
    def detail(section, **parameters):
        return world.get("/state/detail", section=section, **parameters)

    assert [run["runId"] for run in detail("runs", kind="running")["items"]] == [world.asking.id]
    last = detail("runs", page_size=1, page=len(world.runtime.runs()))
    assert (last["items"][0]["runId"], last["pages"]) == (world.fix.id, last["total"])
    assert detail("runs", page=99)["items"] == []
    works = detail("usage", kind="work", team=world.team.id, owner="maker")["items"]
    assert [row["name"] for row in works] == ["a", "b"]
    assert [row["name"] for row in detail("usage", owner="maker")["items"]] == ["maker"]
    team = world.get(f"/teams/{world.team.id}")
    assert detail("errors", owner="maker")["total"] == team["errors"] > 0
    assert detail("errors", owner="nobody")["total"] == 0
    assert detail("findings")["total"] == sum(team["findings"].values())


def test_a_run_and_its_documents(world):
    at = f"/runs/{world.fix.id[:12]}"
    run = world.get(at)
    assert run["phases"] == [{"name": "Mend", "status": "completed", "counts": {"completed": 1}}]
    assert (run["artifacts"], run["usage"]["requests"]) == (["summary"], 2)
    assert world.get(f"{at}/script")["text"] == FIX
    assert world.get(f"{at}/args")["text"] == '{\n  "file": "a.py"\n}'
    assert world.get(f"{at}/result")["text"] == str(world.fix.snapshot().result)
    assert world.get(f"/runs/{world.asking.id}/result")["present"] is False
    assert "a.py" in world.get(f"{at}/artifacts/summary")["text"]
    assert "Mended" in str(world.get(f"{at}/log")["items"])


def test_a_tasks_conversation_and_diff(world):
    at = f"/runs/{world.fix.id}/tasks/fix"
    task = world.get(at)
    assert (task["conversation"][0]["text"], task["hasWorktree"]) == ("Fix", True)
    assert "write" in [each.get("tool") for each in task["conversation"]]
    [answer] = world.get(at, start=task["total"] - 1)["conversation"]
    assert len(answer["text"]) <= 10_000 < answer["size"]
    first = world.get(f"{at}/remarks/{task['total'] - 1}")
    rest = world.get(f"{at}/remarks/{task['total'] - 1}", offset=first["next"])
    assert ((first["text"] + rest["text"]).strip(), rest["next"]) == (LONG.strip(), None)
    assert "-old\n+new" in world.get(f"{at}/diff")["patch"]["text"]


def test_a_team_down_to_a_leaf(world):
    at = f"/teams/{world.team.id}"
    team = world.get(at)
    assert (team["counts"], team["summary"]) == ({"accepted": 2}, "All is verified.")
    member = world.get(f"{at}/members/maker", page=2, page_size=1)
    [row] = member["works"]["items"]
    assert (row["workId"], member["missions"][0]["title"]) == ("b", "Make it")
    assert [each["outcome"] for each in world.get(f"{at}/works/b")["verdicts"]] == ["rejected", "accepted"]
    leaf = world.get(f"/runs/{world.team.id}/tasks/{row['taskId']}")
    assert (leaf["member"], leaf["workId"]) == ("maker", "b")
    for task in world.get(f"/runs/{world.team.id}/tasks")["items"]:
        assert world.get(f"/runs/{world.team.id}/tasks/{task['taskId']}")["total"] > 0


def test_usage_is_null_if_unknown_counted_once_and_split_by_currency(world, monkeypatch):
    for name, value in world.model.env.items():
        monkeypatch.setenv(name, value)
    models = "['dollars', 'euros', 'unpriced', 'silent']"
    body = f"await parallel({models}.map(m => () => agent('Count', {{model: 'openai-chat:' + m}})))"
    first = world.runtime.start(source=dialect(f"{body}; if (!args) throw Error('Again')"))
    assert "Again" in first.wait(PATIENCE).error
    again = world.runtime.resume(first.id, args=True)
    assert again.wait(PATIENCE).cost.cache_hits == 4
    revision = Reader(world.runtime.root).revision()
    rows = world.get("/state/detail", section="usage", page_size=50)["items"]
    rows = {row["name"].split(":")[-1]: row for row in rows if row["runId"] == first.id}
    costs = {"dollars": {"USD": 2}, "euros": {"EUR": 3}, "unpriced": None, "silent": None}
    assert {name: row["cost"] for name, row in rows.items()} == costs
    assert (rows["silent"]["usage"], rows["silent"]["unmeasuredRequests"]) == (None, 1)
    assert world.get(f"/runs/{again.id}")["usage"]["cost"] is None
    total = world.get("/state")["usage"]
    assert (total["cost"], total["requests"]) == ({"USD": 2, "EUR": 3}, len(world.model.requests))
    assert Reader(world.runtime.root).revision() == revision


@pytest.mark.parametrize(
    ("address", "named"),
    [
        ("/state?colour=red", "colour"),
        ("/state/detail", "section"),
        ("/state/detail?section=gossip", "section"),
        ("/state/detail?section=findings&kind=gossip", "kind"),
        ("/state/detail?section=errors&team=nobody", "team"),
        ("/state/detail?section=usage&kind=model&owner=maker", "owner"),
        ("/state/detail?section=runs&owner=maker", "owner"),
        ("/state/detail?section=runs&page=0", "page"),
        ("/state/detail?section=runs&page_size=51", "page_size"),
        ("/runs/last/tasks?page_size=201", "page_size"),
        ("/runs/last/tasks?status=odd", "status"),
        ("/runs/last/script?offset=-1", "offset"),
        ("/runs/last/log?page=nan", "page"),
        ("/runs/last/events?after=99999", "after"),
    ],
)
def test_a_bad_parameter_is_named(world, address, named):
    response = world.client.get(address)
    assert code_of(response) == (400, "BAD_PARAMETER")
    assert f"`{named}`" in response.json()["error"]["message"]


def test_what_is_not_there_is_a_404_whatever_it_is_called(world):
    for path, parts in addresses(world):
        for part in re.findall(r"{(\w+)}", path):
            for odd in ("nothing", "%00", "%FF%F0%9F%98%80", "9" * 5000, "%2E%2E%2Fa.py"):
                response = world.client.get(path.format(**parts | {part: odd}))
                assert response.status_code == 404, (path, part, odd[:20], response.text[:200])
    assert code_of(world.client.get(f"/teams/{world.fix.id}")) == (400, "NOT_A_TEAM")
