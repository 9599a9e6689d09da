"""A run's figures in real Chromium."""

import test_page
from playwright.sync_api import expect
from test_page import button, fact

from support.agents import PATIENCE
from support.model_server import Reply, Tokens
from support.runs import dialect, finish, wf

chromium, visit = test_page.chromium, test_page.visit


def test_a_linked_run_that_spent_nothing_shows_its_total_its_limit_and_its_whole_error(visit, host, serve):
    serve(lambda _: Reply("ok", usage=Tokens(90, 10)))
    prices = [{"provider": "*", "model": "m", "input": 1000, "output": 1000}]
    runtime = host(default_agent=None, model="openai-chat:m", prices=prices)
    source = dialect("await agent('a'); throw new Error('x'.repeat(5000) + 'the end')")
    first = runtime.start(source=source, max_cost=20).wait(PATIENCE)
    linked = runtime.resume(first.run_id).wait(PATIENCE)
    page = visit(runtime, f"overview|run/{linked.run_id}")
    row = page.locator(".runs tr", has_text=linked.run_id[:12])
    expect(row).to_contain_text("$0.10 in all")
    expect(row).to_contain_text("none in this run")
    expect(fact(page, "Estimated cost")).to_have_text("$0.10 with earlier runs; none in this one")
    expect(fact(page, "Cost limit")).to_have_text("$20.00")
    page.locator(".show-all").first.click()
    expect(page.locator("pre", has_text="xthe end")).to_be_visible()


def test_unverified_tasks_and_empty_phases_are_not_shown_as_completed(visit, host):
    runtime = host(permissions="write")
    task = "{name: 'a', prompt: 'a', verification: {enforcement: 'warn', minFinalTextChars: 100}}"
    script = f"await wf.phase('P', () => 1); await wf.runAgent({task});"
    script += "await wf.runAgent({name: 'b', prompt: 'b'})"
    page = visit(runtime, f"run/{finish(runtime, wf(script)).run_id}")
    expect(page.locator(".phases .badge")).to_have_text("empty")
    for status in "completed", "unverified":
        button(page, status).click()
        expect(page.locator(".timeline li .badge")).to_have_text([status])


def test_a_run_shows_what_the_prompt_cache_saved(visit, host, serve):
    serve(lambda _: Reply("ok", usage=Tokens(100, 10, cache_read=900)))
    prices = [{"provider": "*", "model": "m", "input": 1000, "output": 1000, "cache_read": 100}]
    runtime = host(default_agent=None, model="openai-chat:m", prices=prices)
    page = visit(runtime, f"run/{finish(runtime, dialect('await agent(`a`)')).run_id}")
    expect(fact(page, "Prompt cache")).to_have_text("90% of input read from it; saved: $0.81")
