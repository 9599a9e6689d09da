"""A call's key: a hash of what it asks, and which occurrence of that it is. Its position plays no part."""

import hashlib

import msgspec

from .memo import split_key


def fingerprint(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:32]


class Keys:
    def __init__(self) -> None:
        self._occurrences: dict[str, int] = {}

    def peek(self, *asks: object) -> str:
        digest = fingerprint(asks)
        return f"{digest}-{self._occurrences.get(digest, 0) + 1}"

    def take(self, cache_key: str) -> str:
        digest, occurrence = split_key(cache_key)
        self._occurrences[digest] = max(occurrence, self._occurrences.get(digest, 0))
        return cache_key
