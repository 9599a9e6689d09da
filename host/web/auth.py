"""Authentication middleware: checks the token, `Host` and `Origin`, and adds security headers."""

import hashlib
import hmac
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .http import refusal
from .sign_in import sign_in_page

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_NO_TOKEN = (
    "This needs the workbench's token. Open the address that `callboard serve` printed, with its ?token=…,"
    " or send `Authorization: Bearer TOKEN`."
)


class Authenticator:
    def __init__(self, app: ASGIApp, token: str, hosts: Collection[str], open_paths: Collection[str]) -> None:
        self._app = app
        self._token = token
        self._hosts = {*LOOPBACK, *(host.lower().strip("[]") for host in hosts)}
        self._open_paths = open_paths
        # Browsers share cookies between a host's ports, so each workbench names its own.
        self._cookie = f"callboard-{hashlib.sha256(token.encode()).hexdigest()[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        asker, base = HTTPConnection(scope), scope.get("root_path", "")
        path = scope["path"].removeprefix(base)
        added = Response(headers=_HEADERS)
        del added.headers["content-length"]
        refused = self._refusal(asker, path)
        if refused and "content-security-policy" in refused.headers:
            del added.headers["content-security-policy"]
        if path == "/" and not refused:
            secure = scope["scheme"] == "https"
            added.set_cookie(
                self._cookie, self._token, path=base or "/", secure=secure, httponly=True, samesite="strict"
            )

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(added.headers)
            await send(message)

        await (refused or self._app)(scope, receive, with_headers)

    def _refusal(self, asker: HTTPConnection, path: str) -> Response | None:
        host, origin = asker.headers.get("host", "").lower(), asker.headers.get("origin")
        if _name_in(host) not in self._hosts:
            return refusal(403, "FOREIGN_HOST", "The Host header is not in `workbench.allowed_hosts`.")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return refusal(403, "FOREIGN_ORIGIN", "The Origin header is not this server's.")
        if path in self._open_paths or self._has_token(asker, origin):
            return None
        if path != "/":
            answer = refusal(401, "NO_TOKEN", _NO_TOKEN)
        elif "text/html" in asker.headers.get("accept", ""):
            answer = sign_in_page(wrong_token="token" in asker.query_params)
        else:
            answer = PlainTextResponse(_NO_TOKEN, 401)
        answer.headers["www-authenticate"] = "Bearer"
        return answer

    def _has_token(self, asker: HTTPConnection, origin: str | None) -> bool:
        scheme, _, bearer = asker.headers.get("authorization", "").partition(" ")
        # A person who is asked for the token may paste the whole address that holds it.
        typed = asker.query_params.get("token", "").rpartition("?token=")[2].strip()
        offered = [bearer.strip() if scheme.lower() == "bearer" else "", typed]
        # Against CSRF: a cookie authenticates a POST only together with an `Origin` header.
        if origin or asker.scope["method"] in ("GET", "HEAD"):
            offered.append(asker.cookies.get(self._cookie, ""))
        return any(hmac.compare_digest(each.encode(), self._token.encode()) for each in offered)


def _name_in(host: str) -> str | None:
    with suppress(ValueError):
        return None if set(host) & set("@/?#") else urlsplit(f"//{host}").hostname
    return None
