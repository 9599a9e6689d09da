import json

import pytest

from callboard.cli.render.summary import summary
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.model_server import MODELS
from support.runs import dialect, finish

SCHEMA = json.dumps({"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]})
SCRIPT = (
    f"return parallel(['clean', 'prose', 'sorry'].map(p => () => agent(p, {{label: p, schema: {SCHEMA}}})))"
)
ANSWERS = {"clean": '{"label": "a"}', "prose": "It is b.", "sorry": "Sorry, I cannot tell."}


@pytest.mark.parametrize("refusal", ["NO_ANSWER", '{"label": "NO_ANSWER"}'])
def test_a_repair_is_shown_and_may_find_no_answer(refusal, host, serve, tmp_path):
    def model(request):
        if request.prompt in ANSWERS:
            return ANSWERS[request.prompt]
        assert "NO_ANSWER" in request.system
        return refusal if "Sorry" in request.prompt else '{"label": "b"}'

    serve(model)
    runtime = host(default_agent=None, model=MODELS["openai"])
    done = finish(runtime, dialect(SCRIPT))
    assert done.result == [{"label": "a"}, {"label": "b"}, None]
    sorry = done.outcome.results[2]
    assert (sorry.status, sorry.final_text) == ("failed", ANSWERS["sorry"])
    assert "found no answer" in sorry.error
    again = runtime.resume(done.run_id).wait(PATIENCE)
    assert again.cost.cache_hits == 2
    for run in (done, again):
        assert [result.name for result in run.outcome.results if result.repaired] == ["prose"]
        text = summary(run, Reader(tmp_path / ".callboard"))
        assert "Format repaired in 1 task: prose" in text
        assert "--permissions write" in text
