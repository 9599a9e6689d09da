import pytest
from msgspec.structs import replace

from callboard.protocol import events as e
from callboard.protocol.fold import fold, lose_host
from callboard.protocol.views.snapshot import brief_snapshot, full_snapshot, without_host

ASK = e.QuestionAsked("q-1", "ask", "?")
REFUSED = [e.ToolRefused("task-1", "bash", "shell", "ls"), e.ToolRefused("task-1", "edit", "write", "a")]


def state_after(*facts):
    facts = (e.RunStarted("run-1", "w", "inline", "read"), *facts)
    return fold(e.StoredEvent(seq, 0, fact) for seq, fact in enumerate(facts))


def step_of(run):
    return run.to_json().get("nextStep")


@pytest.mark.parametrize(
    ("facts", "step"),
    [
        ([], None),
        (REFUSED, None),
        ([ASK], {"action": "answer"}),
        ([e.RunPaused("run-1")], {"action": "resume"}),
        ([e.RunInterrupted("Closed.")], {"action": "resume"}),
        (
            [ASK, e.RunPaused("run-1", "budget", "not --max-cost", "maxAgents")],
            {"action": "raise-limit", "limit": "maxAgents"},
        ),
        ([e.RunPaused("run-1", "quota", "q")], {"action": "await-provider"}),
        ([e.RunPaused("run-1", "outage", "o")], {"action": "await-provider"}),
        ([e.RunPaused("run-1", "stalled", "s")], {"action": "instruct"}),
        ([e.RunFailed("No.")], {"action": "resume"}),
        ([*REFUSED, e.RunFailed("No.")], {"action": "grant", "permissions": "shell"}),
        ([*REFUSED, e.RunRecovered("run-1", "shell"), e.RunFailed("No.")], {"action": "resume"}),
        ([*REFUSED, e.RunStopped("By hand.")], {"action": "resume"}),
        ([e.RunStopped("No.", denied=True)], None),
        ([*REFUSED, e.RunCompleted("", None)], None),
    ],
)
def test_each_state_has_its_next_step_with_or_without_a_host(facts, step):
    state = state_after(*facts)
    row = brief_snapshot(state)
    assert step_of(row) == step_of(full_snapshot(state)) == step
    lose_host(state)
    assert step_of(without_host(row)) == step_of(brief_snapshot(state))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("the token budget: 1 of 2 are used. Resume with a higher --max-tokens", "maxTokens"),
        ("the cost budget: 1 of 2 USD is used. Resume with a higher --max-cost", "maxCost"),
        ("a higher --max-agents: the team has had its 1 leaves", "maxAgents"),
    ],
)
def test_an_older_pause_and_its_row_still_name_the_limit(text, limit):
    run = brief_snapshot(state_after(e.RunPaused("run-1", "budget", text)))
    assert run.next_step.limit == without_host(replace(run, next_step=None)).next_step.limit == limit


@pytest.mark.parametrize(
    ("warning", "shown"),
    [
        (e.Warned("In other words, no file", error="no file"), False),
        (e.Warned("A call was refused: no file"), False),
        (e.Warned("In other words, no time", error="no time"), True),
        (e.Warned("Something else: no file"), True),
    ],
)
def test_a_warning_is_left_out_only_if_it_quotes_the_error_that_failed_the_run(warning, shown):
    assert bool(full_snapshot(state_after(warning, e.RunFailed("a.js:1:1: no file"))).warnings) == shown
