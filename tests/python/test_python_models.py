"""Pydantic models as a Python workflow's args, and as its tasks' `output_schema`."""

import dataclasses
import datetime
import threading

import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator

from callboard import BadInput
from callboard.workflows.python import models
from support.agents import PATIENCE
from support.model_server import MODELS
from support.runs import dialect, result_of, wait_for_event


def at_least(least):
    """Models with one name and one JSON Schema, which only their validators tell apart."""

    class Count(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def enough(cls, n):
            if n < least:
                raise ValueError(f"must be {least} or more")
            return n

    return Count


def counting(least):
    async def run(wf, args):
        async def one(word):
            result = await wf.run_agent(word, output_schema=model)
            return result and result.output.n

        model = at_least(least)
        return await wf.parallel(map(one, args))

    return run


def number(task):
    return {"n": int(task.prompt)}


def test_output_is_an_instance_and_the_result_is_still_data(host):
    class Due(BaseModel):
        model_config = ConfigDict(strict=True)
        day: datetime.date = Field(alias="dueOn")

    async def run(wf):
        first = await wf.run_agent("a", output_schema=Due)
        second = await wf.wait(await wf.spawn_agent("b", output_schema=Due))
        assert first.output == second.output == Due(dueOn=datetime.date(2030, 1, 2))
        assert (await wf.run_agent("c", output_schema={"type": "object"})).output == first.structured
        assert (await wf.run_agent("d")).output is None
        return first

    done = host({"echo": lambda task: {"dueOn": "2030-01-02"}}).start(run).wait(PATIENCE)
    assert (done.error, done.result["structured"]) == (None, {"dueOn": "2030-01-02"})
    assert "output" not in done.result


def test_each_calls_own_validators_ask_for_the_repair(host, serve):
    server = serve(lambda request: '{"n": 7}' if "or more" in request.prompt else '{"n": 2}')

    async def run(wf):
        results = await wf.parallel(wf.run_agent("Count", output_schema=at_least(n)) for n in (1, 5, 9))
        return [result and [result.output.n, result.repaired] for result in results]

    done = host(default_agent=None, model=MODELS["openai"]).start(run).wait(PATIENCE)
    assert done.result == [[2, False], [7, True], None]
    assert "even after one repair: $.n: Value error, must be 9 or more" in done.outcome.errors[0].message
    assert len(server.requests) == 5


@pytest.mark.parametrize("fault", ["raised KeyError", "did not return"])
def test_a_broken_validator_fails_its_task_and_pays_for_no_repair(host, serve, monkeypatch, fault):
    server, let_go = serve(lambda request: '{"n": 2}'), threading.Event()

    class Broken(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def look_up(cls, n):
            return let_go.wait() if fault == "did not return" else {}[n]

    async def run(wf):
        return await wf.run_agent("Count", output_schema=Broken)

    if fault == "did not return":
        monkeypatch.setattr(models, "VALIDATOR_SECONDS", 0.05)
    done = host(default_agent=None, model=MODELS["openai"]).start(run).wait(PATIENCE)
    let_go.set()
    assert (done.result, len(server.requests)) == (None, 1)
    assert f"Broken {fault}" in done.outcome.errors[0].message


def test_validators_and_output_come_back_after_an_interruption(host):
    def slow(task):
        return number(task) if task.prompt == "6" else task.cancelled.wait()

    workflow = counting(5)
    with host({"echo": slow}) as first:
        run = first.start(workflow, args=["6", "7", "1"])
        wait_for_event(run, "agent-completed")
    done = host({"echo": number}, workflows=[workflow]).resume(run.id).wait(PATIENCE)
    assert (done.run_id, done.result) == (run.id, [6, 7, None])


def test_a_linked_run_asks_again_only_for_what_the_validators_now_reject(host):
    asked = []

    def agent(task):
        asked.append(task.prompt)
        return {"n": int(task.prompt) * asked.count(task.prompt)}

    runtime = host({"echo": agent})
    first = runtime.start(counting(1), args=["6", "3", "8"]).wait(PATIENCE)
    second = runtime.resume(first.run_id, script=counting(5), args=["6", "3", "8", "9"]).wait(PATIENCE)
    assert (first.result, second.result) == ([6, 3, 8], [6, 6, 8, 9])
    assert sorted(asked[3:]) == ["3", "9"]
    assert "must be 5 or more" in second.warnings[0]


def test_a_delivered_answer_that_no_longer_passes_is_named(host):
    def asking(least):
        async def run(wf):
            result = await wf.run_agent("3", output_schema=at_least(least))
            await wf.ask("Go on?")
            return result.output

        return run

    with host({"echo": number}) as first:
        run = first.start(asking(1))
        wait_for_event(run, "question-asked")
    second = host({"echo": number}, workflows=[asking(5)])
    second.answer(second.questions()[0].id, "yes")
    error = second.resume(run.id).wait(PATIENCE).error
    assert "--redo task-1" in error
    assert "[OUTPUT_REJECTED]" in error


def test_a_rehearsal_gives_instances_that_no_validator_has_seen(host):
    class Tally(BaseModel):
        counts: list[at_least(10**6)] = Field(min_length=1)

    async def run(wf):
        return (await wf.run_agent("Count", output_schema=Tally)).output.counts[0].n

    done = host(model="rehearsal", default_agent=None).start(run).wait(PATIENCE)
    assert (done.error, type(done.result)) == (None, int)


class Order(BaseModel):
    day: datetime.date = Field(alias="dueOn")


@dataclasses.dataclass
class Basket:
    orders: list[Order]
    since: datetime.date


def test_args_may_be_models_and_dataclasses(runtime):
    day = datetime.date(2030, 1, 2)
    basket, data = Basket([Order(dueOn=day)], day), {"orders": [{"dueOn": str(day)}], "since": str(day)}
    assert result_of(runtime, dialect("return args"), args=basket) == data
    assert result_of(runtime, dialect("return args"), args=basket.orders) == data["orders"]
    with pytest.raises(BadInput, match="not JSON data"):
        runtime.start(source=dialect("return args"), args=Order)

    async def run(wf: "Undefined", args: "Basket"):  # noqa: F821
        return [args == basket, wf.args]

    assert runtime.start(run, args=basket).wait(PATIENCE).result == [True, data]
    error = runtime.start(run, args=data | {"since": "soon"}).wait(PATIENCE).error
    assert "The args do not fit Basket:\n$.since: Input should be a valid date" in error
