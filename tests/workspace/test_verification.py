"""A task's `verification`, from the script to its result, with real git and commands."""

import json
from pathlib import Path

import pytest

from support.agents import PATIENCE
from support.command import callboard
from support.model_server import MODELS, Call
from support.runs import data_of, dialect, finish, wait_for_event
from support.workspaces import commit, fifo, put, running

FIXED = {"argv": ["sh", "-c", 'grep -q good a.txt || { echo "found $(cat a.txt)"; exit 3; }']}
# It names its process on the pipe and waits, unless the test has put `go` there.
HELD = {"argv": ["sh", "-c", "[ -e go ] || { sleep 600 & echo $! > pipe; wait; }"]}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.fixture(autouse=True)
def _repository(tmp_path):
    commit(tmp_path, {"a.txt": "bad", "b.txt": "b", ".gitignore": "go\n"})


@pytest.fixture
def model(host, serve):
    def start(script, **settings):
        server = serve(script)
        return host(default_agent=None, model=MODELS["openai"], **settings), server

    return start


def task(verification, **options):
    return dialect(f"return agent('Fix it.', {json.dumps({'verification': verification, **options})})")


def only(done):
    assert done.status == "completed", done.error
    [result] = done.outcome.results
    return result


def write(content, path="a.txt"):
    return Call("write", {"path": path, "content": content})


def in_order(*replies):
    return lambda request: replies[request.responses]


def test_a_model_that_claims_success_and_touches_no_file_fails_after_two_follow_ups(model):
    runtime, server = model(lambda request: f"Fixed, take {request.responses}.")
    done = finish(runtime, task({"requiresMutation": True}), permissions="write")
    result = only(done)
    assert (done.result, result.status, result.final_text) == (None, "failed", "Fixed, take 2.")
    assert result.error == "Verification failed after 2 follow-ups: No file was changed."
    assert (result.verification.ok, result.verification.mutation_evidence) == (False, False)
    assert [len(request.user_texts) for request in server.requests] == [1, 2, 3]
    assert "No file was changed." in server.requests[-1].last_user


def test_the_summary_says_why(serve, tmp_path):
    serve(lambda request: "All fixed.")
    put(tmp_path, {"fix.js": task({"requiresMutation": True})})
    done = callboard(tmp_path, "run", "fix.js", "--model", MODELS["openai"], "--permissions", "write")
    assert "Verification failed after 2 follow-ups: No file was changed." in " ".join(done.err.split())


def test_a_write_that_changes_nothing_and_a_change_by_another_hand_are_no_mutation(model, tmp_path):
    def script(request):
        if "Fix" in request.prompt:
            return "Done." if request.responses else write("bad")
        put(tmp_path, {"b.txt": "a sibling's"})
        return "Done."

    runtime, _ = model(script)
    source = task({"requiresMutation": True, "enforcement": "warn"})
    report = only(finish(runtime, source, permissions="write")).verification
    assert (report.reasons, report.mutation_tool_calls) == (("No file was changed.",), 1)
    report = only(finish(runtime, source.replace("Fix", "Do"), permissions="write")).verification
    assert report.reasons == ("No write, edit or shell call succeeded.",)


@pytest.mark.parametrize("isolation", [{}, {"isolation": "worktree"}])
def test_a_failed_check_is_mended_by_the_same_child(model, tmp_path, isolation):
    runtime, server = model(in_order(write("worse"), "Done.", write("good"), "Really done."))
    run = runtime.start(
        source=task({"checks": [FIXED], "requiresMutation": True}, **isolation), permissions="shell"
    )
    result = only(run.wait(PATIENCE))
    assert (result.status, result.final_text) == ("completed", "Really done.")
    assert (result.verification.changed_paths, result.verification.mutation_tool_calls) == (("a.txt",), 2)
    assert "exited with code 3" in server.requests[2].last_user
    assert "found worse" in server.requests[2].last_user
    recorded = [record.fact.evidence for record in run.records() if hasattr(record.fact, "evidence")]
    assert [evidence.exit_code for evidence in recorded] == [3, 0]
    assert tuple(evidence.id for evidence in recorded) == result.verification.evidence_ids
    assert len(data_of(run, "agent-started")) == 1
    assert (tmp_path / "a.txt").read_text() == ("bad" if isolation else "good")


def test_a_function_is_called_again_with_the_follow_up_and_may_write_by_itself(host):
    prompts = []

    def mend(task):
        prompts.append(task.prompt)
        if len(prompts) == 2:
            put(task.workspace, {"a.txt": "good"})
        return "Done."

    rules = {"requiresMutation": True, "requiredChangedPaths": ["a.txt"], "checks": [FIXED]}
    result = only(finish(host({"echo": mend}), task(rules), permissions="shell"))
    assert (result.status, result.verification.mutation_tool_calls) == ("completed", 0)
    first, second = prompts
    assert second.startswith(f"{first}\n\n")
    assert all(part in second for part in ("No file was changed.", "'a.txt' was not changed.", "found bad"))


def test_what_a_check_writes_is_not_the_childs_work(runtime):
    rules = {
        "requiresMutation": True,
        "requiredChangedPaths": ["log"],
        "checks": [{"argv": ["sh", "-c", "echo x >> log"]}],
    }
    result = only(finish(runtime, task(rules), permissions="shell"))
    assert result.verification.reasons == ("No file was changed.", "'log' was not changed.")
    assert (result.status, len(result.verification.evidence_ids)) == ("failed", 3)


@pytest.mark.parametrize(
    ("rules", "text", "reason"),
    [
        ({"requiredReadPaths": ["./a.txt"]}, "x", None),
        ({"requiredReadPaths": ["a.txt", "b.txt"]}, "x", "'b.txt' was not read"),
        ({"requiredReadPaths": ["../x"]}, "x", "outside the workspace"),
        ({"requiredChangedPaths": ["new/c.txt", "new"]}, "x", None),
        ({"requiredChangedPaths": ["a.txt"]}, "x", "'a.txt' was not changed"),
        ({"minFinalTextChars": 3}, " abc ", None),
        ({"minFinalTextChars": 4}, " abc ", "has 3 characters"),
        ({"rejectPreparatoryFinalText": True}, "The API will do; next item.", None),
        ({"rejectPreparatoryFinalText": True}, "Now i'll start.", "announces work"),
        ({"rejectPreparatoryFinalText": True}, "好的接下来我会开始", "announces work"),
        ({"checks": [{"argv": ["no-such-program"]}]}, "x", "could not be started"),
        ({"checks": [{"argv": ["sleep", "600"], "timeoutMs": 50}]}, "x", "did not finish within 0.05 s"),
    ],
)
def test_each_rule_under_warn_which_keeps_the_answer_and_does_not_retry(host, rules, text, reason):
    calls = []

    def work(task):
        calls.append(task.call_tool("read", path=task.workspace / "a.txt")["ok"])
        task.call_tool("write", path="new/c.txt", content="c")
        return text

    done = finish(host({"echo": work}), task(rules | {"enforcement": "warn"}), permissions="shell")
    result = only(done)
    assert (done.result, calls, result.verification.read_paths) == (text, [True], ("a.txt",))
    assert result.status == ("completed_unverified" if reason else "completed")
    assert [reason in each for each in result.verification.reasons] == ([True] if reason else [])


def test_a_missing_file_to_read_is_refused_before_a_child_starts(host, gate):
    script = dialect("return agent('p', {verification: {requiredReadPaths: ['missing']}}).catch(e => e.code)")
    done = finish(host(default_agent="gate"), script)
    assert (done.result, gate.entered) == ("VERIFICATION_PRECHECK", [])


@pytest.mark.parametrize("approved", [True, False])
def test_a_check_beyond_the_permissions_is_put_up_for_approval_once(host, tmp_path, approved):
    asked = []
    runtime = host(approver=lambda question: asked.append(question.tool) or approved)
    result = only(finish(runtime, task({"checks": [{"argv": ["sh", "-c", "echo >> ran; false"]}]})))
    assert (result.status, asked) == ("failed", ["check"])
    assert ("after 2 follow-ups" if approved else "was turned down") in result.error
    assert [path.read_text() for path in tmp_path.glob("ran")] == ["\n\n\n"] * approved


@pytest.mark.parametrize(("second", "value"), [('{"n": 2}', {"n": 2}), ("two", None)])
def test_a_task_has_one_format_repair_in_all(model, second, value):
    def script(request):
        if "Rewrite it" in request.prompt:
            return '{"n": 1}'
        return ("one", write("good"), second)[request.responses]

    runtime, server = model(script)
    done = finish(runtime, task({"requiresMutation": True}, schema=SCHEMA), permissions="write")
    assert (done.result, only(done).final_text, len(server.requests)) == (value, second, 4)


def test_a_stop_ends_a_running_check(runtime, tmp_path):
    pipe = fifo(tmp_path / "pipe")
    run = runtime.start(source=task({"checks": [HELD]}), permissions="shell")
    pid = int(pipe.read_text())
    run.stop()
    wait_for_event(run, "agent-completed")
    assert not running(pid)
    assert [end["outcome"] for end in data_of(run, "agent-completed")] == ["stopped"]


def test_an_edit_from_before_an_interruption_still_counts(model, host, tmp_path):
    pipe = fifo(tmp_path / "pipe")
    runtime, server = model(in_order(write("good"), "Done."))
    with runtime:
        run = runtime.start(source=task({"requiresMutation": True, "checks": [HELD]}), permissions="shell")
        pid = int(pipe.read_text())
    assert not running(pid)
    put(tmp_path, {"go": ""})
    result = only(host(default_agent=None).resume(run.id).wait(PATIENCE))
    assert (result.status, result.verification.changed_paths) == ("completed", ("a.txt",))
    assert len(server.requests) == 2


def test_the_bound_on_follow_ups_outlasts_an_interruption(model, host):
    def script(request):
        if len(server.requests) == 2:
            request.disconnected.wait(PATIENCE)
        return "Done."

    runtime, server = model(script)
    with runtime:
        run = runtime.start(source=task({"requiresMutation": True}), permissions="write")
        server.wait_until(lambda: len(server.requests) == 2)
    assert only(host(default_agent=None).resume(run.id).wait(PATIENCE)).status == "failed"
    assert [len(request.user_texts) for request in server.requests] == [1, 2, 2, 3]


def test_a_rehearsal_runs_no_check_and_passes(runtime, tmp_path):
    rules = {"requiresMutation": True, "checks": [{"argv": ["touch", "ran"]}]}
    result = only(finish(runtime, task(rules), permissions="shell", model="rehearsal"))
    assert (result.status, result.verification.ok, (tmp_path / "ran").exists()) == ("completed", True, False)


@pytest.mark.parametrize("path", ["go", "node_modules/built.js"])
def test_a_worktree_with_a_verified_change_stays_even_if_git_ignores_it(host, tmp_path, path):
    commit(tmp_path, {".gitignore": "go\nnode_modules/\n"})

    def build(task):
        put(task.workspace, {path: "built"})
        return "Done."

    source = task({"requiredChangedPaths": [path]}, isolation="worktree")
    result = only(finish(host({"echo": build}), source, permissions="write"))
    assert (result.status, result.verification.changed_paths) == ("completed", (path,))
    assert Path(result.worktree.path, path).read_text() == "built"
