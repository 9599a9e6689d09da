"""Jobs that take a size. Each checks its own outcome, so that a job which fails cannot look cheap."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import callboard
from support.capsules import capsule, shelve
from support.model_server import MODELS, Call
from support.teams import Stage, Team

from .jobs import command, ended, opened, script

FAN_OUT = "return (await parallel(Array.from({length: args}, (_, i) => () => agent(`task ${i}`)))).length"
JOBS = []


@dataclass
class Job:
    case: object
    usual: int
    given: object = None
    """Fills the folder first, in a process that is not measured."""
    model: object = None
    power: int = 1
    """The work that the job asks for grows as this power of its size."""


def job(usual, **more):
    def add(case):
        JOBS.append(Job(case, usual, **more))
        return case

    return add


def succeeds(*arguments):
    said = command(*arguments)
    assert said.startswith("exit 0"), said
    return said


def records(count):
    return [{"id": number, "text": "x" * 80} for number in range(count)]


@job(1000)
def tasks(count):
    assert ended(FAN_OUT, count).result == count


@job(200)
def chain_steps(count):
    body = "let n = 0; while (n < args) n = 1 + Number(await agent(`${n}`)); return n"
    assert ended(body, count).result == count


@job(300)
def tasks_with_one_scope(count):
    body = FAN_OUT.replace("${i}`", "${i}`, {writeScopes: ['src']}")
    assert ended(body, count, permissions="write").result == count


@job(300)
def phases(count):
    body = "for (let i = 0; i < args; i++) { phase(`p${i}`); await agent('p') } return args"
    assert ended(body, count).result == count


@job(15_000)
def args_records(count):
    assert ended("return args.length", records(count)).result == count


@job(15_000)
def result_records(count):
    body = "return Array.from({length: args}, (_, id) => ({id, text: 'x'.repeat(80)}))"
    assert len(ended(body, count).result) == count


@job(5000)
def log_lines(count):
    assert ended("for (let i = 0; i < args; i++) log(`line ${i}`)", count).event_count > count


@job(2000)
def lint_lines(count):
    from callboard.sandbox.lint.javascript import inspect

    # They declare nothing: QuickJS compiles a scope in time that grows as the square of its names.
    body = "".join(f"log(await agent('task {n}', {{label: 'a'}}))\n" for n in range(count))
    assert inspect(script(body), "a.js").source


def reader(request):
    """Reads another file each turn, since a model that repeats itself fails."""
    request.body.clear()
    turn = request.responses
    return Call("read", {"path": f"{turn}.txt"}) if turn < int(request.prompt.split()[0]) else "done"


# Each request carries the whole conversation so far.
@job(15, model=reader, power=2)
def conversation_turns(count):
    for turn in range(count):
        Path(f"{turn}.txt").write_text("a line of text\n" * 100)
    with callboard.Runtime(model=MODELS["openai"]) as runtime:
        run = runtime.start(source=script("return agent(`${args} turns`)"), args=count).wait()
    assert (run.result, run.cost.model_requests) == ("done", count + 1), run


@job(300)
def tool_calls(count):
    Path("a.txt").write_text("text")

    def agent(task):
        return str(sum(task.call_tool("read", path="a.txt")["ok"] for _ in range(count)))

    assert ended("return agent('p')", agent=agent).result == str(count)


@job(15)
def stored_runs(count):
    with opened() as runtime:
        for _ in range(count):
            assert runtime.start(source=script(FAN_OUT), args=3).wait().result == 3


@job(15, given=stored_runs)
def runs_and_doctor_of_runs(count):
    assert succeeds("runs", "--json").count('"runId"') >= 1
    succeeds("doctor")


@job(95)
def catalog_entries(count):
    for number in range(count):
        shelve(Path(".callboard"), capsule(f"w{number}"))
    assert f"w{count - 1}" in succeeds("list")


@job(6)
def team_works(count):
    with opened(stage := Stage(), permissions="shell") as runtime:
        team = Team(runtime, stage, runtime.start_team("Make files."))
        team.hire()
        works = [f"w{number}" for number in range(count)]
        team["ann"].delegate(*works)
        for work in works:
            team[work].produce()
            team["ann"].accept(work)


def interrupted_at_its_last_task(count):
    from support.agents import Gate

    gate, numbers = Gate(), itertools.count()
    with opened(lambda task: gate(task) if next(numbers) == count else "early") as runtime:
        body = FAN_OUT.replace("return", "const n =") + "; return [n, await agent('last')]"
        runtime.start(source=script(body), args=count)
        gate.wait_for(1)


@job(1000, given=interrupted_at_its_last_task)
def resume_tasks(count):
    done = []
    with opened(lambda task: done.append(task.prompt) or "late") as runtime:
        assert runtime.resume("last").wait().result == [count, "late"]
    assert done == ["last"]


@job(1000, given=tasks)
def show_and_events_of_tasks(count):
    assert "completed" in succeeds("show")
    assert succeeds("events").count("agent-completed") == count


@job(1000, given=tasks)
def doctor_of_tasks(count):
    succeeds("doctor")
