"""A run that uses batches, in real Chromium."""

import test_page
from playwright.sync_api import expect
from test_page import button, fact

from support.batch_server import BATCH_MODELS, BatchServer
from support.runs import dialect

chromium, visit = test_page.chromium, test_page.visit


def test_the_form_starts_a_batch_run_and_the_page_names_its_batch(visit, host, tmp_path, monkeypatch):
    model, catalog = BATCH_MODELS["anthropic"], tmp_path / ".callboard" / "workflows"
    catalog.mkdir(parents=True)
    (catalog / "pair.js").write_text(dialect("return parallel([() => agent('a'), () => agent('b')])"))
    with BatchServer(lambda _: "ok", hold=True) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        page = visit(host(default_agent=None, model=model), "new/run")
        page.get_by_label("Workflow").select_option("pair")
        page.get_by_label("Send requests").select_option("yes")
        button(page, "Start").click()
        server.wait_until(lambda: server.batches)
        expect(page.get_by_text(f"Batch batch_1: 2 requests to {model}, since")).to_be_visible()
        expect(fact(page, "Tasks")).to_have_text("0/2 · 2 in batches")
        expect(page.locator(".timeline li .badge")).to_have_text(["batched"] * 2)
        expect(page.locator(".timeline li .why")).to_have_text(["Waits for batch batch_1"] * 2)
        server.release()
        expect(fact(page, "Tasks")).to_have_text("2/2")
