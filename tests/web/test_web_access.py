"""Who may use the workbench, where it can be mounted, and that its bundle is current."""

import hashlib

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient
from test_web_reads import client_of, code_of

from callboard import BadInput, Workbench
from support.command import REPOSITORY


def stranger(app, url="http://localhost"):
    return TestClient(app, url)


def test_every_route_but_health_needs_the_token(runtime):
    app = Workbench(runtime)
    client = stranger(app)
    for route in app.routes:
        path = route.path_format.format_map(dict.fromkeys(route.param_convertors, "1"))
        for method in route.methods:
            for headers in ({}, {"authorization": b"Bearer wr\xf6ng"}):
                response = client.request(method, path, params={"token": "é"}, headers=headers)
                assert response.status_code == (200 if path == "/health" else 401), path
                assert "default-src 'none'; script-src 'self';" in response.headers["content-security-policy"]
                assert "set-cookie" not in response.headers
    assert str(runtime.root.parent) not in client.get("/health").text


def test_the_page_trades_the_token_for_a_cookie_that_steers_only_from_its_origin(runtime):
    app = Workbench(runtime)
    client = stranger(app)
    assert client.get("/state", params={"token": app.token}).status_code == 200
    cookie = client.get("/", params={"token": app.token}).headers["set-cookie"]
    assert {"HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
    assert client.get("/state").status_code == 200
    for origin, refusal in {
        None: (401, "NO_TOKEN"),
        "null": (403, "FOREIGN_ORIGIN"),
        "http://localhost:81": (403, "FOREIGN_ORIGIN"),
        "http://localhost": (404, "UNKNOWN_RUN"),
    }.items():
        assert code_of(client.post("/runs/last/stop", headers=origin and {"origin": origin})) == refusal


def test_hosts_and_open_metrics_follow_the_settings(host):
    client = client_of(Workbench(host(workbench={"allowed_hosts": ["Board.test"], "open_metrics": True})))
    for name in ("board.test:80", "[::1]:7335", "127.0.0.1"):
        assert client.get("/state", headers={"host": name}).status_code == 200
    for name in ("other.test", "localhost.other.test", "other.test@localhost", "[", ""):
        assert code_of(client.get("/health", headers={"host": name})) == (403, "FOREIGN_HOST")
    assert [stranger(client.app).get(path).status_code for path in ("/metrics", "/state")] == [200, 401]


def test_a_weak_token_is_refused(runtime):
    with pytest.raises(BadInput) as caught:
        Workbench(runtime, token="short")
    assert caught.value.code == "BAD_TOKEN"


def test_it_can_be_mounted_under_a_prefix(runtime):
    service, app = FastAPI(), Workbench(runtime)
    service.mount("/ops/board", app)
    client = stranger(service)
    assert [client.get(f"/ops/board/{path}").status_code for path in ("health", "state")] == [200, 401]
    page = client.get("/ops/board", params={"token": app.token})
    assert (page.url.path, 'src="assets/app.min.js' in page.text) == ("/ops/board/", True)
    assert "Path=/ops/board" in page.headers["set-cookie"]
    for path in ("assets/app.min.js", "state"):
        assert client.get(f"/ops/board/{path}").status_code == 200
    assert code_of(client.get("/ops/board/nothing")) == (404, "NO_SUCH_ROUTE")


def test_the_bundle_was_made_from_these_sources():
    web = REPOSITORY / "host/web"
    kinds = (".js", ".jsx", ".mjs", ".css", ".json")
    sources = sorted(path for path in (web / "page").iterdir() if path.suffix in kinds)
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    for name in ("app.min.js", "app.min.css"):
        assert digest in (web / "static" / name).read_text()[:200], "Run `make page`."
