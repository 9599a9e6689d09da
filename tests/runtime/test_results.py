"""Rows into a run with `readRows`, and its results out of it."""

import asyncio
import csv
import gzip
import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from callboard import connect
from callboard.cli import main
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.model_server import Error, Reply, Tokens
from support.runs import dialect, finish, result_of, wf

PRICED = {
    "default_agent": None,
    "model": "openai-chat:m",
    "prices": [{"provider": "*", "model": "m", "input": 1000, "output": 1000}],
}


@pytest.fixture
def printed(tmp_path):
    def printed(*words):
        root = ["--root", str(tmp_path / ".callboard")]
        done = CliRunner().invoke(main, [*root, "results", *words], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        text = done.stdout_bytes.decode()
        if "csv" in words:
            return list(csv.DictReader(io.StringIO(text, newline="")))
        return [json.loads(line) for line in text.splitlines()]

    return printed


def test_every_form_of_workflow_reads_rows(runtime, tmp_path):
    (tmp_path / "in.csv").write_text("Title\n\nid;__proto__\n1;x\n")
    (tmp_path / "in.jsonl").write_text('{"id": 12345678901234567890}\n')
    rows = [{"id": "1", "__proto__": "x"}]

    async def workflow(wf, args):
        return [await wf.read_rows(Path("in.csv"), header=3), await wf.read_rows("in.jsonl")]

    assert result_of(runtime, dialect("return Promise.all(['in.csv'].map(readRows))")) == [rows]
    assert result_of(runtime, wf("return wf.readRows('in.csv', {delimiter: ';'})")) == rows
    assert runtime.start(workflow).wait(PATIENCE).result == [rows, [{"id": 12345678901234567890}]]
    calls = "[['none.csv'], ['../in.csv'], ['in.csv', {'sep\"': ';'}], ['in.csv', {header: 2}]]"
    codes = result_of(
        runtime, dialect(f"return Promise.all({calls}.map(c => readRows(...c).catch(e => e.code)))")
    )
    assert codes == ["FILE_NOT_FOUND", "PATH_OUTSIDE_WORKSPACE", "BAD_CALL", "BAD_ROWS"]


def test_a_linked_run_has_a_row_for_each_task_with_what_it_cost(host, serve, printed):
    broken = {"b"}

    def model(request):
        if request.prompt[0] in broken:
            return Error(400, "No good")
        return Reply('{"n": 1}' if len(server.requests) > 1 else "One.", usage=Tokens(90, 10))

    server, runtime = serve(model), host(**PRICED)
    schema = "{type: 'object', properties: {n: {type: 'integer'}}, required: ['n']}"
    script = dialect(f"phase('P'); for (const label of 'ab') await agent(label, {{label, schema: {schema}}})")
    first = finish(runtime, script)
    a, b = printed()
    assert (a["name"], a["phase"], a["structured"], a["repaired"]) == ("a", "P", {"n": 1}, True)
    assert (a["usage"]["totalTokens"], a["cost"], a["currency"], a["error"]) == (200, 0.2, "USD", None)
    assert (b["status"], b["structured"], b["cost"], "No good" in b["error"]) == ("failed", None, None, True)
    assert printed("--status", "failed") == [b]

    broken.clear()
    rows = list(runtime.resume(first.run_id).results())
    assert [(row.name, row.status, row.reused_from, row.cost) for row in rows] == [
        ("a", "completed", first.run_id, 0.2),
        ("b", "completed", None, 0.1),
    ]


def test_rows_come_as_tasks_end_and_through_a_pause(runtime, gate, printed, tmp_path):
    slow = "agent('slow', {agentType: 'gate'})"
    run = runtime.start(source=dialect(f"await Promise.all([{slow}, agent('quick')]); await agent('last')"))
    remote = connect(tmp_path / ".callboard").get(run.id)
    rows = remote.results()
    assert next(rows).name == "quick"
    run.pause()
    assert [row["name"] for row in printed()] == [row.name for row in run.results(follow=False)] == ["quick"]

    async def names():
        gate.open()
        await run.aresume()
        return [row.name async for row in remote.results()]

    assert asyncio.run(names()) == ["quick", *(row.name for row in rows)] == ["quick", "slow", "last"]
    assert [row["name"] for row in printed("--ordered", "--follow")] == ["slow", "quick", "last"]


def answered(host, answers):
    runtime = host({"echo": lambda task: answers[int(task.prompt)]})
    finish(
        runtime, dialect(f"for (let i = 0; i < {len(answers)}; i++) await agent('' + i, {{schema: {{}}}})")
    )


def test_structured_fields_are_columns(host, printed):
    many = {f"key{at}": at for at in range(300)}
    answers = [{"to": None, "status": "new"}, {"to": {"city": "Łódź"}, "tags": ["a"], "n": -1.5}, [1], many]
    answered(host, answers)
    rows = printed("--format", "csv")
    columns = ["structured.status", "to.city", "tags", "n", "structured"]
    assert list(rows[0])[:11] == ["taskId", "name", "phase", "status", "text", *columns, "error"]
    assert [[row[name] for name in columns] for row in rows] == [
        ["new", "", "", "", ""],
        ["", "Łódź", '["a"]', "-1.5", ""],
        ["", "", "", "", "[1]"],
        ["", "", "", "", json.dumps(many, separators=(",", ":"))],
    ]


def test_no_cell_is_a_formula(host, printed):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " \n=1", "＝1", "-1\n+2"]
    plain = ["-12.5", "a=b", 'say "no",\r\nthen go']
    answered(host, [{"=key": text} for text in formulas + plain])
    assert [row["'=key"] for row in printed("--format", "csv")] == [f"'{text}" for text in formulas] + plain
    assert [row["structured"]["=key"] for row in printed()] == formulas + plain


@pytest.mark.parametrize(
    "sample", sorted(Path(__file__).parents[1].glob("stores/*.gz")), ids=lambda p: p.name
)
def test_stored_runs_and_teams_have_a_row_for_each_ended_task(sample, tmp_path, printed):
    (tmp_path / ".callboard" / "store").mkdir(parents=True)
    (tmp_path / ".callboard" / "store" / "data.mdb").write_bytes(gzip.decompress(sample.read_bytes()))
    reader = Reader(tmp_path / ".callboard")
    expected = {
        run.run_id: {
            id: (task.name, task.phase or "", task.result.status)
            for id, task in reader.state(run.run_id).tasks.items()
            if task.result
        }
        for run in reader.runs()
    }
    assert sum(map(len, expected.values())) > 5
    for run_id, tasks in expected.items():
        rows = printed(run_id, "--format", "csv")
        assert {row["taskId"]: (row["name"], row["phase"], row["status"]) for row in rows} == tasks
