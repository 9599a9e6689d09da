"""The page that asks for the token. It has no script, since the assets need the token too."""

import base64
import hashlib
from importlib.resources import files

from starlette.responses import HTMLResponse

_PAGE = (files(__package__ or "") / "static/sign_in.html").read_text("utf-8")
_STYLE = _PAGE.partition("<style>")[2].partition("</style>")[0]
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; base-uri 'none';"
    " form-action 'self'; frame-ancestors 'none'"
)


def sign_in_page(wrong_token: bool) -> HTMLResponse:
    """Its form has no action, so the browser keeps the address's fragment, which holds the layout."""
    page = _PAGE.replace("{{problem}}", "That is not this workbench's token." if wrong_token else "")
    return HTMLResponse(page, 401, {"content-security-policy": _POLICY})
