"""Classifies a failed call to a batch API by what its caller should do next."""

from typing import Literal, TypeAlias

from pydantic_ai.exceptions import ModelAPIError, ModelConnectionError, ModelHTTPError

from ....protocol.errors import Refusal
from ....protocol.turns import Failed
from ....sandbox.processes import open_files
from .. import failures

Action: TypeAlias = Literal["warm", "upload", "create", "list", "follow"]
"""What a call does. To "follow" is to poll, cancel or download a batch that exists."""
Kind: TypeAlias = Literal[
    "transient", "uncertain", "queue full", "too large", "quota", "gone", "no batches", "rejected"
]

QUEUE_FULL_CODES = ("token_limit_exceeded", "request_limit_exceeded")


class BatchError(Exception):
    """A call to a batch API failed. Only after an "uncertain" one may a new batch exist."""

    def __init__(self, kind: Kind, failed: Failed, retry_after: float | None = None) -> None:
        super().__init__(failed.error)
        self.kind: Kind = kind
        self.failed = failed
        self.retry_after = retry_after


def unsupported(name: str, reason: str) -> Refusal:
    remedy = "Run with --no-batch, or give its tasks `batch: false`."
    return Refusal("BATCH_UNSUPPORTED", f"{name} cannot be sent in batches: {reason}. {remedy}")


def classify(error: Exception, action: Action) -> Kind:
    status = error.status_code if isinstance(error, ModelHTTPError) else None
    code = error.provider_error_code if isinstance(error, ModelAPIError) else None
    if status in (404, 410) and action == "follow":
        return "gone"
    if status in (404, 405, 501) and code != "model_not_found":
        return "no batches"
    if action in ("upload", "create"):
        if code in QUEUE_FULL_CODES:
            return "queue full"
        if status == 413:
            return "too large"
    if failures.out_of_quota(error) or code == "billing_hard_limit_reached":
        return "quota"
    if status == 429:
        return "queue full" if action == "create" else "transient"
    if status is not None and status < 500 and status != 408:
        return "rejected"
    return "uncertain" if action == "create" and not _unsent(error) else "transient"


def _unsent(error: Exception) -> bool:
    unconnected = isinstance(error, ModelConnectionError) and error.phase in ("pool", "connect")
    return unconnected or open_files.ran_out(error)
