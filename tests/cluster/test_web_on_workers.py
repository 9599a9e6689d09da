"""A task on a worker uses the web through the host."""

import json

from support.model_server import MODELS, Call, Reply
from support.runs import data_of, dialect
from support.site import Page, Site, search_results


def test_tasks_on_a_worker_share_the_hosts_pages_and_its_refusals(workers, host, serve):
    with Site() as site:
        site.pages |= {"/": Page("<h1>Home</h1>"), "/search": search_results("https://a.test/")}
        calls = [
            Call("web_fetch", {"url": site.url}),
            Call("web_search", {"query": "q"}),
            Call("web_fetch", {"url": "https://no.test/"}),
        ]
        server = serve(lambda it: json.dumps(it.tool_results) if it.responses else Reply(calls=calls))
        workers(1)
        web = {"enabled": True, "allow_local": True, "search_url": site.url, "deny_domains": ["no.test"]}
        runtime = host(ray="test", default_agent=None, model=MODELS["openai"], web=web)
        run = runtime.start(source=dialect("await agent('a'); return agent('b')"))
        assert [each.get("node") for each in data_of(run, "agent-started")] == ["node-1"] * 2
    page, found, refused = json.loads(run.snapshot().result)
    assert ("# Home" in page, "https://a.test/" in found, "is denied" in refused) == (True, True, True)
    assert (site.asked.count("/"), server.requests[0].tools[-2:]) == (1, ["web_fetch", "web_search"])
    assert any("refused some domains" in each for each in run.snapshot().warnings)
