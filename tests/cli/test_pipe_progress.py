"""What a pipe gets of a large run's progress, on a clock that the test holds."""

import re

from callboard.cli.render.pipe_progress import PipeProgress
from callboard.protocol.fold import apply, fold
from callboard.protocol.views.snapshot import brief_snapshot
from callboard.storage.reader import Reader
from support.runs import dialect, finish


def printed(runtime, script, seconds_an_event):
    first, *records = Reader(runtime.root).records(finish(runtime, dialect(script)).run_id)
    state, lines = fold([first]), []
    pipe = PipeProgress(
        lambda: brief_snapshot(state).process.counts,
        lambda: first.time / 1000 + state.event_count * seconds_an_event,
    )
    for record in records:
        apply(state, record)
        lines += filter(None, (pipe.line(state, record), pipe.tally(state)))
    return "\n".join(lines), state.event_count * seconds_an_event


def test_failures_are_capped_and_a_tally_stands_for_the_rest_every_ten_seconds(runtime):
    script = "await parallel(Array.from({length: 120}, (_, i) => () => agent('t' + i, {agentType: 'fail'})))"
    text, seconds = printed(runtime, script, 0.25)
    assert len(re.findall(r"\] failed ", text)) == 50
    tallies = re.findall(r"\] 0 of 120 tasks done.*?(\d+) failed", text)
    assert 2 <= len(tallies) <= seconds / 10 + 1
    assert int(tallies[-1]) > 50
    assert text.count("a tally at most every 10 s") == 1


def test_a_script_that_logs_without_end_is_sampled_and_its_phases_still_show(runtime):
    text, _ = printed(runtime, "for (let i = 0; i < 450; i++) log('n' + i); phase('Last')", 0.1)
    logs = [int(each) for each in re.findall(r"log: n(\d+)", text)]
    assert (logs[:200], len(logs)) == (list(range(200)), 202)
    assert text.count("`callboard events` has them all") == 1
    assert "phase Last" in text
