"""A run from cron: a start key, a webhook, and a kill."""

from support.command import callboard, start
from support.model_server import MODELS, Error
from support.runs import dialect
from support.webhook import SECRET, Webhook


def test_a_key_resumes_a_killed_run_and_its_notifications_arrive(tmp_path):
    (tmp_path / "job.js").write_text(dialect("return ask('Go?', {timeoutMs: 600000, default: 'no'})"))
    with Webhook() as hook:
        line = ("run", "job.js", "--key", "job-monday", "--notify", hook.url)
        hook.answering.clear()
        with start(tmp_path, *line) as first:
            try:
                asked = hook.next()
            finally:
                first.kill()
        hook.answering.set()
        assert callboard(tmp_path, "answer", asked["question"]["id"], "yes").status == 0
        assert hook.next() == asked
        for _ in range(2):
            done = callboard(tmp_path, *line)
            assert (done.status, done.out) == (0, "yes\n")
            assert SECRET not in done.err
        ended = hook.next()
        assert (ended["runId"], ended["status"]) == (asked["runId"], "completed")
        assert hook.posts.empty()


def test_a_key_tries_the_provider_again(tmp_path, serve):
    replies = [Error(429, "No credit", "insufficient_quota")]
    server = serve(lambda request: "Paid for." if request.prompt == "One" else replies[-1])
    (tmp_path / "job.js").write_text(dialect("await agent('One'); return agent('Two')"))
    with Webhook() as hook:
        line = ("run", "job.js", "--key", "monday", "--model", MODELS["openai"], "--notify", hook.url)
        assert [callboard(tmp_path, *line).status for _ in range(2)] == [4, 4]
        replies.append("Fine.")
        done = callboard(tmp_path, *line)
        assert (done.status, done.out) == (0, "Fine.\n")
        assert [hook.next()["event"] for _ in range(3)] == ["paused", "paused", "ended"]
    assert [each.prompt for each in server.requests].count("One") == 1


def test_a_pause_for_the_budget_is_posted_before_the_command_exits(tmp_path, serve):
    serve(lambda request: "Fine.")
    (tmp_path / "job.js").write_text(dialect("return agent('Say a lot. '.repeat(500))"))
    with Webhook() as hook:
        hook.statuses = [500]
        done = callboard(
            tmp_path, "run", "job.js", "--model", MODELS["openai"], "--max-tokens", 10, "--notify", hook.url
        )
        assert done.status == 4
        assert SECRET not in done.err
        paused = hook.next()
        assert hook.next() == paused
        assert paused["pausedFor"] == "budget"
        assert "--max-tokens MORE" in paused["text"]
