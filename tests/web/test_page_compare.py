"""Forking from a task and comparing two runs, in real Chromium."""

import test_page
from playwright.sync_api import expect
from test_page import MARKUP, button, fact, link

from support.agents import PATIENCE
from support.runs import dialect, finish

chromium, visit = test_page.chromium, test_page.visit

SCRIPT = dialect("await agent('One', {label: 'first'}); await agent('Keep the old word', {label: 'second'})")


def test_a_task_is_forked_with_an_edited_script_and_compared_side_by_side(visit, runtime, tmp_path):
    (script := tmp_path / "steps.js").write_text(SCRIPT)
    first = runtime.start(script).wait(PATIENCE).run_id
    script.write_text(SCRIPT.replace("old", MARKUP))
    page = visit(runtime, f"task/{first}/task-2")
    button(page, "Fork from here").click()
    button(page, "Fork").click()
    expect(page.get_by_label("The script has changed")).to_have_value("edited")
    visit.excuse("400")
    button(page, "Fork").click()
    expect(fact(page, "Forked from")).to_have_text(f"{first[:12]}, before second")
    link(page, "Compare").click()
    expect(page.locator(".pair h3")).to_have_text(["second"])
    old, new = page.locator(".pair .removed"), page.locator(".pair .added")
    expect(new).to_have_text(f"Keep the {MARKUP} word")
    expect(old.locator("del")).to_have_text("old")
    assert old.bounding_box()["y"] == new.bounding_box()["y"]
    page.set_viewport_size({"width": 375, "height": 700})
    assert old.bounding_box()["y"] < new.bounding_box()["y"]
    assert page.locator(".view").evaluate("view => view.scrollWidth <= view.clientWidth")
    link(page, "Swap").click()
    expect(new).to_have_text("Keep the old word")
    assert len(runtime.runs()) == 2


def test_any_run_can_be_chosen_and_the_differences_filtered_and_paged(visit, runtime):
    def ran(prompt, agent):
        tasks = (
            f"for (let n = 0; n < 25; n++) await agent({prompt}, {{label: `row-${{n}}`, agentType: {agent}}})"
        )
        return finish(runtime, dialect(tasks)).run_id

    a, b = ran("'a'", "'echo'"), ran("n ? 'b' : 'b '.repeat(9000)", "n == 3 ? 'fail' : 'echo'")
    page = visit(runtime, f"compare/{b}")
    page.get_by_label("Run A").select_option(a)
    names = page.locator(".pair h3")
    expect(names).to_have_count(20)
    expect(page.locator(".pair", has_text="cut short")).to_have_count(1)
    button(page, "Next").click()
    expect(names).to_have_count(5)
    page.get_by_label("Find a task").fill("ROW-12")
    expect(names).to_have_text(["row-12"])
    page.get_by_label("Find a task").fill("")
    page.get_by_role("button", name="Broken").click()
    expect(names).to_have_text(["row-3"])
    link(page, "B: task-4").click()
    expect(page.locator("h2 .name")).to_have_text("row-3")
