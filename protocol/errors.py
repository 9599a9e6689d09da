"""The errors that Callboard raises on purpose. Each message names the cause and any remedy."""

import difflib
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


def problem_and_place(error: Exception) -> tuple[str, str]:
    """Split a msgspec error into a readable problem and the field's path ("" for the whole value)."""
    problem, _, place = str(error).partition(" - at `$.")
    return problem.replace(r"`str` matching regex '\\S'", "text that is not blank"), place.removesuffix("`")
