"""An answer on a worker must pass the validators of the host's output model."""

from pydantic import BaseModel, field_validator

from support.agents import PATIENCE
from support.model_server import MODELS
from support.runs import data_of


def test_a_worker_repairs_what_the_hosts_validator_rejects(workers, host, serve):
    serve(lambda request: '{"n": 4}' if "must be even" in request.prompt else '{"n": 3}')

    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def even(cls, n):
            assert n % 2 == 0, "must be even"
            return n

    async def workflow(wf):
        result = await wf.run_agent("Count", output_schema=Even)
        return [result.output.n, result.repaired]

    workers(1, shares_disk=True)
    run = host(ray="test", default_agent=None, model=MODELS["openai"]).start(workflow)
    assert run.wait(PATIENCE).result == [4, True]
    assert data_of(run, "agent-started")[0]["node"] == "node-1"
