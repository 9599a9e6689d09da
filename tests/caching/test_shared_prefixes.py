"""Finding the text that queued prompts have in common."""

import random

import pytest

from callboard.actors.runs import shared_prefixes
from callboard.actors.runs.shared_prefixes import SharedPrefixes
from callboard.protocol.tasks import Setup

SETUP = Setup("model", model="m")
LINES = "A line that all share.\n" * 20


def cuts_of(prompts, setups=None):
    prefixes, cuts = SharedPrefixes(), []
    for n, prompt in enumerate(prompts):
        prefixes.add(str(n), setups[n] if setups else SETUP, prompt)
    for n in range(len(prompts)):
        prefixes.leave(str(n))
        cuts.append(prefixes.of(str(n), others_open=True))
    return cuts


@pytest.mark.parametrize(
    ("shared", "tails", "cut"),
    [
        (LINES, ["Item 10", "Item 11", "Item 2"], len(LINES)),
        ("word " * 100, ["sk-a", "sk-b"], 500),
        ("字字字字。" * 100, ["字甲", "字乙"], 500),
        (LINES + "The same.", ["", ""], len(LINES) + 9),
        (LINES, ["", "More."], len(LINES)),
        ("x" * 500, ["a", "b"], 500),
        (LINES + "é😀" * 150, ["😁", "😂"], len(LINES) + 300),
        ("Too little. " * 10, ["a" * 300, "b" * 300], None),
    ],
)
def test_shared_text_ends_with_a_line_or_word(shared, tails, cut):
    assert set(cuts_of([shared + tail for tail in tails])) == {(0, cut) if cut else (0,)}


def test_a_prompt_that_nobody_shares_gets_no_breakpoint():
    assert cuts_of([LINES]) == [()]
    assert cuts_of([LINES + "a", "Other. " * 50, LINES + "b"])[1] == (0,)
    assert cuts_of([LINES, LINES], [SETUP, Setup("model", model="m", output_schema={})]) == [(), ()]


def test_a_pipeline_shares_from_its_second_prompt():
    prefixes, cuts = SharedPrefixes(), []
    for id in "abc":
        prefixes.add(id, SETUP, LINES + id)
        prefixes.leave(id)
        cuts.append(prefixes.of(id, others_open=True))
    assert cuts == [(), (0, len(LINES)), (0, len(LINES))]


def test_any_prompts_are_cut_only_where_another_agrees_and_old_ones_are_forgotten(monkeypatch):
    monkeypatch.setattr(shared_prefixes, "_RECENT_TASKS", 5)
    rng, prefixes = random.Random(1), SharedPrefixes()
    pieces = [LINES, "Other words " * 30, " " * 300, "\n", "x", "y\n"]
    prompts = ["".join(rng.choices(pieces, k=rng.randint(0, 6))) for _ in range(500)]
    for n, prompt in enumerate(prompts):
        prefixes.add(str(n), SETUP, prompt)
    for n in rng.sample(range(500), 500):
        prefixes.leave(str(n))
        prompt, cuts = prompts[n], prefixes.of(str(n), others_open=True)
        assert all(sum(other.startswith(prompt[:cut]) for other in prompts) > 1 for cut in cuts)
        blocks = [prompt[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
        assert len(blocks) == 1 or not any(block.isspace() for block in blocks)
    [root] = prefixes._roots.values()
    assert (root.tasks, root.queued) == (5, 0)
