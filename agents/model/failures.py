"""Classifies the exception of a failed request, and explains its cause and remedy in one line."""

import math
import re
from json import JSONDecodeError
from typing import Any, cast

from pydantic_ai import exceptions as errors

from ...protocol.turns import Failed
from ...protocol.values import clip, well_formed
from ...sandbox.processes import open_files
from .endpoint import Endpoint
from .outage import Scope

_MAX_DETAIL_CHARS = 400
_NO_SUCH_MODEL = re.compile(
    # Only a name may stand between the words: "the model called a tool that does not exist" is not this.
    r"\bmodels?\b(?: name| id)?[:=]? ?(?:\S+ )?(?:is |was |does |could )?(?:not (?:be )?found|not exist)"
    r"|\bmodel(?: name| id)?:? (?:\S+ )?(?:doesn't exist|has been decommissioned)"
    r"|\b(?:unknown|invalid|unsupported|unrecognized|no such|not a valid) model\b"
    r"(?! (?:output|response|input|param|option|setting))"
    r"|\bmodel (?:name|id|identifier) is (?:invalid|not valid)",
    re.I,
)
_KEY = r"(?:api[ _-]?(?:key|token)|(?:access|auth|authentication|bearer) token)"
_WRONG_KEY = re.compile(
    rf"\b(?:invalid|incorrect|wrong|missing|expired|no)[ _](?:x-)?{_KEY}\b"
    rf"|\b{_KEY}(?: provided)?[ _](?:is |has |was )?"
    r"(?:not valid|not found|invalid|incorrect|missing|expired)",
    re.I,
)
_WEB_PAGE = re.compile(r"[\s\ufeff]*<(?:!doctype html|html|head|body|!--|meta|title|script)", re.I)
_MODEL_CODES = ("model_not_found", "invalid_model", "unknown_model", "model_decommissioned")
_KEY_CODES = ("invalid_api_key", "authentication_error")
_ABOUT_EFFORT = re.compile(r"reasoning[_. ]?effort|\beffort\b|not support (thinking|reasoning)", re.I)
_ABOUT_SCHEMA = re.compile(r"schema|grammar|response_format", re.I)
_FILTERED = ("content_filter", "content_policy_violation", "invalid_prompt")
_NO_CREDIT = re.compile(
    # Not "exceeded your current quota", which Gemini says of a limit by the minute.
    r"credit balance is too low|insufficient[ _](?:account )?(?:balance|credits?|funds|quota)"
    r"|reached (?:your|its) [\w ]{0,40}(?:usage|spend|spending) limit|(?:out of|used all available) credits"
    r"|budget[ _](?:has been )?exceeded|exceededbudget|key limit exceeded",
    re.I,
)
_NO_CREDIT_TYPES = ("billing_error", "budget_exceeded")
_ABOVE_THE_RATE = re.compile(r"request too large for .* per min", re.I)
_TOO_LONG = re.compile(
    r"exceeds? (?:the )?(?:available |model's )?context (?:size|window|limit|length)", re.I
)
_CANNOT_SEE = re.compile(
    r"(?:not|n't) (?:support|accept) (?:images?|vision|multi-?modal)\b(?! (?:format|type|size|url))"
    r"|\b(?:images?|image_url|vision|multi-?modal)(?: inputs?| content)? (?:is |are )?(?:not|only) supported"
    r"|not an? (?:multi-?modal|vision)|(?:that support|required for) image input|at most 0 image"
    r"|unknown variant .(?:image_url|input_image)|content.? must be a string",
    re.I,
)
_WINDOW = re.compile(
    r"(?:maximum context length is|context (?:size|window|length) (?:of |is )?\(?|n_ctx['\"]: |limit of"
    r"|tokens allowed \(|\d(?: tokens)? >) ?(\d{3,9})\b"
)


def explain(error: Exception, name: str, endpoint: Endpoint, effort: str | None) -> Failed:
    cause, remedy, fatal = _diagnose(error, endpoint, effort)
    detail = clip(" ".join(endpoint.redact(_detail(error)).split()), _MAX_DETAIL_CHARS).rstrip(".")
    if isinstance(error, errors.ModelHTTPError):
        detail = f"HTTP {error.status_code}: {detail}" if detail else f"HTTP {error.status_code}"
    # Going on with a conversation that is too long, or filtered, would only fail again.
    filtered = isinstance(error, errors.ModelAPIError) and error.provider_error_code in _FILTERED
    resumable = not (filtered or overflowed(error))
    return Failed(well_formed(f"{name}: {cause} ({detail}). {remedy}."), fatal=fatal, resumable=resumable)


def out_of_quota(error: Exception) -> bool:
    if not isinstance(error, errors.ModelAPIError):
        return False
    if isinstance(error, errors.ModelQuotaExceededError) or error.provider_error_type in _NO_CREDIT_TYPES:
        return True
    return _status(error) == 402 or (
        _status(error) in (400, 403, 429) and bool(_NO_CREDIT.search(_detail(error)))
    )


def rate_limited(error: Exception) -> bool:
    """Whether the provider is rate limiting or overloaded, as opposed to out of quota."""
    return isinstance(error, errors.ModelRateLimitError | errors.ModelOverloadedError) and not out_of_quota(
        error
    )


def retry_after(error: Exception) -> float | None:
    """The seconds that the provider asks us to wait."""
    if not isinstance(error, errors.ModelAPIError):
        return None
    if _ABOVE_THE_RATE.search(_detail(error)):
        return math.inf  # One request is larger than a minute's allowance, so no wait will help.
    if error.retry_after is None and isinstance(error, errors.ModelHTTPError):
        # The library reads only whole seconds.
        header = (error.headers or {}).get("retry-after", "")
        return float(header) if re.fullmatch(r"[0-9]+\.[0-9]+", header) else None
    return error.retry_after


def transient(error: Exception) -> bool:
    """Whether the same request could succeed if it were sent again."""
    if not isinstance(error, errors.ModelAPIError) or isinstance(error, errors.ModelRequestRejectedError):
        return False
    if isinstance(error, errors.ModelConnectionError | errors.ModelEmptyResponseError) or error.in_stream:
        return True
    status = _status(error) or 0
    return (
        status == 408
        or status >= 500
        or isinstance(error, errors.ModelServerError | errors.ModelUnavailableError)
    )


def scope(error: Exception) -> Scope:
    if isinstance(error, errors.ModelConnectionError) and error.phase == "connect":
        return "server"
    return "gateway" if _status(error) in (502, 503, 504) else "request"


def has_status(error: Exception) -> bool:
    return _status(error) is not None


def billable(error: Exception, accepted: bool) -> bool:
    """Whether the provider may bill a request that failed before any content arrived."""
    if open_files.ran_out(error):
        return False
    if isinstance(error, errors.ModelTimeoutError) and _status(error) is None:
        # We timed out, but the model may have been reasoning without sending anything.
        return error.phase not in ("pool", "connect")
    # What is left is a response that could not be read, and may have been a whole reply.
    declined = isinstance(error, errors.ModelAPIError) and (error.in_stream or has_status(error))
    return accepted and not (declined or transient(error) or rate_limited(error))


def stated_window(error: Exception) -> int | None:
    """The size of the context window, if an overflow error gives it."""
    found = _WINDOW.search(str(error.body)) if isinstance(error, errors.ModelAPIError) else None
    return int(found[1]) if found else None


def _status(error: Exception) -> int | None:
    return error.status_code if isinstance(error, errors.ModelHTTPError) else None


def may_be_the_schema(error: Exception) -> bool:
    """Whether a request that failed with a schema to enforce could succeed without it."""
    if not isinstance(error, errors.ModelAPIError):
        return True  # The library could not convert it.
    if isinstance(error, errors.ModelServerError):
        return bool(_ABOUT_SCHEMA.search(str(error.body)))
    rejected = isinstance(error, errors.ModelRequestRejectedError)
    return rejected and not (_wrong_key(error) or _no_such_model(error) or overflowed(error))


def cannot_see(error: Exception) -> bool:
    """Whether the server says that the model takes no images. Some say it with a 404 or a 500."""
    return isinstance(error, errors.ModelAPIError) and bool(
        _CANNOT_SEE.search(_detail(error) + str(error.body))
    )


def may_be_the_images(error: Exception) -> bool:
    """Whether a request that failed with images in it could succeed without them."""
    rejected = isinstance(error, errors.ModelRequestRejectedError)
    return cannot_see(error) or (
        rejected and error.provider_error_code not in _FILTERED and "image" in str(error.body).lower()
    )


def _diagnose(error: Exception, endpoint: Endpoint, effort: str | None) -> tuple[str, str, bool]:
    """The cause, the remedy, and whether every other task would fail too."""
    server = f"the server at {endpoint.url}" if endpoint.url else "the server"
    later = "Run the task again later"
    if open_files.ran_out(error):
        return "this process has too many open files", open_files.remedy(), True
    if not isinstance(error, errors.ModelAPIError):
        return f"the exchange with {server} could not be understood", "Check the base URL", False
    status = _status(error)
    rejected = isinstance(error, errors.ModelRequestRejectedError)
    if out_of_quota(error):
        return "the account's quota or credit is used up", "Add credit, or raise the limit", False
    if _wrong_key(error):
        key = endpoint.key_variable or "the provider's API key"
        if status == 403:
            return f"{server} denied access", f"Check that {key} may use this model", True
        return f"{server} did not accept the key", f"Check {key}", True
    if overflowed(error):
        remedy = "Give the task less to read, or use a model with a larger context"
        return "the conversation does not fit the context window", remedy, False
    if _no_such_model(error) or status in (404, 405):
        return f"{server} has no such model", "Check the model's name and the base URL", True
    if rejected and "/v1/responses" in str(error.body):
        return (
            "this model needs the Responses API",
            "Write its name with openai: in place of openai-chat:",
            True,
        )
    if effort and rejected and _ABOUT_EFFORT.search(str(error.body)):
        return f"{server} rejected the effort '{effort}'", "Remove the effort, or use another model", True
    if error.provider_error_code in _FILTERED:
        return "a content filter stopped the request", "Reword the task", False
    if rate_limited(error):
        return f"{server} takes no requests for now", "Wait, or raise the account's rate limit", False
    if isinstance(error, errors.ModelConnectionError):
        if error.phase == "connect":
            return f"cannot connect to {server}", "Check the base URL, and that the server is running", True
        how = "timed out" if isinstance(error, errors.ModelTimeoutError) else "broke"
        return f"the connection to {server} {how}", later, False
    if rejected:
        return f"{server} rejected the request", "Check that this model takes the task's options", False
    if isinstance(error, errors.ModelServerError | errors.ModelUnavailableError):
        return f"{server} failed", later, False
    if status is None and _WEB_PAGE.match(_unparsed(error)):
        return f"{server} sent a web page, not an API's response", "Check the base URL", True
    return f"{server} sent a response that could not be understood", "Check the base URL", False


def _wrong_key(error: errors.ModelAPIError) -> bool:
    return isinstance(error, errors.ModelAuthenticationError) or _rejected_as(error, _KEY_CODES, _WRONG_KEY)


def _no_such_model(error: errors.ModelAPIError) -> bool:
    return isinstance(error, errors.ModelNotFoundError) or _rejected_as(error, _MODEL_CODES, _NO_SUCH_MODEL)


def _rejected_as(error: errors.ModelAPIError, codes: tuple[str, ...], words: re.Pattern[str]) -> bool:
    """Whether a rejection has one of these codes or phrases. Some servers answer 400 to everything."""
    if not isinstance(error, errors.ModelRequestRejectedError):
        return False
    named = error.provider_error_code in codes or error.provider_error_type in codes
    return named or bool(words.search(_detail(error)))


def _unparsed(error: errors.ModelAPIError) -> str:
    """The start of a response that was not JSON. The library keeps it in one of three places."""
    if isinstance(error.__cause__, JSONDecodeError):
        return error.__cause__.doc
    if isinstance(error.body, str):
        return error.body
    shown = str(error).partition("Expected a JSON response, got: ")[2]
    return re.sub(r"^b?['\"](?:\\[nrt]|\\ufeff| )*", "", shown)


def overflowed(error: Exception) -> bool:
    if not isinstance(error, errors.ModelAPIError):
        return False
    if isinstance(error, errors.ModelRequestRejectedError) and _TOO_LONG.search(_detail(error)):
        return True
    # pydantic-ai does not know llama-server's name for it.
    named = error.provider_error_type in ("exceed_context_size_error", "request_too_large")
    return named or isinstance(error, errors.ModelContextWindowExceededError)


def _detail(error: Exception) -> str:
    """The server's error message, or else the root cause."""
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
