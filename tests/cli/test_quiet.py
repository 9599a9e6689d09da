"""How much progress a run prints."""

import re

from support.command import callboard
from support.runs import dialect
from support.workspaces import put


def run(tmp_path, tasks, *flags):
    fan_out = f"await parallel(Array.from({{length: {tasks}}}, (_, i) => () => agent('t' + i)))"
    put(tmp_path, {"flow.js": dialect(f"{fan_out}; log('the end'); return 'result'")})
    return callboard(tmp_path, "run", "flow.js", "--model", "rehearsal", *flags)


def test_a_large_run_in_a_pipe_prints_a_tally_instead_of_a_line_a_task(tmp_path):
    done = run(tmp_path, 300)
    assert done.status == 0
    assert len(re.findall(r"\] (started|completed) ", done.err)) == 100
    assert re.search(r"\] \d+ of \d+ tasks done", done.err)
    assert "log: the end" in done.err
    assert len(done.err.splitlines()) < 130


def test_a_number_out_of_range_is_refused_in_plain_words(tmp_path):
    done = run(tmp_path, 1, "--max-cost", "0")
    assert (done.status, "Expected a number above 0." in done.err) == (2, True)


def test_quiet_prints_the_summary_and_the_result_but_no_progress(tmp_path):
    done = run(tmp_path, 3, "--quiet")
    assert (done.status, done.out.strip()) == (0, "result")
    assert "completed" in done.err
    assert not re.search(r"^\[", done.err, re.M)


def test_a_quiet_team_prints_its_summary_but_no_progress(tmp_path):
    done = callboard(tmp_path, "team", "run", "Make it.", "--model", "rehearsal", "--quiet")
    assert (done.status, "Works: " in done.err) == (0, True), done.err
    assert not re.search(r"^\[", done.err, re.M)
