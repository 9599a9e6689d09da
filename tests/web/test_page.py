"""The workbench's page, used as a person uses it, in real Chromium."""

import json
import os
import re
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Error, expect

from callboard.host.web import context as site_module
from support.agents import PATIENCE
from support.capsules import capsule, shelve
from support.runs import dialect, fan_out, finish, make_repository, wf
from support.teams import Team, until
from support.workbench import browser, chromium_path, serving

MARKUP = "<img src=x onerror=alert(1)><b id=planted>"
WATCH_POLICY = """addEventListener('securitypolicyviolation',
  event => console.error(`The policy's ${event.violatedDirective} was violated`))"""

expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def chromium():
    with ExitStack() as stack:
        try:
            found = stack.enter_context(browser())
        except Error as error:
            if chromium_path() or os.environ.get("REQUIRE_CHROMIUM") or "doesn't exist" not in error.message:
                raise
            pytest.skip("There is no Chromium: install the system's, or run `playwright install chromium`.")
        yield found


class Visit:
    """One tab, and everything that went wrong in it."""

    def __init__(self, chromium, stack):
        self.stack, self.faults, self.origins = stack, [], set()
        self.page = page = chromium.new_page(viewport={"width": 1366, "height": 860})
        page.set_default_timeout(15_000)
        page.add_init_script(WATCH_POLICY)
        page.on("console", lambda said: said.type == "error" and self.faults.append(said.text))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: self.origins.add(urlsplit(request.url).netloc))

    def __call__(self, runtime, route="", site=None):
        self.site = site or self.stack.enter_context(serving(runtime))
        self.page.goto(f"{self.site.page}#{route}")
        return self.page

    def excuse(self, pattern):
        """Chromium logs each request that fails, also when the test meant it to."""
        self.faults[:] = [fault for fault in self.faults if not re.search(pattern, fault)]


@pytest.fixture
def visit(chromium, host):
    with ExitStack() as stack:
        visit = Visit(chromium, stack)
        yield visit
        visit.page.context.close()
    assert visit.faults == []
    assert visit.origins == {f"127.0.0.1:{visit.site.port}"}


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def tab(within, name):
    return within.get_by_role("navigation", name="Views").get_by_role("link", name=re.compile(f"^{name}"))


def box(within):
    return within.get_by_role("textbox", name="Message")


def status(within):
    return within.locator("h2 .badge").first


def fact(within, name):
    return within.locator(f".facts dt:text-is('{name}') + dd")


def say(within, text):
    box(within).fill(text)
    box(within).press("Enter")
    expect(within.get_by_role("status")).to_contain_text("Sent to")


def heard(gate, run, task="task-1"):
    return gate.inside[run.id, task].inbox.get(timeout=PATIENCE)


def test_a_live_run_is_watched_written_to_paused_resumed_and_stopped(visit, runtime, gate):
    run = runtime.start(source=fan_out(3))
    gate.wait_for(3)
    page = visit(runtime)
    expect(page.locator(".slots li:not(.free)")).to_have_count(3)
    expect(page.locator(".tile", has_text="Estimated cost").locator("strong")).to_have_text("unknown")
    link(page, "test").click()
    expect(page.locator("[data-status=running]")).to_have_count(3)
    expect(fact(page, "Estimated cost")).to_have_text("unknown")

    page.get_by_label("To", exact=True).select_option("task-2")
    box(page).press_sequentially("Look ")
    gate.release("t0")
    expect(page.locator("[data-status=completed]")).to_have_count(1)
    page.keyboard.type("again")
    page.keyboard.press("Enter")
    expect(box(page)).to_have_value("")
    assert heard(gate, run, "task-2") == "Look again"

    button(page, "Pause").click()
    expect(status(page)).to_have_text("paused")
    assert run.snapshot().status == "paused"
    button(page, "Resume").click()
    expect(status(page)).to_have_text("running")
    button(page, "Stop").click()
    button(page, "Keep it").click()
    assert run.snapshot().status == "running"
    button(page, "Stop").click()
    button(page.get_by_role("group", name="Cancel its agents?"), "Stop").click()
    expect(box(page)).to_be_disabled()
    assert run.wait(PATIENCE).status == "stopped"


def test_what_is_typed_while_a_message_is_on_its_way_is_kept(visit, runtime, gate):
    run = runtime.start(source=fan_out(1))
    gate.wait_for(1)
    page, held = visit(runtime, f"task/{run.id}/task-1"), []
    page.route("**/send", lambda route: held.append(route))
    box(page).fill("First")
    with page.expect_request("**/send"):
        box(page).press("Enter")
    page.keyboard.type("Second")
    until(lambda: page.title() and held)[0].continue_()
    expect(page.get_by_role("status")).to_contain_text("Sent to")
    expect(box(page)).to_have_value("Second")
    assert heard(gate, run) == "First"


def test_questions_and_approvals_are_answered_in_place(visit, host, tmp_path):
    runtime = host({"write": lambda task: task.call_tool("write", path=task.prompt, content="hi")["ok"]})
    fields = {
        "audience": {"enum": ["customers", "operators"]},
        "count": {"type": "integer", "maximum": 5},
        "public": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "note": {"type": "string"},
    }
    schema = json.dumps({"type": "object", "required": ["audience", "count"], "properties": fields})
    script = f"""return Promise.all([ask('Which name?'), ask('For whom?', {{schema: {schema}}}),
      ...['yes.txt', 'no.txt'].map(path => agent(path, {{agentType: 'write'}}))])"""
    run = runtime.start(source=dialect(script), attended=True)
    until(lambda: len(runtime.questions()) == 4)
    page = visit(runtime)
    text, form, yes, no = (
        page.get_by_role("article").filter(has_text=words)
        for words in ("Which name?", "For whom?", "yes.txt", "no.txt")
    )
    expect(page).to_have_title("(4) Callboard")
    form.get_by_label("audience").select_option(label="customers")
    form.get_by_label("count").fill("9")
    form.get_by_label("public").select_option(label="false")
    form.get_by_label("tags").fill("a\n b \n")
    text.get_by_label("Your answer").fill("Ada")
    button(text, "Answer").click()
    expect(text).to_have_count(0)
    button(yes, "Approve").click()
    expect(yes).to_have_count(0)
    button(no, "Deny").click()
    expect(no).to_have_count(0)

    button(form, "Answer").click()
    expect(form.get_by_role("alert")).to_contain_text("does not fit the schema")
    visit.excuse("status of 400")
    form.get_by_label("count").fill("3")
    button(form, "Answer").click()
    expect(page).to_have_title("Callboard")
    filled = {"audience": "customers", "count": 3, "public": False, "tags": ["a", "b"]}
    assert run.wait(PATIENCE).result[:2] == ["Ada", filled]
    assert [path.name for path in tmp_path.glob("*.txt")] == ["yes.txt"]


def test_a_team_is_drilled_into_instructed_and_has_work_cancelled(visit, host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("proven", "claimed", "going")
    team["proven"].produce(), team["claimed"].produce()
    until(lambda: team.work("proven").state == team.work("claimed").state == "awaiting_verification")
    ann.accept("proven")
    page = visit(team.runtime, f"team/{team.run.id}")
    page.get_by_label("To", exact=True).select_option("ann")
    say(page, "Keep it short.")
    assert "Keep it short." in json.dumps(ann.news())

    tab(page, "Work").click()
    for column, work in ("Accepted", "proven"), ("Produced", "claimed"), ("In progress", "going"):
        expect(page.get_by_role("region", name=column).locator("a b")).to_have_text([work])
    tab(page, "Members").click()
    link(page, "ann").click()
    expect(page.locator(".log")).to_contain_text("Keep it short.")
    link(page, "The leaf of proven").click()
    tab(page, "Evidence").click()
    link(page.locator(".empty"), "proven").click()
    evidence = page.get_by_role("article", name="Evidence")
    for words in "passed", "grep -q good proven.txt", "exit code 0", "Scope:", "the acceptance rests on it":
        expect(evidence).to_contain_text(words)

    link(page, "ann").click()
    link(page.locator(".tree"), "going").click()
    say(page, "Use tabs.")
    team["going"].end()
    assert "Use tabs." in team["going"].prompt
    button(page, "Cancel work").click()
    button(page.get_by_role("group", name="Give it up for good?"), "Cancel work").click()
    expect(status(page)).to_have_text("cancelled")
    assert team.states() == {"proven": "accepted", "claimed": "awaiting_verification", "going": "cancelled"}


def test_four_panes_are_kept_apart(visit, runtime, gate):
    runs = [runtime.start(source=fan_out(1, prefix=prefix)) for prefix in "abcd"]
    gate.wait_for(4)
    page = visit(runtime)
    link(page, "4 panes").click()
    panes = [page.get_by_role("region", name=f"Pane {n}") for n in (1, 2, 3, 4)]
    for pane, run in zip(panes, runs, strict=True):
        pane.get_by_label("Shown in this pane").select_option(run.id)
        box(pane).fill(f"For {run.id}")
    tab(panes[2], "Script").click()
    for pane, run in zip(panes, runs, strict=True):
        box(pane).press("Enter")
        expect(box(pane)).to_have_value("")
        assert heard(gate, run) == f"For {run.id}"
    panes[1].locator(".timeline a").click()
    expect(panes[1].locator(".conversation")).to_contain_text("b0")

    page.reload()
    expect(page.locator(".tabs [aria-current]")).to_have_text(
        ["Timeline", "Conversation", "Script", "Timeline"]
    )
    expect(panes[2].locator(".code")).to_contain_text("'c' + i")
    assert "token" not in page.url

    for pane, draft in zip(panes, "abcd", strict=True):
        box(pane).fill(draft)
    link(panes[0], "Close this pane").click()
    expect(panes[3]).to_have_count(0)
    for pane, draft in zip(panes, "bcd", strict=False):
        expect(box(pane)).to_have_value(draft)
    assert [run.snapshot().status for run in runs] == ["running"] * 4
    assert all(task.inbox.empty() and not task.cancelled.is_set() for task in gate.inside.values())


def test_markup_stays_text(visit, host, tmp_path):
    def plant(task):
        (task.workspace / MARKUP).write_text(MARKUP)
        return f"Reply {MARKUP}"

    make_repository(tmp_path, {"a.txt": "a"})
    runtime = host({"echo": plant}, permissions="write")
    script = (
        "await wf.log(args.text); return wf.runAgent({name: args.text, prompt: 'p', isolation: 'worktree'})"
    )
    id = finish(runtime, wf(script), args={"text": MARKUP}).run_id
    page = visit(runtime, f"run/{id}|run/{id}/log|task/{id}/task-1|task/{id}/task-1/diff")
    expect(page.locator(".timeline .name")).to_have_text(MARKUP)
    expect(page.locator(".log")).to_contain_text(MARKUP)
    expect(page.locator(".assistant .prose")).to_have_text(f"Reply {MARKUP}")
    expect(page.locator("td.mono")).to_have_text(MARKUP)
    expect(page.locator("main img, #planted")).to_have_count(0)


def test_a_catalog_workflow_and_a_rehearsed_team_are_started(visit, runtime):
    fields = {"topic": {"type": "string"}, "depth": {"type": "integer"}, "deep": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": ["topic"]}
    shelve(runtime.root, capsule("survey", wf("return args"), inputSchema=schema))
    page = visit(runtime)
    link(page, "New run").click()
    page.get_by_label("Workflow").select_option("survey")
    page.get_by_label("topic").fill("Bees")
    page.get_by_label("depth").fill("2")
    button(page, "Start").click()
    tab(page, "Result").click()
    expect(page.locator(".code")).to_contain_text("Bees")
    assert runtime.get("last").wait(PATIENCE).result == {"topic": "Bees", "depth": 2}

    link(page, "New team").click()
    page.get_by_label("Goal").fill("Write a note.")
    page.get_by_label("Model").fill("rehearsal")
    button(page, "Start").click()
    expect(page.locator(".goal")).to_have_text("Write a note.")
    expect(page.locator("h2")).to_contain_text("rehearsal")
    assert runtime.get("last").wait(PATIENCE).team.counts == {"accepted": 4}


def test_a_lost_connection_and_a_newer_page_are_signed(visit, runtime, gate, tmp_path, monkeypatch):
    run = runtime.start(source=fan_out(2))
    gate.wait_for(2)
    with serving(runtime) as site:
        page = visit(runtime, f"run/{run.id}", site)
        expect(page.locator(".line-state")).to_have_text("Live")
        page.get_by_label("To", exact=True).select_option("task-2")
        box(page).fill("Still here")
    signs = page.locator(".signs")
    expect(signs).to_contain_text("Connection lost")
    box(page).press("Enter")
    expect(page.locator(".box")).to_contain_text("The server cannot be reached.")
    gate.release("t0")

    (newer := tmp_path / "newer").mkdir()
    for path in site_module.STATIC.iterdir():
        Path(newer, path.name).write_bytes(path.read_bytes() + b"\n")
    monkeypatch.setattr(site_module, "STATIC", newer)
    visit.stack.enter_context(serving(runtime, site.port, token=site.token))
    expect(page.locator("[data-status=completed]")).to_have_count(1)
    expect(signs).to_have_text("The server has a newer version of this page. Reload")
    expect(box(page)).to_have_value("Still here")
    with page.expect_event("load"):
        button(signs, "Reload").click()
    expect(page.locator(".line-state")).to_have_text("Live")
    expect(signs).to_be_empty()
    visit.excuse("net::ERR_|status of 500")


def test_the_keyboard_is_enough_and_keeps_its_place(visit, runtime, gate):
    script = "return Promise.all([agent('t', {agentType: 'gate'}), ask('Which name?').then(log)])"
    run = runtime.start(source=dialect(script), attended=True)
    gate.wait_for(1)
    page = visit(runtime)
    keys = page.keyboard

    def press(*names):
        for name in names:
            keys.press(name)

    def reach(target, key="Tab"):
        target.wait_for()
        for _ in range(40):
            if target.evaluate("element => element === document.activeElement"):
                return
            keys.press(key)
        pytest.fail(f"{key} does not lead to {target}")

    reach(page.get_by_label("Your answer"))
    keys.type("Ada")
    press("Tab", "Enter")
    expect(page.get_by_role("article")).to_have_count(0)
    expect(page.locator("main :focus")).to_have_count(1)
    reach(link(page.locator(".runs"), "test"))
    keys.press("Enter")
    expect(page.locator(".view:has(.heading)")).to_be_focused()
    reach(box(page))
    keys.type("Hello")
    press("Tab", "Enter")
    assert heard(gate, run) == "Hello"
    expect(box(page)).to_be_focused()
    reach(button(page, "Pause"), "Shift+Tab")
    keys.press("Enter")
    expect(button(page, "Resume")).to_be_focused()
    press("Tab", "Enter")
    expect(button(page, "Keep it")).to_be_focused()
    keys.press("Escape")
    expect(button(page, "Stop")).to_be_focused()
    keys.press("Enter")
    expect(button(page, "Keep it")).to_be_focused()
    press("Shift+Tab", "Enter")
    expect(status(page)).to_have_text("stopped")
    expect(page.locator("main :focus")).to_have_count(1)


def test_an_edited_script_is_resumed_with_the_raised_limit(visit, host, serve, tmp_path):
    serve(lambda request: "# Title\nText")
    runtime = host(default_agent=None, model="openai-chat:scripted")
    script = wf("await wf.artifact('report', (await wf.runAgent({name: 'a', prompt: 'a'})).finalText)")
    (tmp_path / "a.js").write_text(script)
    paused = runtime.start("a.js", max_tokens=5).wait(PATIENCE)
    (tmp_path / "a.js").write_text(f"// Edited\n{script}")
    page = visit(runtime, f"run/{paused.run_id}|overview")
    needs_you = page.locator(".tile strong").first
    expect(needs_you).to_have_text("1")
    page.get_by_label("Token limit").fill("900000")
    button(page, "Resume").click()
    button(page, "Resume with the edited script").click()
    expect(status(page)).to_have_text("completed")
    expect(needs_you).to_have_text("0")
    tab(page, "Artifacts").click()
    page.locator("summary", has_text="report").click()
    assert page.locator("details .code").text_content() == "# Title\nText"
    visit.excuse("400")
