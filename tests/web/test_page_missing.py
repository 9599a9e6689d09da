"""A run's missing abilities in real Chromium."""

import test_page
from playwright.sync_api import expect

from support.runs import dialect, finish

chromium, visit = test_page.chromium, test_page.visit


def test_a_missing_ability_is_in_plain_view_with_its_remedy(visit, host):
    runtime = host({"echo": lambda task: task.call_tool("WebSearch", query="<b>x</b>")["code"]})
    page = visit(runtime, f"run/{finish(runtime, dialect('await agent(`a`)')).run_id}")
    notice = page.locator(".notice", has_text="--web (web.enabled) would allow it")
    expect(notice).to_be_visible()
    expect(notice).to_contain_text("<b>x</b>")
    expect(page.locator(".warnings")).to_have_count(0)
