"""`only`: which tasks run again, and which keep their results."""

import pytest

from callboard import BadInput, connect
from callboard.cli.render.summary import dry_run_text
from callboard.host.api.host_api import resume_request, terms_of
from callboard.host.launch.dry_run import dry_run
from callboard.host.operations.diff_and_merge import diff, merge
from callboard.protocol.views.pairing import pair
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.runs import dialect, wait_for_event
from support.workspaces import commit

ROWS = "const rows = ['a', 'b', 'c', 'd'], one = row => agent('VERB ' + row, {label: 'row ' + row})\n"
FAN_OUT = ROWS + "return parallel(rows.map(row => () => one(row)))"
LOOP = ROWS + "const all = []; for (const row of rows) all.push(await one(row)); return all"
LANES = ROWS + "return parallel(rows.map(row => () => one(row)), {concurrency: 1})"
STAGES = (
    ROWS
    + """const judged = await pipeline(rows, one, text => agent('VERB again ' + text, {label: 'judge'}))
    return [judged, await agent('VERB sum ' + judged.join().length, {label: 'sum'})]"""
)


class Job:
    """A script whose prompts hold a verb, and an agent that notes them."""

    def __init__(self, host, folder, gate):
        self.prompts, self.broken, self.gated = [], set(), set()
        self.file, self._host, self._gate = folder / "flow.js", host, gate
        self.reopen()

    def reopen(self):
        self.runtime = self._host({"echo": self.answer})

    def answer(self, task):
        self.prompts.append(task.prompt)
        if task.prompt in self.broken:
            raise ValueError("broken")
        if task.prompt in self.gated:
            self._gate(task)
        return f"<{task.prompt}>"

    def write(self, verb, body=None):
        self.body, self.prompts = body or self.body, []
        self.file.write_text(dialect(self.body.replace("VERB", verb)))
        return self.file

    def start(self, body, **terms):
        return self.runtime.start(self.write("old", body), **terms)

    def run(self, body, **terms):
        return self.start(body, **terms).wait(PATIENCE)

    def correct(self, *only, verb="newer", body=None):
        return self.runtime.resume("last", script=self.write(verb, body), only=only).wait(PATIENCE)

    def resume(self, **terms):
        self.prompts = []
        return self.runtime.resume("last", **terms).wait(PATIENCE)

    def preview(self, *only):
        request = resume_request("last", self.write("newer"), False, (), terms_of(), only)
        return dry_run_text(dry_run(self.runtime.root, self.runtime.settings, request)).splitlines()[1:]


@pytest.fixture
def job(host, tmp_path, gate):
    return Job(host, tmp_path, gate)


def kept(run):
    return sorted(item.title for item in run.process.items if item.kept)


def test_identical_tasks_pair_first_and_the_rest_by_occurrence():
    pairs = pair(["a1", "a2", "a3", "b1"], ["a9", "a1", "c1"], lambda task: task[0], lambda task: task)
    assert list(pairs) == [("a2", "a9"), ("a1", "a1"), (None, "c1"), ("a3", None), ("b1", None)]


@pytest.mark.parametrize("body", [FAN_OUT, LOOP, LANES], ids=["fan-out", "loop", "lanes"])
def test_only_the_named_task_runs_and_the_others_are_marked_as_kept(job, body):
    job.run(body)
    done = job.correct("row b")
    assert (job.prompts, done.warnings) == (["newer b"], ())
    assert done.result == ["<old a>", "<newer b>", "<old c>", "<old d>"]
    rows = job.runtime.get(done.run_id).results()
    assert kept(done) == sorted(row.name for row in rows if row.kept) == ["row a", "row c", "row d"]
    assert (job.resume().run_id, job.prompts) == (done.run_id, [])


def test_tasks_that_use_a_changed_answer_run_again_as_the_dry_run_says(job):
    job.run(STAGES)
    assert job.preview("row a")[1:5] == [
        "Would keep 6 results of an earlier prompt or model: row b, row c, row d, judge, judge, judge",
        "Would run first: 1 task: row a",
        "Would run only if they use a changed answer: 2 tasks: judge, sum",
        "A task that uses a changed answer runs again too. The others keep their results.",
    ]
    assert job.prompts == []
    done = job.correct("row a")
    assert job.prompts == ["newer a", "newer again <newer a>", "newer sum 83"]
    assert done.result[0] == ["<newer again <newer a>>", *(f"<old again <old {row}>>" for row in "bcd")]

    # The sum's prompt holds only a length, which this verb leaves as it is.
    done = job.correct("row c", verb="odd")
    assert job.prompts == ["odd c", "odd again <odd c>"]
    assert [text[1:4] for text in done.result[0]] == ["new", "old", "odd", "old"]
    assert done.result[1] == "<newer sum 83>"


def test_a_second_correction_keeps_the_first_even_with_the_first_script(job):
    job.run(FAN_OUT)
    job.correct("row a")
    assert kept(job.correct("row b")) == ["row c", "row d"]
    done = job.correct("row b", verb="old")
    assert (job.prompts, done.result) == (["old b"], ["<newer a>", "<old b>", "<old c>", "<old d>"])
    assert kept(done) == ["row a"]


def test_patterns_are_globs_and_an_exact_name_wins(job):
    job.run(FAN_OUT.replace("'a', 'b', 'c', 'd'", "'[12]', '1', '2', '3'"))
    job.correct("row [12]")
    assert job.prompts == ["newer [12]"]
    job.correct("row [23]", "task-2")
    assert sorted(job.prompts) == ["newer 1", "newer 2", "newer 3"]
    job.resume(redo="row ?")
    assert sorted(job.prompts) == ["newer 1", "newer 2", "newer 3"]


@pytest.mark.parametrize(
    ("terms", "code"),
    [
        ({"only": ["row a", "rov b"]}, "UNKNOWN_TASK"),
        ({"redo": "x*"}, "UNKNOWN_TASK"),
        ({"only": []}, "BAD_CALL"),
        ({"only": [1]}, "BAD_CALL"),
    ],
)
def test_a_selection_of_nothing_is_refused(job, terms, code):
    job.run(FAN_OUT)
    with pytest.raises(BadInput) as refusal:
        job.runtime.resume("last", script=job.write("newer"), **terms)
    assert (refusal.value.code, job.prompts, len(job.runtime.runs())) == (code, [], 1)


def test_a_new_model_is_for_the_named_tasks_alone_through_a_connection(job, host):
    job.run(FAN_OUT)
    job.runtime.close()
    runtime = host({"echo": job.answer, "better": lambda task: "better"})
    done = connect(runtime.root).resume("last", only="row c", default_agent="better").wait(PATIENCE)
    assert (done.result, len(kept(done))) == (["<old a>", "<old b>", "better", "<old d>"], 3)


def test_a_failure_stays_until_it_is_named_or_the_run_is_resumed(job):
    job.broken = {"old c", "old d"}
    job.run(FAN_OUT)
    done = job.correct("row d")
    assert (job.prompts, done.result) == (["newer d"], ["<old a>", "<old b>", None, "<newer d>"])
    assert (done.outcome.unresolved, done.outcome.status) == (("row c",), "partial")
    done = job.resume()
    assert (job.prompts, kept(done)) == (["newer c"], ["row a", "row b"])


def test_tasks_with_no_partner_run_with_a_warning(job):
    job.run(LOOP.replace("return all", "await agent('VERB unlabelled'); return one('e')"))
    done = job.correct("row a", body="await agent('first', {label: 'added'})\n" + job.body)
    assert job.prompts == ["first", "newer a", "newer unlabelled"]
    assert "unlabelled tasks with earlier results, so they run too: 'newer unlabelled'" in done.warnings[0]
    assert "no earlier result to keep, so they run too: 'added'" in done.warnings[1]


def test_unlabelled_tasks_with_one_first_line_pair_by_order(job):
    job.run("const all = []; for (const n of [1, 2, 3]) all.push(await agent('Do:\\nVERB ' + n)); return all")
    done = job.correct("task-2")
    assert [text[5:-1] for text in done.result] == ["old 1", "newer 2", "old 3"]
    assert "paired by their order alone" in done.warnings[0]


def test_a_check_does_not_hide_which_tasks_use_a_changed_answer(job):
    check = "await check({argv: ['true']})"
    body = f"{check}; return [await one('b'), await agent('VERB sum ' + first, {{label: 'sum'}})]"
    job.run(f"{ROWS}const first = await one('a'); {body}", permissions="shell")
    done = job.correct("row a")
    assert job.prompts == ["newer a", "newer sum <newer a>"]
    # A function in a run that may write is taken to have edited files. Nothing else is in doubt.
    (warning,) = done.warnings
    assert warning.startswith("Whatever row a changed the first time is still there")


def test_if_the_old_answers_do_not_get_the_script_to_its_end_the_rest_is_kept_by_name(job):
    job.run(LOOP)
    done = job.correct(
        "added", "row b", body="const n = (await agent('first', {label: 'added'})).length\n" + LOOP
    )
    assert job.prompts == ["first", "newer b"]
    assert "cannot tell whether these use a changed answer" in done.warnings[0]


@pytest.mark.parametrize("end", ["close", "stop"])
def test_a_correction_that_is_cut_short_goes_on_as_one(job, gate, end):
    job.run(LOOP)
    job.gated = {"newer c"}
    run = job.runtime.resume("last", script=job.write("newer"), only=["row a", "row c"])
    gate.wait_for(1)
    if end == "stop":
        run.stop()
        run.wait(PATIENCE)
    job.runtime.close()
    job.reopen()
    gate.open()
    done = job.resume()
    assert (job.prompts, done.run_id == run.id) == (["newer c"], end == "close")
    assert (done.result, kept(done)) == (["<newer a>", "<old b>", "<newer c>", "<old d>"], ["row b", "row d"])


def test_in_an_unfinished_run_the_tasks_that_never_ran_wait_for_a_resume(job, gate):
    job.gated = {"old c", "old d"}
    run = job.start(FAN_OUT)
    wait_for_event(run, "agent-completed", 2)
    run.stop()
    run.wait(PATIENCE)
    assert "Would leave for a later resume, as they have never run: 1 task: row d" in job.preview("row [ac]")
    paused = job.correct("row [ac]")
    assert (sorted(job.prompts), paused.paused_for) == (["newer a", "newer c"], "only")
    done = job.resume()
    assert (job.prompts, done.run_id) == (["newer d"], paused.run_id)
    assert done.result == ["<newer a>", "<old b>", "<newer c>", "<newer d>"]


def test_a_real_run_keeps_nothing_of_a_rehearsal(job, host, serve):
    server = serve(lambda request: "real")
    job.runtime.close()
    runtime = host(default_agent=None)
    runtime.start(job.write("old", FAN_OUT), model="rehearsal").wait(PATIENCE)
    run = runtime.resume("last", model="openai-chat:scripted", only="row b")
    assert (run.wait(PATIENCE).paused_for, len(server.requests)) == ("only", 1)
    assert [(row.name, row.text) for row in run.results()] == [("row b", "real")]


def test_a_python_function_reaches_its_end_once(job):
    ends = []

    def flow(verb):
        async def run(wf):
            ends.append([(await wf.run_agent(f"{verb} {row}", name=row)).final_text for row in "abc"])

        return run

    job.runtime.start(flow("old")).wait(PATIENCE)
    job.runtime.resume("last", script=flow("newer"), only="b").wait(PATIENCE)
    assert ends[1:] == [["<old a>", "<newer b>", "<old c>"]]


def test_a_python_file_is_not_executed_before_its_approval(job, tmp_path):
    file, mark = tmp_path / "flow.py", tmp_path / "executed"
    call = "(await wf.run_agent('old ' + row, name=row)).final_text"
    text = f"async def run(wf, args):\n    return [{call} for row in 'ab']\n"
    file.write_text(text)
    job.runtime.start(file, approved=True).wait(PATIENCE)
    file.write_text(f"open({str(mark)!r}, 'w').close()\n{text.replace('old', 'newer')}")
    with pytest.raises(BadInput) as refusal:
        job.runtime.resume("last", script=file, only="b")
    assert (refusal.value.code, mark.exists()) == ("NOT_GRANTED", False)
    done = job.runtime.resume("last", script=file, only="b", approved=True).wait(PATIENCE)
    assert done.result == ["<old a>", "<newer b>"]


def test_a_fork_takes_only_too_and_keeps_an_earlier_correction(job):
    job.run(FAN_OUT)
    source = job.correct("row a")
    done = job.runtime.fork(source.run_id, script=job.write("odd"), only="row b").wait(PATIENCE)
    assert (job.prompts, done.result) == (["odd b"], ["<newer a>", "<odd b>", "<old c>", "<old d>"])
    assert [each.name for each in job.runtime.compare(source.run_id, done.run_id).changed] == ["row b"]


@pytest.mark.parametrize("flag", ["only", "redo"])
@pytest.mark.parametrize("command", ["resume", "fork"])
def test_a_merge_takes_the_corrected_edits_and_not_those_that_they_replace(host, tmp_path, command, flag):
    def edit(task):
        prompt = task.prompt.replace("old", "new") if runtime.runs()[1:] else task.prompt
        (task.workspace / f"{prompt.replace(' ', '-')}.txt").write_text("x")
        return prompt.split()[0]

    def script(verb):
        body = f"""const one = (label, prompt) => agent(prompt, {{label, isolation: 'worktree'}})
        await one('a', '{verb} a'); await one('c', await one('b', '{verb} b') + ' c')"""
        (file := tmp_path / "flow.js").write_text(dialect(body))
        return file

    commit(tmp_path, {"README": ""})
    runtime = host({"edit": edit}, default_agent="edit", permissions="write")
    first = runtime.start(script("old")).wait(PATIENCE).run_id
    changed = script("new" if flag == "only" else "old")
    run_id = getattr(runtime, command)("last", script=changed, **{flag: ["b"]}).wait(PATIENCE).run_id
    reader, wanted = Reader(runtime.root), ["new-b.txt", "new-c.txt", "old-a.txt"]
    assert sorted(each.files[0].path for each, _ in diff(reader, run_id, None, binary=False)) == wanted
    skipped = [each.status for each in merge(reader, run_id, None).skipped]
    assert skipped == (["replaced"] * 2 if command == "resume" else [])
    assert sorted(path.name for path in tmp_path.glob("*.txt")) == wanted
    assert merge(reader, run_id if command == "resume" else first, "task-2").ok
    assert (tmp_path / "old-b.txt").exists()
