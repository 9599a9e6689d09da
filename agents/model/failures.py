"""From the exception of a failed request to one line with its cause and remedy."""

import re
from typing import Any, cast

from pydantic_ai import exceptions as errors

from ...protocol.turns import Failed
from ...protocol.values import clip, well_formed
from .endpoint import Endpoint

_MAX_DETAIL_CHARS = 400
_NO_SUCH_MODEL = re.compile(r"\bmodel\b.{0,80}\b(not found|not exist)|\b(unknown|invalid) model\b", re.I)
_ABOUT_EFFORT = re.compile(r"reasoning[_. ]?effort|\beffort\b|not support (thinking|reasoning)", re.I)
_ABOUT_SCHEMA = re.compile(r"schema|grammar|response_format", re.I)
_FILTERED = ("content_filter", "content_policy_violation", "invalid_prompt")


def explain(error: Exception, name: str, endpoint: Endpoint, effort: str | None) -> Failed:
    cause, remedy, fatal = _diagnose(error, endpoint, effort)
    detail = clip(" ".join(endpoint.redact(_detail(error)).split()), _MAX_DETAIL_CHARS).rstrip(".")
    if isinstance(error, errors.ModelHTTPError):
        detail = f"HTTP {error.status_code}: {detail}" if detail else f"HTTP {error.status_code}"
    return Failed(well_formed(f"{name}: {cause} ({detail}). {remedy}."), fatal=fatal)


def may_be_the_schema(error: Exception) -> bool:
    """Whether a request that failed with a schema to enforce could succeed without it."""
    if not isinstance(error, errors.ModelAPIError):
        return True  # The library could not convert it.
    if isinstance(error, errors.ModelServerError):
        return bool(_ABOUT_SCHEMA.search(str(error.body)))
    other = errors.ModelAuthenticationError | errors.ModelNotFoundError
    rejected = isinstance(error, errors.ModelRequestRejectedError) and not isinstance(error, other)
    return rejected and not _overflowed(error)


def _diagnose(error: Exception, endpoint: Endpoint, effort: str | None) -> tuple[str, str, bool]:
    """The cause, the remedy, and whether every other task would fail too."""
    server = f"the server at {endpoint.url}" if endpoint.url else "the server"
    later = "Run the task again later"
    if not isinstance(error, errors.ModelAPIError):
        return f"the exchange with {server} could not be understood", "Check the base URL", False
    status = error.status_code if isinstance(error, errors.ModelHTTPError) else None
    rejected = isinstance(error, errors.ModelRequestRejectedError)
    if isinstance(error, errors.ModelQuotaExceededError) or status == 402:
        return "the account's quota or credit is used up", "Add credit, or use another model", True
    if isinstance(error, errors.ModelAuthenticationError):
        key = endpoint.key_variable or "the provider's API key"
        if status == 403:
            return f"{server} denied access", f"Check that {key} may use this model", True
        return f"{server} did not accept the key", f"Check {key}", True
    if _overflowed(error):
        remedy = "Give the task less to read, or use a model with a larger context"
        return "the conversation does not fit the context window", remedy, False
    missing = isinstance(error, errors.ModelNotFoundError) or status in (404, 405)
    if missing or (rejected and _NO_SUCH_MODEL.search(_detail(error))):
        return f"{server} has no such model", "Check the model's name and the base URL", True
    if effort and rejected and _ABOUT_EFFORT.search(str(error.body)):
        return f"{server} rejected the effort '{effort}'", "Remove the effort, or use another model", True
    if error.provider_error_code in _FILTERED:
        return "a content filter stopped the request", "Reword the task", False
    if isinstance(error, errors.ModelRateLimitError):
        return "the rate limit held through every retry", f"{later}, or run fewer agents at once", False
    if isinstance(error, errors.ModelConnectionError):
        if error.phase == "connect":
            return f"cannot connect to {server}", "Check the base URL, and that the server is running", True
        how = "timed out" if isinstance(error, errors.ModelTimeoutError) else "broke"
        return f"the connection to {server} {how}", later, False
    if rejected:
        return f"{server} rejected the request", "Check that this model takes the task's options", False
    if isinstance(error, errors.ModelServerError | errors.ModelUnavailableError):
        return f"{server} failed", later, False
    return f"{server} sent a response that could not be understood", "Check the base URL", False


def _overflowed(error: errors.ModelAPIError) -> bool:
    # pydantic-ai does not know llama-server's name for it.
    named = error.provider_error_type in ("exceed_context_size_error", "request_too_large")
    return named or isinstance(error, errors.ModelContextWindowExceededError)


def _detail(error: Exception) -> str:
    """The server's own words if it had any, or else the root cause."""
    if isinstance(error, errors.ModelHTTPError):
        body: Any = error.body
        for key in ("error", "message"):
            if isinstance(body, dict):
                body = cast("dict[str, Any]", body).get(key, body)
        return str(body or "")
    if isinstance(error, errors.ModelConnectionError):
        cause: BaseException = error
        while cause.__cause__ and str(cause.__cause__):
            cause = cause.__cause__
        return str(cause)
    return str(error) if isinstance(error, errors.ModelAPIError) else f"{type(error).__name__}: {error}"
