"""Redaction of the host's provider keys: each is replaced by a placeholder, `[hidden:VARIABLE]`.

Keys are hidden where data leaves (a request, the store, the root's files), before any text is cut, since half
a key would not be recognised, and before a script sees them, so that a replay sees what the live run saw.
The keys belong to the process, as its environment does. Any thread may call these functions.
"""

import copy
import dataclasses
import json
import re
import threading
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

import msgspec

from .errors import Refusal

T = TypeVar("T")

MIN_KEY_CHARS = 16
"""Shorter values, such as a local server's "ollama", are not redacted: they occur in ordinary text."""

_PROVIDER_VARIABLE = re.compile(
    r"""(\w+_)?(API_?KEY|(API|AUTH|OAUTH|ACCESS)_TOKEN)
    | AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK) | HEROKU_INFERENCE_KEY
    | (ANTHROPIC_IDENTITY|COPILOT_GITHUB|GH|GITHUB|HF|SNOWFLAKE|VERCEL_OIDC)_TOKEN""",
    re.VERBOSE | re.ASCII,
)
_AGENT_VARIABLE = re.compile(r"\w*(KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|AUTH)", re.IGNORECASE | re.ASCII)
_PLACEHOLDER = re.compile(r"\[hidden:\w+\]", re.ASCII)
_KEY_SHAPE = re.compile(r"[\w.~+/=:-]+", re.ASCII)
_JSON_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')

_learning = threading.Lock()
_keys: dict[str, str] = {}
"""Maps each key to its placeholder."""
_forms: dict[str, str] = {}
"""Like `_keys`, plus each key JSON-escaped once and twice. The longest come first."""
_encoded_forms: dict[bytes, bytes] = {}


def is_key_variable(name: str) -> bool:
    return bool(_PROVIDER_VARIABLE.fullmatch(name))


def learn_keys(environment: Mapping[str, str]) -> None:
    """Register the provider keys in `environment`, so that they are redacted from now on."""
    learn_named_keys((name, environment[name]) for name in list(environment) if is_key_variable(name))


def learn_agent_keys(variables: Mapping[str, str]) -> None:
    """Register the keys among an external agent's variables, whose names are matched more loosely."""
    learn_named_keys(each for each in variables.items() if _AGENT_VARIABLE.fullmatch(each[0]))


def learn_named_keys(variables: Iterable[tuple[str, str]]) -> None:
    global _keys, _forms, _encoded_forms
    # Sorted, so that a key in two variables gets the same placeholder in every process.
    named = ((value.strip(), f"[hidden:{name}]") for name, value in sorted(variables, reverse=True))
    found = {key: shown for key, shown in named if len(key) >= MIN_KEY_CHARS and key.isascii()}
    with _learning:
        keys = found | _keys
        forms: dict[str, str] = {}
        for form, shown in keys.items():
            for _ in range(3):
                forms[form], form = shown, json.dumps(form)[1:-1]
        # Copy-on-write, so that readers need no lock.
        _keys, _forms = keys, dict(sorted(forms.items(), key=lambda each: -len(each[0])))
        _encoded_forms = {form.encode(): shown.encode() for form, shown in _forms.items()}


def named_keys() -> tuple[tuple[str, str], ...]:
    """Each key after the name of its variable, for another process to pass to `learn_named_keys`."""
    return tuple((shown.removeprefix("[hidden:").removesuffix("]"), key) for key, shown in _keys.items())


def keys_known() -> int:
    """How many forms of keys are redacted. It only grows."""
    return len(_encoded_forms)


def hide_keys(text: str) -> str:
    for form, shown in _forms.items():
        text = text.replace(form, shown)
    return text


def hide_keys_in_bytes(data: bytes) -> bytes:
    for form, shown in _encoded_forms.items():
        data = data.replace(form, shown)
    return data


def hide_keys_in_json(text: bytes) -> bytes:
    """Redact keys inside JSON strings only, so that the JSON keeps its structure."""

    def hide(string: re.Match[bytes]) -> bytes:
        return json.dumps(hide_keys(json.loads(string[0]))).encode() if _holds_key(string[0]) else string[0]

    return _JSON_STRING.sub(hide, text) if _holds_key(text) else text


def without_keys(value: T) -> T:
    """Redact keys in JSON data, structs or dataclasses. Returns a copy, or the value if it has no key."""
    try:
        if not (_forms and _holds_key(msgspec.json.encode(value, enc_hook=repr))):
            return value
    except (TypeError, ValueError):
        pass  # It cannot be encoded for the quick test, so search it field by field.
    return _copy_hiding(value)


def _holds_key(data: bytes) -> bool:
    return any(map(data.__contains__, _encoded_forms))


def _copy_hiding(value: Any) -> Any:
    kind = cast("type[Any]", type(value))
    if isinstance(value, str):
        return hide_keys(value)
    if kind is msgspec.Raw:
        return msgspec.Raw(hide_keys_in_json(bytes(value)))
    if kind in (list, tuple):
        return cast("Any", kind(map(_copy_hiding, value)))
    if kind is dict:
        return {_copy_hiding(name): _copy_hiding(each) for name, each in value.items()}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **_copy_hiding(msgspec.structs.asdict(value)))
    if dataclasses.is_dataclass(kind):
        value = copy.copy(value)
        for field in dataclasses.fields(kind):
            object.__setattr__(value, field.name, _copy_hiding(getattr(value, field.name)))
    return value


class KeyFilter:
    """Redacts keys in a stream of bytes, even a key that is split across chunks."""

    def __init__(self) -> None:
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """Return the bytes that are safe to pass on. A tail that may start a key is held back."""
        data = hide_keys_in_bytes(self._held + chunk)
        cut = len(data)
        for form in _encoded_forms:
            at = data.find(form[:1], max(len(data) - len(form), 0), cut)
            while at >= 0 and not form.startswith(data[at:]):
                at = data.find(form[:1], at + 1, cut)
            cut = cut if at < 0 else at
        self._held = data[cut:]
        return data[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def same_but_for_keys(stored: object, given: object) -> bool:
    """Whether two values are equal after redaction. A placeholder also matches a key no longer known."""
    if stored == given:
        return True
    one, other = (
        msgspec.json.encode(without_keys(each), order="sorted", enc_hook=repr).decode()
        for each in (stored, given)
    )
    first, *pieces = _PLACEHOLDER.split(one)
    if not other.startswith(first):
        return False
    at = len(first)
    for piece in pieces:
        shown = _PLACEHOLDER.match(other, at)
        end = other.find(piece, shown.end() if shown else at + MIN_KEY_CHARS)
        if end < 0 or not (_PLACEHOLDER.fullmatch(other, at, end) or _KEY_SHAPE.fullmatch(other, at, end)):
            return False
        at = end + len(piece)
    return at == len(other)


def with_keys(text: str) -> str:
    """Undo redaction. Only for comparing with hashes that were taken of the unredacted text."""
    for key, shown in _keys.items():
        text = text.replace(shown, key)
    return text


def restore_keys(text: str, current: bytes, path: str) -> str:
    """Turn placeholders back into keys, in text that will be written over the file content `current`.

    A key never goes into a file that did not hold it.
    """

    def restore(found: re.Match[str]) -> str:
        held = [key for key, shown in _keys.items() if shown == found[0] and key.encode() in current]
        if len(held) == 1:
            return held[0]
        if not current or (not held and found[0].encode() in current):
            return found[0]
        raise Refusal(
            "HIDDEN_KEY",
            f"{found[0]} stands for a key that cannot be put into '{path}'. Read the file again, and use edit"
            " to change only the text around its keys.",
        )

    return _PLACEHOLDER.sub(restore, text)


def refuse_placeholders(text: str, tool: str) -> None:
    """Refuse a tool's arguments if they hold a placeholder, which the tool could write over the real key."""
    for shown in filter(text.__contains__, _keys.values()):
        raise Refusal(
            "HIDDEN_KEY",
            f"{shown} stands for a key that you are not shown, and {tool} would take it literally. To change"
            " a file that holds it, use edit or write, which keep the key.",
        )
