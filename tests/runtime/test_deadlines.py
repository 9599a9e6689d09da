"""`ask` with `timeoutMs` and `default`."""

import time
import zlib

import msgspec
import pytest

from callboard import BadInput
from callboard.actors.runs.script_calls import mark_of
from callboard.cli.render.summary import question_text
from callboard.protocol.scripts import Call
from support.agents import PATIENCE
from support.runs import data_of, dialect, error_of, finish, result_of, wait_for_event


def test_a_deadline_gives_the_default_or_throws(runtime):
    body = """return parallel([
      () => ask('A?', {timeoutMs: 1, default: false, schema: {type: 'boolean'}}),
      () => ask('B?', {timeoutMs: 1, default: null, schema: {type: 'boolean'}}).then(answer => [answer]),
      () => ask('C?', {timeoutMs: 1}).catch(error => error.code),
    ])"""
    run = runtime.start(source=dialect(body))
    done = run.wait(PATIENCE)
    assert done.result == [False, [None], "ASK_TIMEOUT"]
    assert "no option" not in str(done.warnings)
    closed = data_of(run, "question-answered") + data_of(run, "question-withdrawn")
    assert [each["timedOut"] for each in closed] == [True] * 3


def test_python_has_them_too(runtime):
    async def flow(wf, args):
        return await wf.ask("Go?", timeout_ms=1, default={"go": False})

    assert runtime.start(flow).wait(PATIENCE).result == {"go": False}


def test_a_restart_keeps_the_deadline_and_an_answer_in_time_wins(host):
    with host() as runtime:
        run = runtime.start(source=dialect("return ask('Go?', {timeoutMs: 600000, default: 'no'})"))
        wait_for_event(run, "question-asked")
        [question] = runtime.questions()
        assert question.deadline == question.asked_at + 600_000
        assert "UTC, it takes the default: no" in question_text(question)
        assert "(until " in run.snapshot().wait_reason
    run = (runtime := host()).resume(run.id)
    assert runtime.questions() == [question]
    runtime.answer(question.id, "yes")
    assert run.wait(PATIENCE).result == "yes"


def test_a_deadline_that_passes_with_no_host_still_counts(host, monkeypatch):
    with host() as runtime:
        run = runtime.start(source=dialect("return ask('Go?', {timeoutMs: 600000, default: 'no'})"))
        wait_for_event(run, "question-asked")
    monkeypatch.setattr(time, "time_ns", lambda real=time.time_ns: real() + 601 * 10**9)
    runtime = host()
    with pytest.raises(BadInput) as refusal:
        runtime.answer(runtime.questions()[0].id, "yes")
    assert refusal.value.code == "QUESTION_EXPIRED"
    assert runtime.resume(run.id).wait(PATIENCE).result == "no"


def test_a_linked_run_reuses_a_default_until_the_script_changes_it(runtime, tmp_path):
    body = "return [await ask('Go?', {timeoutMs: 1, default: 'no'}), await agent('p', {agentType: 'fail'})]"
    run = runtime.resume(finish(runtime, dialect(body)).run_id)
    assert run.wait(PATIENCE).result == ["no", None]
    assert data_of(run, "question-asked") == []
    (tmp_path / "new.js").write_text(dialect(body.replace("'no'", "'yes'")))
    assert runtime.resume(run.id, script=tmp_path / "new.js").wait(PATIENCE).result == ["yes", None]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("timeoutMs: '1h'", "timeoutMs"),
        ("timeoutMs: 1e300", "timeoutMs"),
        ("timeoutMs: 1, default: 'yes', schema: {type: 'boolean'}", "`default` does not fit"),
    ],
)
def test_bad_options_fail_before_anybody_is_asked(runtime, options, named):
    assert named in error_of(runtime, dialect(f"return ask('Go?', {{{options}}})"))


def test_a_default_with_no_deadline_is_a_warning(host):
    runtime = host(model="rehearsal")
    assert "rehearsal" in result_of(runtime, dialect("return ask('Go?', {default: 'no'})"))
    assert "no `timeoutMs`" in runtime.get("last").snapshot().warnings[-1]


def test_a_stored_call_whose_options_were_ignored_is_found_again():
    then = '{"question":"G\\u00f6 ö?","schema":{"minimum":1e+21}}'.encode()
    now = Call(1, "ask", msgspec.Raw(then[:-1] + b',"timeoutMs":5,"default":1}'), 0)
    assert mark_of(now).digest == zlib.crc32(then, zlib.crc32(b"ask"))
