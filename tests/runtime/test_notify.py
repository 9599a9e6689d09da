"""`notify`: what a webhook is posted, and when."""

import json
import logging
import re

import pytest

from callboard import BadInput
from callboard.host.live import notifier
from callboard.host.operations.doctor import diagnose
from callboard.host.project.grants import grants_of
from callboard.host.project.inputs import project_settings
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.model_server import MODELS, Call
from support.runs import dialect, finish
from support.teams import Team
from support.webhook import SECRET, Webhook
from support.workers import until


@pytest.fixture
def hook():
    with Webhook() as hook:
        yield hook


def test_a_question_and_the_end_are_posted_to_each_webhook(host, hook):
    with Webhook() as other, host(notify=[hook.url, other.url]) as runtime:
        body = (
            "await agent('p', {agentType: 'fail'}); return ask('Ship it?', {timeoutMs: 1e6, default: 'no'})"
        )
        run = runtime.start(source=dialect(body))
        asked = hook.next()
        assert (asked["runId"], asked["status"], asked["event"]) == (run.id, "running", "question")
        assert f"callboard answer {asked['question']['id']} VALUE" in asked["text"]
        assert re.search("`Ship it\\?`.*takes the default, `no`", asked["text"], re.DOTALL)
        runtime.answer(asked["question"]["id"], "yes")
        ended = hook.next()
        assert (ended["status"], ended["outcome"], ended["resultSummary"]) == ("completed", "partial", "yes")
        assert "0 of 1 tasks completed, 1 failed" in ended["text"]
        assert [other.next(), other.next()] == [asked, ended]
    assert hook.posts.empty()
    assert Reader(runtime.root).notices() == []


def test_only_what_needs_a_person_is_posted(host, hook):
    with host(notify=hook.url, approval_mode="always", approver=lambda _: True) as runtime:
        finish(runtime, dialect("return 'by the approver'"))
        finish(runtime, dialect("return 'at once'"), approved=True, attended=True)
        finish(runtime, dialect("return 'silent'"), notify=[])
        run = runtime.start(source=dialect("return 'by a person'"), attended=True)
        assert [hook.next()["resultSummary"] for _ in range(2)] == ["by the approver", "at once"]
        approval = hook.next()
        assert approval["question"]["kind"] == "run"
        assert "by a person" not in json.dumps(approval)
        run.pause()
    assert hook.posts.empty()
    # With no actor, and in a host that has no webhook of its own.
    host().get(run.id).stop("Enough.")
    assert hook.next()["status"] == "stopped"


def test_a_team_that_pauses_itself_is_posted(host, hook):
    runtime = host({"idle": lambda task: "Hm."})
    run = runtime.start_team("Make it.", lead="idle", notify=[hook.url])
    paused = hook.next()
    assert (paused["runId"], paused["status"], paused["pausedFor"]) == (run.id, "paused", "stalled")
    assert "callboard team instruct" in paused["text"]


def test_a_teams_pass_in_doubt_is_not_posted_as_proof(host, hook, tmp_path):
    Team.finished_in_doubt(host, tmp_path, notify=hook.url)
    ended = hook.next()
    assert (ended["status"], ended["outcome"]) == ("completed", "partial")
    assert "completed, but in part or without proof: `Done.`" in ended["text"]
    assert "1 of 1 works accepted (1 unverified)" in ended["text"]


def test_a_models_words_cannot_mention_link_or_format(host, hook, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-0123456789abcdefnotify")
    words = f"`\n# @everyone <!channel> <@U1> *b* [x](https://evil.test) \u202e {key} " + "x" * 9000
    runtime = host({"echo": lambda task: words}, notify=[hook.url])
    run = runtime.start(source=dialect("const said = await agent('p'); await ask(said); throw Error(said)"))
    asked = hook.next()
    runtime.answer(asked["question"]["id"], "ok")
    for post in (asked, hook.next()):
        text = post["text"]
        assert post["content"] == text
        assert len(text) < 2000
        assert key not in json.dumps(post)
        assert not re.search("[@<>\u202e]|://", text)
        assert "*b*" in text
        assert not re.search(r"[*#\[]", re.sub("`[^`\n]+`", "", text))
    assert run.wait(PATIENCE).status == "failed"


def test_failures_are_retried_in_order_and_a_refusal_is_given_up(host, hook, caplog):
    caplog.set_level(logging.DEBUG)
    hook.statuses = [503, 404]
    with host(notify=[hook.url]) as runtime:
        first, second = (finish(runtime, dialect("return 1")).run_id for _ in range(2))
        posts = [hook.next() for _ in range(3)]
    assert [post["runId"] for post in posts] == [first, first, second]
    assert posts[0] == posts[1]
    assert "Gave up" in caplog.text
    assert "HTTP 404" in caplog.text
    assert SECRET not in caplog.text
    assert Reader(runtime.root).notices() == []


def test_a_silent_webhook_holds_up_nothing_and_the_next_host_posts_again(host, hook, monkeypatch, tmp_path):
    hook.answering.clear()
    with monkeypatch.context() as patch, Webhook() as other, host(notify=[hook.url, other.url]) as runtime:
        patch.setattr(notifier, "CLOSING_SECONDS", 0.5)
        run = runtime.start(source=dialect("return agent('done')"))
        assert run.wait(PATIENCE).result == "done"
        assert (unanswered := hook.next()) == other.next()
        until(lambda: [each.url for each in Reader(runtime.root).notices()] == [hook.url])
        assert SECRET not in repr([run.snapshot(), *run.events(), runtime.actors()])
    [owed] = (each for each in diagnose(runtime.root, tmp_path).warnings if each.code == "NOT_NOTIFIED")
    assert f":{hook.server_port}/***" in owed.message
    hook.answering.set()
    host().close()
    assert hook.next() == unanswered
    assert Reader(runtime.root).notices() == []


def test_a_projects_webhook_is_stated_in_part_and_ignored_when_untrusted(host, hook, tmp_path, monkeypatch):
    (tmp_path / "callboard.toml").write_text(f'notify = ["{hook.url}"]')
    [grant] = grants_of(project_settings(tmp_path))
    assert grant.needs_consent
    assert grant.text.endswith(f"http://127.0.0.1:{hook.server_port}/***")
    with host() as runtime:
        trusted = finish(runtime, dialect("return 1")).run_id
        finish(runtime, dialect("return 2"), untrusted=True)
        runtime.rerun(trusted, untrusted=True).wait(PATIENCE)
    with host(untrusted=True) as runtime:
        runtime.rerun(trusted).wait(PATIENCE)
    monkeypatch.setenv("CALLBOARD_NOTIFY", f" {hook.url}\n")
    with host(untrusted=True) as runtime:
        own = finish(runtime, dialect("return 3")).run_id
    assert [hook.next()["runId"], hook.next()["runId"]] == [trusted, own]
    assert hook.posts.empty()


@pytest.mark.parametrize(
    "url", ["", f"127.0.0.1/{SECRET}", f"file:///{SECRET}", f"http://127.0.0.1:x/{SECRET}"]
)
def test_a_bad_url_starts_nothing_and_is_not_repeated(runtime, url):
    with pytest.raises(BadInput) as refusal:
        runtime.start(source=dialect("return 1"), notify=[url])
    assert refusal.value.code == "BAD_SETTING"
    assert SECRET not in str(refusal.value)
    assert runtime.runs() == []


def test_a_missing_ability_is_named_with_its_remedy(host, hook, serve):
    serve(lambda request: "From memory." if request.responses else Call("WebSearch"))
    with host(notify=[hook.url], default_agent=None, model=MODELS["openai"]) as runtime:
        finish(runtime, dialect("return agent('Research it.')"))
        post = hook.next()
    assert (post["status"], [each["ability"] for each in post["lacks"]]) == ("completed", ["web"])
    assert "Missing ability: `web`. `--web (web.enabled) would allow it.`" in post["text"]
