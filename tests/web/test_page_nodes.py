"""A cluster in the workbench, in real Chromium."""

import test_page
from playwright.sync_api import expect

from callboard.host.cluster import connect
from callboard.protocol.cluster.transport import NodeUnfit
from support.agents import PATIENCE
from support.model_server import MODELS
from support.runs import dialect
from support.workers import SubprocessTransport

chromium, visit = test_page.chromium, test_page.visit


def test_the_overview_follows_the_nodes_until_the_cluster_is_gone(visit, host, serve, monkeypatch):
    serve(lambda request: request.disconnected.wait(PATIENCE) and "Late.")
    net = SubprocessTransport(1, shares_disk=True)
    monkeypatch.setattr(connect, "transport_for", lambda *_: net)
    runtime = host(ray="test", default_agent=None, model=MODELS["openai"])
    run = runtime.start(source=dialect("return agent('a')"))
    page = visit(runtime, "")
    expect(page.get_by_role("row", name="node-1 ready").get_by_role("cell").last).to_have_text("1")
    net.report(NodeUnfit("node-9", "10.0.0.9", "WORKER_MISMATCH", "it has <b>another</b> Python"))
    expect(page.get_by_role("row", name="10.0.0.9")).to_contain_text("it has <b>another</b> Python")
    net.lose_cluster("the head does not answer")
    expect(page.get_by_text("The cluster is gone: the head does not answer")).to_be_visible()
    assert run.wait(PATIENCE).paused_for == "cluster"
    page.goto(page.url.partition("#")[0] + f"#run/{run.id}")
    expect(page.get_by_text("the head does not answer").first).to_be_visible()
    expect(test_page.button(page, "Resume")).to_be_visible()
