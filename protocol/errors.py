"""The errors that Callboard raises on purpose. Each message names the cause and any remedy."""

import difflib
import re
from collections.abc import Iterable


class CallboardError(Exception):
    """An expected failure. `code` is stable, for programs; the message is for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class BadInput(CallboardError, ValueError):
    """A script, argument, setting or name cannot be used. Nothing ran."""


class StorageError(CallboardError):
    """The data root cannot be read or written."""


class RootBusy(StorageError):
    """Another host holds the data root."""


class HostGone(CallboardError):
    """No host is there to take the request, or it is closing."""


class Refusal(CallboardError):
    """A request from a script or an agent was refused, and nothing was changed."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the closest known name, or "" if none is close."""
    nearest = difflib.get_close_matches(name[:200], list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


_TYPES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
    "null": "null",
}
_BOUNDS = {">": "above", ">=": "of at least", "<": "below", "<=": "of at most"}
_PHRASES = (
    (r"^Expected `str` matching regex '\\\\S'$", "Expected text that is not blank"),
    (r"^Expected `str` matching regex", "Expected text that matches"),
    (r"^Expected `(str|array|object)` of length >= 1$", r"Expected `\1` that is not empty"),
    (r"^(Expected `str`) of length ([<>]=) (\d+)$", r"\1 \2 \3 characters"),
    (r"^(Expected `\w+`) of length ([<>]=) (\d+)$", r"\1 \2 \3 items"),
    (r"^Object missing required field (`.*`)$", r"The field \1 is missing"),
    (r"^Object contains unknown field", "It has an unknown field"),
    (r"^Invalid (?:enum )?value (.*)$", r"\1 is not one of the choices"),
)


def problem_and_place(error: Exception) -> tuple[str, str]:
    """Split a msgspec error into a problem in plain words and the field's path ("" for the whole value)."""
    problem, _, place = str(error).partition(" - at `$")
    for pattern, plain in _PHRASES:
        problem = re.sub(pattern, plain, problem)
    if problem.startswith("Expected "):
        problem = re.sub(r"`([a-z |]+)`", lambda found: _types_in_words(found[1]), problem)
        problem = re.sub(r" ([<>]=?) (-?[\d.]+(?:e[+-]?\d+)?)", _bound_in_words, problem)
    return problem, place.removeprefix(".").removesuffix("`")


def plain_problem(error: Exception) -> str:
    """An error as one phrase. That of a msgspec error is in plain words, after the field that it is about."""
    problem, place = problem_and_place(error)
    return f"`{place}`: {problem}" if place else problem


def _types_in_words(union: str) -> str:
    names = [name for name in union.split(" | ") if name != "null"] or ["null"]
    return " or ".join(_TYPES.get(name, f"a {name}") for name in names)


def _bound_in_words(found: re.Match[str]) -> str:
    return f" {_BOUNDS[found[1]]} {found[2].removesuffix('.0')}"
