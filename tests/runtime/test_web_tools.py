"""`web_fetch` and `web_search` against a site on loopback."""

import asyncio
import gzip
import json
import socket

import pytest
from msgspec.structs import replace

from callboard import BadInput
from callboard.agents.tools.names import TOOL_NAMES
from callboard.agents.tools.web.client import WebClient
from callboard.agents.tools.web.markdown import markdown_of
from callboard.agents.tools.web.tools import WEB_LACKS
from callboard.host.launch import launcher
from callboard.host.mcp.policy import McpPolicy
from callboard.protocol.settings import WebSettings
from callboard.protocol.turns import Access
from support.agents import PATIENCE
from support.command import REPOSITORY, callboard
from support.model_server import MODELS, Call, Reply
from support.runs import dialect, finish, result_of
from support.site import Page, Site, search_results
from support.team_model import TeamModel, deliverable

LOCAL = {"enabled": True, "allow_local": True}
ON_MODEL = {"default_agent": None, "model": MODELS["openai"]}


@pytest.fixture
def site(monkeypatch):
    """Every name that ends in .test is this site, and nothing else can be looked up or connected to."""
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def getaddrinfo(name, *rest, **named):
        name = name.decode() if isinstance(name, bytes) else name
        site.looked_up.append(name)
        if not name.endswith(".test") and name not in ("127.0.0.1", "127.1"):
            raise socket.gaierror("Name or service not known")
        return look_up("127.0.0.1", *rest, **named)

    def connect_to_loopback(self, address):
        assert self.family == socket.AF_UNIX or address[0] == "127.0.0.1", address
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(socket.socket, "connect", connect_to_loopback)
    monkeypatch.setattr("urllib.request.getproxies_environment", dict)
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("no_proxy", "*")
    with Site() as site:
        site.looked_up = []
        site.pages["/"] = Page("<p>Home</p>")
        site.at = lambda name, path="/": f"http://{name}:{site.server_port}{path}"
        yield site


@pytest.fixture
def use(host):
    """Makes a host, and gives a function that makes calls in a new run, each from a task of its own."""

    async def caller(task):
        name, arguments = json.loads(task.prompt)
        return json.dumps(await task.acall_tool(name, **arguments))

    def make(web=LOCAL, **settings):
        runtime = host({"caller": caller}, default_agent="caller", web=web, **settings)

        def call(*calls, **options):
            calls = [("web_fetch", {"url": each}) if isinstance(each, str) else each for each in calls]
            script = dialect("return parallel(args.map(each => () => agent(JSON.stringify(each))))")
            call.done = finish(runtime, script, args=calls, **options)
            return [json.loads(each) for each in call.done.result]

        return call

    return make


def codes(results):
    return [each.get("code") for each in results]


def lacked(done):
    """The refusals that the run's summary speaks of."""
    return [
        code for code, lack in WEB_LACKS.items() if any(str(lack) in each for each in done.warnings or ())
    ]


def calling(*calls):
    return lambda request: json.dumps(request.tool_results) if request.responses else Reply(calls=calls)


def ask(**options):
    return dialect(f"return agent('go', {json.dumps(options)})")


def test_a_page_comes_as_markdown_with_whole_links_in_its_own_encoding(use, site):
    html = (
        '<meta charset="windows-1252"><title> Caf\xe9\n menu</title><style>p {}</style><script>x()</script>'
        "<h1>Prices</h1><ul><li>tea<li>milk</ul><table><tr><th>h<th>i<tr><td>1<td>2</table>"
        '<p>a_b is <a href="../more?x=1">here</a>, <a href="#top">up</a>'
        '<img alt="dot" src="data:image/png;base64,AAAA"><pre>if a &lt; b:\n    go()</pre>'
    )
    site.pages |= {
        "/old": Page(status=301, location="/docs/v2/menu"),
        "/docs/v2/menu": Page(html.encode("cp1252"), "text/html"),
        "/data": Page('\ufeff{"a": "<b>é</b>"}', "application/json"),
        "/app": Page("<title>App</title><script>draw()</script>"),
    }
    page, data, app = use()(f"{site.url}/old#part", f"{site.url}/data", f"{site.url}/app")
    assert page["output"].startswith(f"URL: {site.url}/docs/v2/menu\n\nTitle: Café menu\n\n# Prices\n\n")
    assert "- tea\n- milk\n\n| h | i |\n| --- | --- |\n| 1 | 2 |" in page["text"]
    assert f"a_b is [here]({site.url}/docs/more?x=1), up" in page["text"]
    assert page["text"].endswith("```\nif a < b:\n    go()\n```")
    assert not any(word in page["text"] for word in ("x()", "p {}", "base64"))
    assert data["text"] == '{"a": "<b>é</b>"}'
    assert "may need JavaScript" in app["output"]


@pytest.mark.parametrize(
    ("text", "encoding", "declared"),
    [
        ("\u201cTea\u201d, 5 \u20ac", "cp1252", "iso-8859-1"),
        ("日本語①です", "cp932", "Shift_JIS"),
        ("中文镕基", "gbk", "gb2312"),
        ("café", "cp1252", "us-ascii"),
        ("café", "utf-16", "utf-8"),
        ("café", "utf-8", "utf8mb4"),
    ],
)
def test_a_charset_means_what_it_does_to_a_browser(text, encoding, declared):
    for head, kind in (("", f"text/html; charset={declared}"), (f"<meta charset={declared}>", "text/html")):
        assert markdown_of(f"{head}<p>{text}".encode(encoding).decode("latin-1"), kind, "") == text


def test_a_page_with_many_open_tags_or_only_a_refresh_is_not_lost():
    assert markdown_of("<font>x<br>" * 1500 + "<p>end", "text/html", "").split() == [*"x" * 1500, "end"]
    moved = """<meta http-equiv="Refresh" content="0; URL='../v2/'">"""
    assert "http://a.test/v2/" in markdown_of(moved, "text/html", "http://a.test/v1/")


def test_text_is_read_under_any_type_and_gzip_is_bounded(use, site):
    zipped = (("content-encoding", "gzip"),)
    site.pages |= {
        "/source": Page("def é(): ...", "application/octet-stream"),
        "/zipped": Page(gzip.compress(b"<p>Hello"), headers=zipped),
        "/large": Page(gzip.compress(b"a" * 11 * 2**20, 1), headers=zipped),
        "/blob": Page(b"PK\3\4\0\0", ""),
    }
    results = use()(*(site.url + path for path in ("/source", "/zipped", "/large", "/blob")))
    found = [each.get("code") or each["text"] for each in results]
    assert found == ["def é(): ...", "Hello", "NOT_FETCHED", "NOT_TEXT"]


def test_an_agent_is_told_how_long_a_site_asks_it_to_wait(use, site):
    site.pages["/"] = Page(status=429, headers=(("retry-after", "120"),))
    [result] = use()(site.url)
    assert "HTTP 429 Too Many Requests (Retry-After: 120)" in result["output"]


def test_calls_that_wait_for_one_download_share_its_failure_and_a_later_one_tries_again(site):
    client, access = WebClient(None), Access("/", "read", web=WebSettings(**LOCAL))
    site.pages["/"] = Page(status=429)

    async def fetch():
        for _ in range(2):
            calls = (client._page(site.url, access) for _ in range(5))
            results = await asyncio.gather(*calls, return_exceptions=True)
            assert [each.code for each in results] == ["HTTP_ERROR"] * 5

    asyncio.run(fetch())
    assert site.asked == ["/", "/"]


def test_a_search_takes_claude_codes_domain_lists_within_the_runs(use, site):
    urls = [f"https://{name}.test/" for name in ("spam", "www.docs", "old.docs", "other")]
    site.pages["/search"] = search_results(*urls)
    call = use({"enabled": True, "search_url": site.url, "deny_domains": ["spam.test"]})
    lists = {"allowed_domains": ["https://Docs.test/", "spam.test"], "blocked_domains": ["old.docs.test"]}
    [found] = call(("WebSearch", {"query": "q", **lists}))
    assert [each["url"] for each in found["results"]] == [urls[1]]
    assert "q=q+site%3Adocs.test" in site.asked[0]


def test_a_long_page_comes_in_parts_from_one_download_for_each_run(use, site):
    text = "".join(f"line {n}\n" for n in range(10_000))
    site.pages["/long"] = Page(text, "text/plain")
    call, url = use(), f"{site.url}/long"
    *parts, past = call(*(("web_fetch", {"url": url, "offset": at}) for at in (0, 40_000, 80_000, 120_000)))
    assert "".join(each["text"] for each in parts) == text
    assert ["offset=" in each["output"] for each in parts] == [True, True, False]
    assert parts[0]["output"].endswith("offset=40000.]")
    assert (past["code"], site.asked) == ("BAD_ARGUMENTS", ["/long"])
    call(url)
    assert site.asked == ["/long", "/long"]


def test_an_image_is_shown_as_one(use, site):
    site.pages["/a.png"] = Page((REPOSITORY / "docs/workbench.png").read_bytes(), "image/png")
    [result] = use()(f"{site.url}/a.png")
    assert (result["ok"], len(result["images"]), "/a.png" in result["output"]) == (True, 1, True)


def test_what_cannot_be_fetched_is_refused_with_its_cause(use, site):
    site.pages |= {
        "/paper": Page(b"%PDF-1.7", "application/pdf"),
        "/huge": Page(b"a" * (10 * 2**20 + 1), "text/plain"),
        "/loop": Page(status=302, location="/loop"),
    }
    call, paths = use(), ("/absent", "/paper", "/huge", "/loop")
    results = call(*(site.url + path for path in paths), "file:///etc/passwd", "http://[", "nowhere.invalid")
    assert codes(results) == ["HTTP_ERROR", "NOT_TEXT", *["NOT_FETCHED"] * 4, "WEB_UNREACHABLE"]
    for result, cause in zip(results, ("404", "pdf", "size", "redirects", "protocol"), strict=False):
        assert cause in result["output"]
    assert lacked(call.done) == ["WEB_UNREACHABLE"]


def test_private_addresses_need_allow_local(use, site):
    call = use(web=True)
    assert codes(call(site.url, site.at("intranet.test"), site.at("127.1"))) == ["PRIVATE_ADDRESS"] * 3
    assert (site.asked, lacked(call.done)) == ([], ["PRIVATE_ADDRESS"])


def test_a_metadata_address_never_passes(use, site, monkeypatch):
    """The library's list of such addresses is replaced by that of this test's own server."""
    monkeypatch.setattr("pydantic_ai._ssrf.is_cloud_metadata_ip", "127.0.0.1".__eq__)
    results = use()(site.url, site.at("alias.test"))
    assert all("metadata" in each["output"] and not each["ok"] for each in results)
    assert site.asked == []


def test_domain_lists_cover_subdomains_and_hold_across_redirects(use, site, tmp_path):
    (tmp_path / ".claude").mkdir()
    rules = {"permissions": {"deny": ["WebFetch(domain:ruled.docs.test)"]}}
    (tmp_path / ".claude/settings.json").write_text(json.dumps(rules))
    site.pages |= {
        "/in": Page(status=302, location=site.at("a.docs.test")),
        "/out": Page(status=302, location=site.at("other.test", "/secret")),
        "/under": Page(status=302, location=site.at("x.mail.docs.test", "/secret")),
    }
    call = use(LOCAL | {"allow_domains": ["Docs.test", "*.bücher.test"], "deny_domains": ["mail.docs.test"]})
    good = (site.at("docs.test", "/in"), site.at("API.docs.test."), site.at("www.bücher.test"))
    assert codes(call(*good)) == [None] * 3
    names = ("leak.test", "notdocs.test", "MAIL.docs.test.", "a.ruled.docs.test", "docs.test@leak.test")
    bad = (
        *(site.at(name, "/secret") for name in names),
        *(site.at("docs.test", p) for p in ("/out", "/under")),
    )
    assert codes(call(*bad)) == ["DOMAIN_DENIED"] * 7
    assert "/secret" not in site.asked
    assert "leak.test" not in site.looked_up


@pytest.mark.parametrize(
    "web", [{"deny_domains": ["https://a.test/"]}, {"allow_domains": ["a.test:80"]}, {"search_url": "a.test"}]
)
def test_a_setting_that_could_match_nothing_is_refused(host, web):
    with pytest.raises(BadInput, match=r"bad value for `web`: .*(not a domain|must begin)"):
        host(web=web)


@pytest.mark.parametrize("domain", ["docs.*", "*.docs.test"])
def test_a_deny_rule_may_have_wildcards(use, site, tmp_path, domain):
    (tmp_path / ".claude").mkdir()
    rules = {"permissions": {"deny": [f"WebFetch(domain:{domain})"]}}
    (tmp_path / ".claude/settings.json").write_text(json.dumps(rules))
    assert (codes(use()(site.at("www.docs.test"))), site.asked) == (["DOMAIN_DENIED"], [])


def test_a_site_that_never_answers_is_given_up(use, site, monkeypatch):
    monkeypatch.setattr("callboard.agents.tools.web.download.MOST_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        [result] = use()(f"http://127.0.0.1:{silent.getsockname()[1]}/")
    assert (result["code"], "within 0.2 s" in result["output"]) == ("WEB_UNREACHABLE", True)


def test_the_web_of_an_mcp_server_is_set_by_its_flag(host, tmp_path):
    runtime = host({"echo": lambda task: "ok"})
    run = finish(runtime, ask(), web=True).run_id
    off, on = (McpPolicy(runtime.root, tmp_path, {"web": web}) for web in (None, True))
    assert (off.options["web"], off.excess(run)) == (False, "may use the web")
    assert (on.options["web"], on.excess(run)) == (True, None)


def test_a_search_server_needs_no_allow_local_and_its_results_keep_to_the_lists(use, site):
    urls = ["https://spam.test/", "http://[", *(f"https://docs.test/{n}" for n in range(12))]
    site.pages["/sx/search"] = search_results(*urls)
    call = use({"enabled": True, "search_url": f"{site.url}/sx/", "deny_domains": ["spam.test"]})
    [found] = call(("WebSearch", {"query": "a & b"}))
    assert [each["url"] for each in found["results"]] == urls[2:12]
    assert found["output"].startswith("1. About https://docs.test/0\nhttps://docs.test/0\nAn excerpt.\n\n2. ")
    assert site.asked == ["/sx/search?q=a+%26+b&format=json"]


def test_a_failing_search_server_is_explained_without_its_password(use, site):
    call = use({"enabled": True, "search_url": site.url.replace("//", "//me:hunter2@") + "/search"})
    for page, cause in (
        (Page(status=403), "search.formats"),
        (Page("<p>Hello"), "SearXNG's JSON"),
        (Page(status=302, location="/"), "not followed"),
        (search_results(unresponsive_engines=[["bing", "CAPTCHA"]]), "bing: CAPTCHA"),
    ):
        site.pages["/search"] = page
        [result] = call(("web_search", {"query": "q"}))
        assert cause in result["output"]
        assert "hunter2" not in result["output"]
        assert lacked(call.done) == ["SEARCH_FAILED"]


def test_a_model_has_the_web_only_with_the_flag_and_may_use_claude_codes_names(host, serve, site):
    server = serve(calling(Call("WebFetch", {"url": site.url, "prompt": "What is here?"})))
    runtime = host(web={"allow_local": True, "search_url": site.url}, **ON_MODEL)
    off = finish(runtime, ask())
    assert ("--web" in off.result, lacked(off), site.asked) == (True, ["WEB_OFF"], [])
    assert "Home" in result_of(runtime, ask(), web=True)
    result_of(runtime, ask(tools=["WebFetch"]), web=True)
    assert "may not use web_fetch" in result_of(runtime, ask(disallowedTools=["WebFetch"]), web=True)
    offered = [[name for name in each.tools if "web" in name] for each in server.requests[::2]]
    assert offered == [[], ["web_fetch", "web_search"], ["web_fetch"], ["web_search"]]
    with pytest.raises(BadInput, match="true or false"):
        runtime.start(source=ask(), web={"deny_domains": ["a.test"]})


def test_a_rehearsal_fetches_nothing_and_says_if_the_web_is_off(runtime):
    script = ask(tools=["WebSearch"])
    off, on = (
        finish(runtime, script, model="rehearsal", default_agent="Explore", web=web) for web in (False, True)
    )
    assert ["--web" in str(each.warnings) for each in (off, on)] == [True, False]


def test_a_hosts_own_tool_of_the_same_name_is_kept(host, serve):
    def web_search(words: str):
        return f"Mine: {words}"

    serve(calling(Call("web_search", {"words": "w"})))
    runtime = host(tools=[web_search], **ON_MODEL)
    done = [finish(runtime, ask(tools=["web_search"]), web=web) for web in (False, True)]
    assert [(each.result, each.warnings or ()) for each in done] == [('["Mine: w"]', ())] * 2


def test_an_untrusted_project_cannot_open_the_web_but_can_narrow_it(use, site, tmp_path):
    table = f'enabled = true\nallow_local = true\nsearch_url = "{site.url}"\ndeny_domains = ["no.test"]'
    (tmp_path / "callboard.toml").write_text(f"[web]\n{table}\n")
    call, calls = use(web=None), (site.url, ("web_search", {"query": "q"}), site.at("no.test"))
    assert codes(call(site.url)) == [None]
    assert codes(call(site.url, untrusted=True)) == ["WEB_OFF"]
    assert codes(call(*calls, untrusted=True, web=True)) == ["PRIVATE_ADDRESS", "NO_SEARCH", "DOMAIN_DENIED"]
    assert site.asked == ["/"]


def test_the_flag_is_kept_by_a_resume(serve, site, tmp_path):
    serve(calling(Call("web_fetch", {"url": site.url})))
    (tmp_path / "callboard.toml").write_text(
        '[web]\nallow_local = true\nsearch_url = "http://u:hunter2@x.test"'
    )
    (tmp_path / "a.js").write_text(ask())
    paused = callboard(tmp_path, "run", "a.js", "--web", "--model", MODELS["openai"], "--max-tokens", "1")
    assert (paused.status, "web.allow_local = true" in paused.err, "hunter2" in paused.err) == (
        4,
        True,
        False,
    )
    assert "Home" in callboard(tmp_path, "resume", "--max-tokens", "100000").out


def test_turning_the_web_on_repeats_no_finished_task(host, serve):
    server = serve(lambda request: "Done.")
    runtime = host(**ON_MODEL)
    first = finish(runtime, dialect("await agent('a', {tools: ['WebFetch']}); throw new Error('No.')"))
    assert runtime.resume(first.run_id, web=True).wait(PATIENCE).cost.cache_hits == 1
    assert len(server.requests) == 1


def test_a_run_from_before_the_web_keeps_its_lists_of_tools(host, monkeypatch):
    listed, made = [], launcher.Launch
    monkeypatch.setattr(launcher, "Launch", lambda **fields: replace(made(**fields), later_tools=False))
    runtime = host({"echo": lambda task: listed.append(task.tools)})
    done = finish(runtime, ask(disallowedTools=["Bash", "WebFetch"]))
    assert [tuple(each) for each in listed] == [TOOL_NAMES[:-1]]
    with pytest.raises(BadInput, match="rerun --web"):
        runtime.resume(done.run_id, web=True)


def test_every_role_of_a_team_has_the_web(host, serve, site):
    team = TeamModel([deliverable("a")])

    def model(request):
        reply = team(request)
        return (
            reply if request.responses else Reply(calls=[Call("web_fetch", {"url": site.url}), *reply.calls])
        )

    server = serve(model)
    done = host(web=LOCAL, permissions="shell", **ON_MODEL).start_team("Make it.").wait(PATIENCE)
    seen = [each.tool_results[0] for each in server.requests if each.responses == 1]
    assert (done.status, seen, site.asked) == ("completed", [f"URL: {site.url}/\n\nHome"] * 3, ["/"])
