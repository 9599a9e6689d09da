"""The table of a run's results, in real Chromium."""

import csv

import test_page
from playwright.sync_api import expect
from test_page import MARKUP, button

from support.runs import dialect, finish

chromium, visit = test_page.chromium, test_page.visit


def test_results_are_filtered_and_downloaded(visit, host):
    def label(task):
        return {"topic": "=Billing" if int(task.prompt) % 20 else MARKUP, "why": "Long. " * 100}

    runtime = host({"echo": label})
    tasks = "Array.from({length: 60}, (_, i) => () => agent('' + i, {label: 'row-' + i, schema: {}}))"
    run = finish(runtime, dialect(f"await parallel({tasks}); await agent('bad', {{agentType: 'fail'}})"))
    page = visit(runtime, f"run/{run.run_id}/results")
    rows = page.locator(".results tbody tr")
    expect(rows).to_have_count(50)
    expect(page.locator(".results th")).to_contain_text(["Task", "Status", "topic", "why"])
    expect(rows.first).to_contain_text(MARKUP)
    page.set_viewport_size({"width": 400, "height": 900})
    assert rows.first.bounding_box()["height"] < 100

    page.get_by_label("Find a result").fill("billing")
    expect(page.get_by_text("57 rows")).to_be_visible()
    with page.expect_download() as started:
        page.get_by_role("link", name="Download CSV").click()
    with open(started.value.path(), encoding="utf-8-sig", newline="") as file:
        saved = list(csv.DictReader(file))
    assert [row["name"] for row in saved] == [f"row-{i}" for i in range(60) if i % 20]
    assert {(row["topic"], row["why"]) for row in saved} == {("'=Billing", "Long. " * 100)}

    page.get_by_label("Find a result").fill("")
    button(page, "failed").click()
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("bad")
