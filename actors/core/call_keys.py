"""Cache keys of a script's calls: a hash of the request, plus a count of identical requests so far.

A call's position in the script plays no part.
"""

import hashlib

import msgspec

from ...protocol.provider_keys import with_keys
from ...protocol.values import clip
from ..routing.call_payloads import AskCall, TaskRequest
from .memo import Memo, split_key


def fingerprint(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:32]


class Keys:
    def __init__(self) -> None:
        self._occurrences: dict[str, int] = {}

    def peek(self, *asks: object) -> str:
        digest = fingerprint(asks)
        return f"{digest}-{self._occurrences.get(digest, 0) + 1}"

    def peek_task(self, memo: Memo, request: TaskRequest, prompt: str, setup_key: str) -> str:
        key = self.peek(request.name, prompt, setup_key)
        if not memo or memo.find(key):
            return key
        return self._recorded(memo, _name_with_keys(request), with_keys(prompt), setup_key) or key

    def peek_question(self, memo: Memo, request: AskCall, rehearsal: bool) -> str:
        key = self.peek("ask", request.question, request.schema, rehearsal)
        if not memo or memo.find(key):
            return key
        return self._recorded(memo, "ask", with_keys(request.question), request.schema, rehearsal) or key

    def _recorded(self, memo: Memo, *asks: object) -> str | None:
        """The key, if the memo has it. Runs from before redaction hashed provider keys into their calls."""
        key = self.peek(*asks)
        return key if memo.find(key) else None

    def take(self, cache_key: str) -> str:
        digest, occurrence = split_key(cache_key)
        self._occurrences[digest] = max(occurrence, self._occurrences.get(digest, 0))
        return cache_key


def _name_with_keys(request: TaskRequest) -> str:
    """The task's name without redaction. A default name is a prompt's start, and could end inside a key."""
    hidden, plain = (
        text.lstrip()[:200].partition("\n")[0].strip() for text in (request.prompt, with_keys(request.prompt))
    )
    if request.name != clip(hidden, 60):
        return with_keys(request.name)
    return plain if len(plain) <= 60 else f"{plain[:59]}…"
