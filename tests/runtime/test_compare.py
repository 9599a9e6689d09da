"""Comparing two runs, through `Runtime`, `connect` and the command."""

import asyncio
import json
import random

import pytest
from click.testing import CliRunner

from callboard import BadInput, connect
from callboard.cli import main
from callboard.protocol.views.text_diff import line_diff, side_by_side
from support.agents import PATIENCE
from support.model_server import Reply, Tokens
from support.runs import dialect, finish, wait_for_event

EACH = dialect("for (const [label, prompt, more] of args) await agent(prompt, {label, ...more})")
FAILS = {"agentType": "fail"}


def ran(runtime, *tasks):
    return finish(runtime, EACH, args=list(tasks)).run_id


def command(runtime, *words):
    return CliRunner().invoke(main, ["--root", str(runtime.root), "compare", *words])


def test_tasks_are_paired_by_name_and_every_way_in_gives_the_same(runtime):
    a = ran(
        runtime, ["same", "s"], ["text", "one\ntwo"], ["mended", "m", FAILS], ["breaks", "b"], ["old", "o"]
    )
    b = ran(runtime, ["new", "n"], ["breaks", "b", FAILS], ["mended", "m"], ["text", "one\n2"], ["same", "s"])
    found = runtime.compare(a, runtime.get(b))
    assert [(task.name, task.a.status, task.b.status) for task in found.changed] == [
        ("breaks", "completed", "failed"),
        ("mended", "failed", "completed"),
        ("text", "completed", "completed"),
    ]
    assert found.changed[2].diff == " one\n-two\n+2"
    assert "no luck with b" in found.changed[0].diff
    assert ([row.name for row in found.only_a], [row.name for row in found.only_b]) == (["old"], ["new"])
    assert (found.same, found.fixed, found.broken, found.a.tasks, found.a.failed) == (1, 1, 1, 5, 1)
    assert found.a.spend.tokens is None
    assert json.loads(command(runtime, a, "last", "--json").stdout) == found.to_json()
    assert asyncio.run(connect(runtime.root).acompare(a, b)) == found
    text = command(runtime, a, b).stdout
    assert "Only in A: old\n" in text
    assert text.endswith("3 changed (1 fixed, 1 broken), 1 the same, 1 only in A, 1 only in B.\n")
    assert "Changed:" not in command(runtime, a, b, "--summary").stdout


def test_a_run_is_the_same_as_itself_and_an_empty_one_has_empty_lists(runtime):
    a, empty = ran(runtime, ["x", "1"], ["x", "2", FAILS]), ran(runtime)
    for run, same in (a, 2), (empty, 0):
        found = json.loads(command(runtime, run, run, "--json").stdout)
        assert [found[key] for key in ("changed", "onlyA", "onlyB", "same", "warnings")] == [
            [],
            [],
            [],
            same,
            [],
        ]


@pytest.mark.parametrize(
    ("a", "b", "changed"),
    [
        ('{"x": 5.0, "y": 1}', '{ "y":1,"x":5 }', False),
        ('{"x": true}', '{"x": 1}', True),
        ('{"x": "5.0"}', '{"x": "5"}', True),
        ('{"x": [1, 2]}', '{"x": [2, 1]}', True),
    ],
)
def test_data_is_compared_and_not_how_it_was_written(runtime, a, b, changed):
    runs = [ran(runtime, ["t", text, {"schema": {"type": "object"}}]) for text in (a, b)]
    found = runtime.compare(*runs)
    assert (found.a.failed, found.b.failed, len(found.changed)) == (0, 0, changed)


def test_tasks_of_one_name_pair_by_prompt_and_then_by_order_with_a_warning(runtime):
    a = ran(runtime, ["t", "1"], ["t", "2"], ["t", "3"])
    assert runtime.compare(a, ran(runtime, ["t", "3"], ["t", "1"], ["t", "2"])).same == 3
    found = runtime.compare(a, ran(runtime, ["t", "3"], ["t", "one"], ["t", "two"]))
    assert [task.diff for task in found.changed] == ["-1\n+one", "-2\n+two"]
    assert "3 tasks are named 't'" in found.warnings[0]


def test_a_correction_shows_only_its_tasks_and_what_each_run_paid(host, serve, tmp_path):
    serve(lambda request: Reply(request.prompt, usage=Tokens(90, 10)))
    prices = [{"provider": "*", "model": "m", "input": 1000, "output": 1000}]
    runtime = host(default_agent=None, model="openai-chat:m", prices=prices)
    script = dialect("await parallel([0, 1, 2].map(n => () => agent(`Old ${n}`, {label: `row-${n}`})))")
    first = finish(runtime, script).run_id
    (tmp_path / "new.js").write_text(script.replace("Old", "New"))
    second = runtime.resume(first, script=tmp_path / "new.js", only="row-1").wait(PATIENCE).run_id
    found = runtime.compare(first, second)
    assert [(task.name, task.diff, task.b.cost) for task in found.changed] == [
        ("row-1", "-Old 1\n+New 1", 0.1)
    ]
    assert (found.same, found.a.spend.tokens, found.b.spend.tokens, found.b.reused_tokens) == (
        2,
        300,
        100,
        200,
    )
    assert found.b.reused_cost == {"USD": pytest.approx(0.2)}
    lines = [line.split() for line in command(runtime, first, second).stdout.splitlines()]
    assert ["Cost", "0.3000", "USD", "0.1000", "USD"] in lines


def test_a_run_that_has_not_ended_is_compared_so_far(runtime):
    a = ran(runtime, ["x", "1"], ["y", "2"])
    live = runtime.start(source=EACH, args=[["x", "1"], ["y", "2", {"agentType": "gate"}]])
    wait_for_event(live, "agent-started", 2)
    found = runtime.compare(a, live)
    assert (found.same, [row.name for row in found.only_a]) == (1, ["y"])
    assert found.warnings == ["B is running. Only the tasks that have ended are compared."]


def test_long_answers_are_compared_whole_and_stay_text_in_a_terminal(runtime):
    long = "line\n" * 5000
    a, b = (ran(runtime, ["\x1b[2Jt", long + end]) for end in ("a", "\x1b[31mb"))
    text = command(runtime, a, b).stdout
    assert "Changed: \\x1b[2Jt\n" in text
    assert "@@ 4,997 lines are the same @@\n line\n line\n line\n-a\n+\\x1b[31mb\n" in text


def test_what_is_not_a_run_is_refused(runtime):
    a = ran(runtime)
    for other, code in ("nothing", "UNKNOWN_RUN"), (None, "BAD_CALL"):
        with pytest.raises(BadInput) as refusal:
            runtime.compare(a, other)
        assert refusal.value.code == code
    assert command(runtime, a, "nothing").exit_code == 2


def test_both_forms_of_a_diff_hold_both_texts():
    pick = random.Random(1)
    for _ in range(300):
        a, b = ("".join(pick.choices(["a", "b ", " ", "é,", "\n"], k=pick.randrange(12))) for _ in "ab")
        lines, (blocks, cut) = line_diff(a, b).split("\n"), side_by_side(a, b, 100)
        if any(block.skipped for block in blocks):
            continue
        assert not cut
        for text, mark, side in (a, "-", "a"), (b, "+", "b"):
            assert "\n".join(line[1:] for line in lines if line[0] in f" {mark}") == text
            assert "\n".join("".join(pieces) for block in blocks if (pieces := getattr(block, side))) == text
