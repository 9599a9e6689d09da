"""A fork is independent of its original, and with `before` it starts from the files as they were."""

import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

import callboard
from callboard import BadInput, Refusal
from callboard.cli import main
from callboard.host.operations.diff_and_merge import merge
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.model_server import MODELS, Call
from support.runs import data_of, dialect, wait_for_event
from support.workspaces import commit, git, put

THREE_STEPS = dialect("""
const {second, ...where} = args
return [
  await agent('one', {label: 'first', ...where}),
  await agent(second, {label: 'second', ...where}),
  await agent('three', {label: 'third', ...where}),
]""")


def append(task):
    """Adds its prompt to the log, and answers with the lines that it found there."""
    log = task.workspace / "log.txt"
    found = log.read_text()
    log.write_text(f"{found}{task.prompt}\n")
    return " ".join(found.split())


@pytest.fixture
def project(tmp_path):
    commit(tmp_path, {"log.txt": "", ".gitignore": "data/\n"})
    return tmp_path


@pytest.fixture
def editor(host, project):
    return host({"append": append}, default_agent="append", permissions="shell")


def ended(run):
    done = run.wait(PATIENCE)
    assert (done.status, done.error) == ("completed", None)
    return done


def ran(run):
    return [each["name"] for each in data_of(run, "agent-started")]


def merged(runtime, run, **options):
    report = merge(Reader(runtime.root), run.id, None, **options)
    assert report.ok, report
    return report


def files_in(folder):
    paths = (path for path in Path(folder).iterdir() if path.is_file())
    return {path.name: path.read_text() for path in paths if not path.name.startswith(".")}


def recorded(project):
    return git(project, "for-each-ref", "refs/callboard")


@pytest.mark.parametrize(("where", "taken"), [({}, 0), ({"worktree": "work"}, 1)])
def test_three_steps_are_forked_twice_before_the_second(project, serve, monkeypatch, where, taken):
    def model(request):
        word = request.prompt.split()[0]
        if request.responses == 0:
            return Call(
                "shell", {"command": f"cat log.txt; ls *.step; echo {word} >> log.txt; touch {word}.step"}
            )
        return request.tool_results[-1]

    def command(*words):
        done = CliRunner().invoke(main, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done

    def started(*words, second):
        args = json.dumps({"second": second, **where})
        return json.loads(command(*words, "--args", args, "--json").stdout)

    server = serve(model)
    monkeypatch.chdir(project)
    commit(project, {"steps.js": THREE_STEPS})
    original = started("run", "steps.js", "--model", MODELS["openai"], "--permissions", "shell", second="two")
    id = original["runId"]
    folder = original["outcome"]["results"][0]["worktree"]["path"] if where else project
    before = files_in(project), files_in(folder), command("events", id).stdout, command("diff", id).stdout
    git(project, "gc", "-q", "--prune=now")

    preview = command("fork", id, "--before", "second", "--dry-run").stdout
    assert "Would reuse 1 result: first\nWould run first: 1 task: second" in preview
    assert "the calls of shell by second, third" in preview
    forks = [started("fork", id, "--before", "second", second=word) for word in ("left", "right")]
    assert len(server.requests) == 6 + 4 + 4
    for fork, own, other in zip(forks, ("left", "right"), ("right", "left"), strict=True):
        assert (fork["forkedFromRunId"], fork["forkedBefore"]) == (id, "second")
        _, second, third = fork["result"]
        assert "one\none.step" in second
        assert set(third.split()) >= {"one", own, "one.step", f"{own}.step"}
        assert [word for word in ("two", "three", other) if word in second + third] == []
    after = files_in(project), files_in(folder), command("events", id).stdout, command("diff", id).stdout
    assert after == before

    done = command("merge", forks[taken]["runId"])
    word = ("left", "right")[taken]
    assert files_in(project)["log.txt"] == f"one\n{word}\nthree\n"
    assert {"one.step", f"{word}.step", "three.step"} <= set(files_in(project))
    assert ("two.step" in done.stderr) == (not where)
    if not where:
        undo = done.stderr.split("To undo those edits too: ")[1].splitlines()[0]
        subprocess.run(undo, shell=True, check=True)
    assert "two.step" not in files_in(project)
    assert "Nothing is left to do" in command("resume", id).stderr


def test_a_fork_brings_the_reused_steps_if_the_user_has_undone_them(host, project):
    setup = {"setup": [["touch", ".set-up"]]}
    editor = host({"append": append}, default_agent="append", permissions="write", worktree=setup)
    put(project, {"notes.txt": "mine", ".env": "KEY=hunter2"})
    run = editor.start(source=THREE_STEPS, args={"second": "two"})
    ended(run)
    git(project, "checkout", "log.txt")
    fork = editor.fork(run.id, before="second", args={"second": "other"})
    folder = ended(fork).outcome.results[-1].worktree.path
    assert files_in(folder) == {"log.txt": "one\nother\nthree\n", "notes.txt": "mine"}
    assert [Path(folder, name).exists() for name in (".set-up", ".env")] == [True, False]
    assert [file.path for file in merged(editor, fork).merged[0].files] == ["log.txt"]
    assert files_in(project)["log.txt"] == "one\nother\nthree\n"

    again = editor.resume(fork.id, redo=["third"])
    assert ended(again).result[2] == "one other three"
    assert "fork --redo" in " ".join(again.snapshot().warnings)
    assert files_in(project)["log.txt"] == "one\nother\nthree\n"


def test_a_step_whose_edits_are_in_the_files_is_kept_or_warned_of(editor, project):
    run = editor.start(source=THREE_STEPS, args={"second": "two"})
    ended(run)
    changed = {"second": "two", "system": "Be brief."}
    fork = editor.fork(run.id, before="third", args=changed)
    assert (ended(fork).result[2], ran(fork)) == ("one two", ["third"])
    assert [each["kept"] for each in data_of(fork, "cache-hit")] == [True, True]
    warnings = ended(editor.fork(run.id, args={"second": "other"})).warnings
    assert [each.split()[0] for each in warnings if "--before task-2" in each] == ["second"]


def test_a_function_is_forked_with_the_run_id_that_its_prompts_quote(runtime):
    def workflow(second):
        async def run(wf):
            steps = {"first": wf.run_id, "second": second}
            return [(await wf.run_agent(name=name, prompt=text)).final_text for name, text in steps.items()]

        return run

    run = runtime.start(workflow("two"))
    ended(run)
    fork = runtime.fork(run.id, before="second", script=workflow("other"), key="once")
    assert (ended(fork).result, ran(fork)) == ([run.id, "other"], ["second"])
    assert runtime.fork(run.id, key="once").id == fork.id
    assert ended(runtime.resume(run.id, redo=["second"])).result == [run.id, "two"]


def test_a_later_edit_of_the_users_is_never_overwritten(editor, project):
    run = editor.start(source=THREE_STEPS, args={"second": "two"})
    ended(run)
    put(project, {"log.txt": "one\nmine\n"})
    fork = editor.fork(run.id, before="second", args={"second": "other"})
    ended(fork)
    assert [each.path for each in merge(Reader(editor.root), fork.id, None).conflicts] == ["log.txt"]


def test_an_edit_of_the_users_between_two_steps_is_never_overwritten(editor, project):
    run = editor.start(source=THREE_STEPS, args={"second": "two"})
    ended(run)
    put(project, {"log.txt": "mine\none\ntwo\nthree\n"})
    ended(linked := editor.resume(run.id, redo=["third"]))
    ended(fork := editor.fork(linked.id, before="second", args={"second": "other"}))
    ended(second := editor.fork(fork.id, before="third"))
    for each in (fork, second):
        assert [each.path for each in merge(Reader(editor.root), each.id, None).conflicts] == ["log.txt"]


@pytest.mark.parametrize("last", ["agent('last')", "check({argv: ['true']})"])
def test_an_edit_of_the_users_during_a_pause_is_never_overwritten(editor, gate, project, last):
    script = dialect(f"""
        await agent(args, {{label: 'first'}})
        await agent('wait', {{agentType: 'gate', readOnly: true}})
        await {last}""")
    run = editor.start(source=script, args="one")
    gate.wait_for(1)
    run.pause()
    put(project, {"log.txt": "mine\none\n"})
    run.resume()
    gate.open()
    ended(run)
    ended(fork := editor.fork(run.id, before="first", args="other"))
    assert [each.path for each in merge(Reader(editor.root), fork.id, None).conflicts] == ["log.txt"]


def test_a_fork_outlasts_git_gc_and_has_no_secret_of_the_users(editor, project):
    commit(project, {".env": "KEY="})
    put(project, {".env": "KEY=hunter2", "notes.txt": "mine"})
    run = editor.start(source=THREE_STEPS, args={"second": "two"})
    ended(run)
    ended(fork := editor.fork(run.id, before="second", args={"second": "other"}))
    assert git(project, "hash-object", ".env") not in git(
        project, "cat-file", "--batch-all-objects", "--batch-check"
    )
    git(project, "gc", "-q", "--prune=now")
    (project / "notes.txt").unlink()
    assert [file.path for file in merged(editor, fork).merged[0].files] == ["log.txt"]
    assert (project / ".env").read_text() == "KEY=hunter2"


def test_the_script_takes_the_same_path_to_the_task(editor, project):
    put(project, {"data/input.txt": "ignored"})
    script = dialect("""
        await check({argv: ['sh', '-c', 'echo checked >> log.txt']})
        await agent('after-' + (await readFile('log.txt')).trim(), {label: 'first'})
        await agent('two', {label: 'second'})
        await check({argv: ['sh', '-c', 'echo checked >> log.txt']})
        return [await readFile('log.txt'), await readFile('data/input.txt')]""")
    run = editor.start(source=script)
    result = ended(run).result
    put(project, {"log.txt": "mine"})
    fork = editor.fork(run.id, before="second")
    assert ended(fork).result == result == ["checked\nafter-checked\ntwo\nchecked\n", "ignored"]
    assert (ran(fork), files_in(project)["log.txt"]) == (["second"], "mine")
    assert "the checks `sh -c echo checked >> log.txt`" in " ".join(fork.snapshot().warnings)


def test_redo_rewinds_only_the_files_that_the_task_edited(editor, project):
    script = dialect("""
        for (const step of ['one', 'two', 'three'])
            for (const item of ['a', 'b']) await agent(step, {label: item + step, worktree: item})""")
    run = editor.start(source=script)
    ended(run)
    fork = editor.fork(run.id, redo=["atwo"])
    results = ended(fork).outcome.results
    assert ran(fork) == ["atwo", "athree"]
    folders = {each.worktree.path for each in results}
    assert [files_in(each) for each in folders] == [{"log.txt": "one\ntwo\nthree\n"}] * 2
    assert all(fork.id in each for each in folders)


def test_a_fork_of_a_fork_has_the_work_of_both(editor, project):
    run = editor.start(source=THREE_STEPS, args={"second": "two"})
    ended(run)
    fork = editor.fork(run.id, before="second", args={"second": "other"})
    ended(fork)
    earliest = editor.fork(fork.id, before="first")
    assert ended(earliest).result == ["", "one", "one other"]
    latest = editor.fork(fork.id, before="third")
    assert (ended(latest).result[2], ran(latest)) == ("one other", ["third"])
    merged(editor, latest)
    assert files_in(project)["log.txt"] == "one\nother\nthree\n"


def test_own_worktrees_are_copied_and_new_ones_start_from_the_commit_of_that_time(editor, project):
    script = dialect("""
        await agent('one', {label: 'first', isolation: 'worktree'})
        return agent('two', {label: 'second', isolation: 'worktree'})""")
    run = editor.start(source=script)
    ended(run)
    commit(project, {"log.txt": "later\n"})
    fork = editor.fork(run.id, before="second")
    done = ended(fork)
    editor.delete_run(editor.fork(run.id, before="first").wait(PATIENCE).run_id, force=True)
    assert [files_in(each.worktree.path)["log.txt"] for each in done.outcome.results] == ["one\n", "two\n"]
    assert all(fork.id in each.worktree.path for each in done.outcome.results)


def test_a_live_run_is_forked_and_both_go_on_after_their_host(host, gate, project):
    script = dialect("""
        await agent('one')
        await agent('wait', {agentType: 'gate', readOnly: true})
        return [await agent('two')]""")
    settings = {"agents": {"append": append}, "default_agent": "append", "permissions": "write"}
    first = host(**settings)
    run = first.start(source=script)
    gate.wait_for(1)
    fork = callboard.connect(first.root).fork(run.id)
    wait_for_event(fork, "agent-started")
    first.close()
    gate.open()
    second = host(**settings)
    for each in (run, fork):
        again = second.resume(each.id)
        assert (again.id, ended(again).result[0]) == (each.id, "one")
    assert files_in(project)["log.txt"] == "one\ntwo\n"


def test_an_approved_write_is_recorded_and_a_run_that_reads_is_not(host, project):
    def write(task):
        found = task.call_tool("read", path="log.txt")["output"]
        return [found, task.call_tool("write", path="log.txt", content=task.prompt)["ok"]]

    runtime = host({"write": write}, approver=lambda question: True)
    reading = runtime.start(source=THREE_STEPS, args={"second": "two"})
    ended(reading)
    fork = runtime.fork(reading.id, before="second", args={"second": "other"})
    assert (ended(fork).result, ran(fork)) == (["one", "other", "three"], ["second", "third"])
    assert (recorded(project), git(project, "branch", "--list", "callboard/*")) == ("", "")

    run = runtime.start(source=dialect("return agent(args, {agentType: 'write', label: 'w'})"), args="a")
    result = ended(run).result
    assert ended(runtime.fork(run.id, before="w", args="b")).result == result
    assert files_in(project)["log.txt"] == "a"


def test_a_fork_that_is_given_permission_later_still_keeps_out_of_the_checkout(host, project):
    runtime = host({"append": append})
    run = runtime.start(source=THREE_STEPS, args={"second": "two"})
    ended(run)
    fork = runtime.fork(run.id)
    ended(fork)
    again = runtime.resume(fork.id, permissions="write", default_agent="append")
    assert (ended(again).result[2], files_in(project)["log.txt"]) == ("one two", "")


def test_prune_keeps_what_a_fork_needs(editor, project):
    run = editor.start(source=THREE_STEPS, args={"second": "two"})
    ended(run)
    fork = editor.fork(run.id, before="second", args={"second": "other"})
    ended(fork)
    ended(resumed := editor.resume(run.id, redo=["third"]))
    pruned = editor.prune(keep=0)
    assert pruned.deleted == ()
    assert {each.run_id: each.code for each in pruned.kept} == {
        run.id: "RUN_HAS_FORKS",
        resumed.id: "RUN_HAS_FORKS",
        fork.id: "UNMERGED_WORK",
    }
    with pytest.raises(Refusal) as refusal:
        editor.delete_run(resumed.id, force=True)
    assert (refusal.value.code, fork.id in refusal.value.message) == ("RUN_HAS_FORKS", True)
    git(project, "checkout", "log.txt")
    merged(editor, fork)
    assert len(editor.prune(keep=0).deleted) == 3
    assert (recorded(project), git(project, "branch", "--list", "callboard/*")) == ("", "")


def test_files_that_were_not_recorded_are_not_rewound(host, tmp_path):
    put(tmp_path, {"log.txt": ""})
    runtime = host({"append": append}, default_agent="append", permissions="write")
    run = runtime.start(source=THREE_STEPS, args={"second": "two"})
    ended(run)

    def refusal(**options):
        with pytest.raises(BadInput) as error:
            runtime.fork(run.id, **options)
        return error.value.code

    assert (refusal(), refusal(before="secnod")) == ("NO_GIT_REPOSITORY", "UNKNOWN_TASK")
    commit(tmp_path, {})
    assert refusal(before="second") == refusal(redo=["second"]) == "FILES_NOT_RECORDED"
    assert ended(runtime.fork(run.id, args={"second": "other"})).result[1] == "one two three"
    assert (len(runtime.runs()), files_in(tmp_path)["log.txt"]) == (2, "one\ntwo\nthree\n")


@pytest.mark.parametrize("hosted", [True, False], ids=["live", "no host"])
def test_a_paused_run_is_forked_and_stays_paused(host, gate, project, hosted):
    script = dialect("""
        await agent('one')
        await agent('wait', {agentType: 'gate', readOnly: true})
        return agent(args)""")
    settings = {"agents": {"append": append}, "default_agent": "append", "permissions": "write"}
    run = (runtime := host(**settings)).start(source=script, args="two")
    gate.wait_for(1)
    run.pause()
    gate.open()
    wait_for_event(run, "agent-completed", 2)
    if not hosted:
        runtime.close()
        runtime = host(**settings)
    ended(fork := runtime.fork(run.id, args="other"))
    assert (ran(fork), files_in(project)["log.txt"]) == (["other"], "one\n")
    assert runtime.get(run.id).snapshot().status == "paused"
    assert (ended(runtime.resume(run.id)).result, files_in(project)["log.txt"]) == ("one", "one\ntwo\n")
