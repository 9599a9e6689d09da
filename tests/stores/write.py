"""Writes the sample store of the present format: python tests/stores/write.py NAME

A sample that has been released is never written again. Later releases must open it and resume its runs.
"""

import gzip
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from callboard import Runtime
from support.model_server import MODELS, Call, ModelServer
from support.runs import wait_for_event
from support.team_model import TeamModel, deliverable, who

SCRIPT = """export const meta = {name: 'sample', phases: [{title: 'Work'}]}
phase('Work')
log('grüß dich')
const data = await agent('{"n": 1}', {agentType: 'work', label: 'data', schema: {type: 'object'}})
const verification = {minFinalTextChars: 1, checks: [{argv: ['true']}]}
await agent('long', {agentType: 'work'})
const flaky = await agent(args.flaky, {agentType: 'work', verification})
return [data, flaky, args.model && await agent('talk'), args.ask && await ask('Go on?')]
"""


def work(task):
    if task.prompt == "break":
        raise ValueError("broken")
    return "long " * 2000 if task.prompt == "long" else task.prompt


def answer(request):
    if request.wire == "openai" and who(request) != "work:open":
        return team_model(request)
    if not request.tool_results:
        return Call("read", {"path": "no-such-file"})
    return str(request.disconnected.wait())


with tempfile.TemporaryDirectory() as root, ModelServer(answer) as server:
    os.environ.update(server.env)
    # Every system has this workspace, which a resume needs.
    with Runtime(root, "/tmp", agents={"work": work}, model=MODELS["anthropic"], allow=["true"]) as runtime:
        terms = {"model": MODELS["openai"], "permissions": "write", "allow": ["test *"]}
        with tempfile.TemporaryDirectory() as workspace:
            team_model = TeamModel([deliverable("done")])
            runtime.start_team("Finish.", workspace=workspace, **terms).wait()
        team_model, asked = TeamModel([deliverable("open")]), len(server.requests)
        wait_for_event(runtime.start_team("Be interrupted.", **terms), "turn-ended", 2)
        server.wait_until(lambda: len(server.requests) == asked + 6)
        runtime.start(source=SCRIPT, args={"flaky": "fine"}, key="first").wait()
        partial = runtime.start(source=SCRIPT, args={"flaky": "break"}).wait()
        runtime.resume(partial.run_id).wait()
        wait_for_event(runtime.start(source=SCRIPT, args={"flaky": "fine", "ask": True}), "question-asked")
        runtime.start(source=SCRIPT, args={"flaky": "fine", "model": True}, max_tokens=10**6)
        server.wait_until(lambda: len(server.requests) == asked + 8)
    data = Path(root, "store", "data.mdb").read_bytes()
Path(__file__).with_name(f"{sys.argv[1]}.mdb.gz").write_bytes(gzip.compress(data, mtime=0))
