"""A Python workflow runs while another thread is in the middle of an import."""

import sys
from types import ModuleType

from support.agents import PATIENCE


def test_a_half_imported_pydantic_does_not_fail_a_call(host, monkeypatch):
    """The first run on a model imports it, perhaps as the host takes up a Python workflow."""

    async def run(wf):
        return await wf.parallel([shout(wf)])

    async def shout(wf):
        return (await wf.run_agent("Hello")).final_text

    runtime = host({"shout": lambda task: task.prompt.upper()}, default_agent="shout")
    for name in ("pydantic", "pydantic.main"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    done = runtime.start(run).wait(PATIENCE)
    assert (done.status, done.result) == ("completed", ["HELLO"])
