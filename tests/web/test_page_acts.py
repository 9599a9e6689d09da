"""What a person does on the page takes effect once, in real Chromium."""

import pytest
from playwright.sync_api import expect
from test_page import box, button, chromium, heard, status, visit  # noqa: F401

from callboard.cli.render.summary import next_step_text
from support.agents import PATIENCE
from support.capsules import capsule, shelve
from support.model_server import Call, Reply
from support.runs import dialect, fan_out, wf
from support.teams import until
from support.workbench import serving

# ruff: noqa: F811


def twice(page, control, by, between):
    """The timer that ends a double click is off, so a slow machine does not part the two presses."""
    control.hover()
    spot = control.bounding_box()
    control.focus()

    def press():
        if by == "mouse":
            page.mouse.click(spot["x"] + spot["width"] / 2, spot["y"] + spot["height"] / 2)
        else:
            page.keyboard.press(by)

    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.evaluate(
        """() => { const set = setTimeout;
        window.setTimeout = (run, ms) => ms === 700 ? 0 : set(run, ms) }"""
    )
    press()
    between()
    press()
    page.evaluate("fetch('health')")
    return posts


def lose_one_reply(page, pattern):
    page.route(pattern, lambda route: (route.fetch(), route.abort()), times=1)


def test_a_double_click_answers_one_question(visit, runtime):
    script = "return Promise.all([1, 2, 3].map(n => ask('Go?', {schema: {type: 'boolean'}})))"
    run = runtime.start(source=dialect(script), attended=True)
    until(lambda: len(runtime.questions()) == 3)
    page = visit(runtime, f"run/{run.id}")
    yes = button(page, "Yes")
    expect(yes).to_have_count(3)
    assert len(twice(page, yes.first, "mouse", lambda: expect(yes).to_have_count(2))) == 1
    assert len(runtime.questions()) == 2
    visit.excuse("404")


def test_a_double_click_on_the_first_of_three_approvals_runs_one_command(visit, host, serve, tmp_path):
    def model(request):
        call = Call("shell", {"command": f"echo {request.prompt} >> ran"})
        return "Done." if request.tool_results else Reply(calls=[call])

    serve(model)
    runtime = host(model="openai-chat:scripted", default_agent=None)
    script = "return parallel(['a', 'b', 'c'].map(name => () => agent(name)))"
    run = runtime.start(source=dialect(script), attended=True, allow=["true"])
    until(lambda: len(runtime.questions()) == 3)
    page = visit(runtime, f"run/{run.id}")
    approve = button(page, "Approve")
    expect(approve).to_have_count(3)
    first, spot = page.locator(".question pre").first.inner_text(), approve.first.bounding_box()

    def next_card_slides_up():
        page.wait_for_timeout(200)
        expect(approve).to_have_count(2)
        assert approve.first.bounding_box() == pytest.approx(spot, abs=2)

    assert len(twice(page, approve.first, "mouse", next_card_slides_up)) == 1
    for question in runtime.questions():
        runtime.answer(question.id, False)
    assert run.wait(PATIENCE).status == "completed"
    assert (tmp_path / "ran").read_text().split() == [first.split()[1]]
    visit.excuse("404")


@pytest.mark.parametrize("by", ["mouse", "Enter", "Space"])
def test_pause_pressed_twice_pauses_and_says_what_still_spends(visit, runtime, gate, by):
    run = runtime.start(source=fan_out(2))
    gate.wait_for(2)
    page = visit(runtime, f"run/{run.id}")
    assert len(twice(page, button(page, "Pause"), by, button(page, "Resume").wait_for)) == 1
    assert run.snapshot().status == "paused"
    expect(page.get_by_text("running tasks still finish and spend: 2 now")).to_be_visible()


def test_more_tabs_than_a_browser_has_connections_stay_live(chromium, runtime):
    run = runtime.start(source=dialect("return ask('Go?', {schema: {type: 'boolean'}})"), attended=True)
    with serving(runtime) as site, chromium.new_context() as context:
        tabs = [context.new_page() for _ in range(7)]
        for page in tabs:
            page.goto(f"{site.page}#run/{run.id}")
        button(tabs[-1], "Yes").click()
        assert run.wait(PATIENCE).result is True
        expect(status(tabs[0])).to_have_text("completed")


@pytest.mark.parametrize(("second", "started"), [("one", ["one"]), ("two", ["one", "two"])])
def test_a_start_whose_reply_was_lost_is_repeated_only_if_edited(visit, runtime, tmp_path, second, started):
    shelve(tmp_path / ".dsh", capsule("job", source=wf("return args")))
    page = visit(runtime, "new/run")
    page.get_by_label("Workflow").select_option("job")
    page.get_by_label("Model").fill("rehearsal")
    page.get_by_label("Args").fill("one")
    lose_one_reply(page, "**/runs")
    button(page, "Start").click()
    expect(page.get_by_text("The server cannot be reached.")).to_be_visible()
    page.get_by_label("Args").fill(second)
    button(page, "Start").click()
    expect(status(page)).to_have_text("completed")
    assert sorted(runtime.get(run.run_id).wait(PATIENCE).result for run in runtime.runs()) == started
    visit.excuse("ERR_FAILED")


def test_a_message_sent_again_after_a_lost_reply_is_heard_once(visit, runtime, gate):
    run = runtime.start(source=fan_out(1))
    gate.wait_for(1)
    page = visit(runtime, f"run/{run.id}")
    lose_one_reply(page, "**/send")
    box(page).fill("Again")
    box(page).press("Enter")
    expect(page.get_by_text("The server cannot be reached.")).to_be_visible()
    for text in ("Again", "Again", "Last"):
        box(page).fill(text)
        box(page).press("Enter")
        expect(box(page)).to_have_value("")
    assert [heard(gate, run) for _ in range(3)] == ["Again", "Again", "Last"]
    visit.excuse("ERR_FAILED")


def test_a_run_that_failed_at_its_agent_limit_is_resumed_with_a_higher_one(visit, runtime):
    failed = runtime.start(source=fan_out(7, "echo"), max_agents=2).wait(PATIENCE)
    assert next_step_text(failed, "callboard").endswith("--max-agents MORE")
    page = visit(runtime, f"run/{failed.run_id}")
    for text, refusal in (("", "Enter a higher agent limit"), ("2.5", "whole number"), ("1", "limit of 2")):
        page.get_by_label("Agent limit").fill(text)
        button(page, "Resume").click()
        expect(page.locator("main [role=alert]")).to_contain_text(refusal)
    page.get_by_label("Agent limit").fill("7")
    button(page, "Resume").click()
    expect(status(page)).to_have_text("completed")
    visit.excuse("400")
