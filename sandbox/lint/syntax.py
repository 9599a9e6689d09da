"""Ask QuickJS, the authority on syntax, whether a text is a function body. None of it ever runs."""

import re
from typing import Any, NamedTuple

import quickjs  # pyright: ignore[reportMissingTypeStubs]

from ...protocol.values import clip

# The whole program is compiled before it starts, and this first statement then stops it.
_HALT = '"use strict"; throw "compiled"; '
_FUNCTION = ("async function script() {", "\n}")
# A text that closes the body early cannot fit both wrappers: only `,` or `}` may follow a method,
# and neither may follow a declaration.
_METHOD = ("({ async script() {", "\n}})")
_STACK_BYTES = 4 * 1024 * 1024
_PLACE = re.compile(r"\n\s+at <input>:(\d+):(\d+)\s*\Z")
_EARLY_END = re.compile("unexpected|expect", re.IGNORECASE)

_binding: Any = quickjs


class Flaw(NamedTuple):
    message: str
    at: int | None
    """An offset into the text. QuickJS gives none for a bad regular expression."""


def compiles(text: str) -> bool:
    return first_flaw(text) is None


def first_flaw(text: str) -> Flaw | None:
    """QuickJS's first syntax error. Unlike `diagnose`, it misses a stray `}` that closes the body early."""
    return _compile(text, *_FUNCTION)


def diagnose(text: str) -> Flaw | None:
    """Say why `text` is not the body of a strict-mode async function, if it is not."""
    flaws = [flaw for wrapper in (_FUNCTION, _METHOD) if (flaw := _compile(text, *wrapper))]
    if not flaws:
        return None
    flaw = min(flaws, key=lambda each: len(text) + 1 if each.at is None else each.at)
    if flaw.at is None:
        return flaw
    brace = text.rfind("}", 0, flaw.at)
    if brace >= 0 and _compile(text[: brace + 1], _FUNCTION[0], "") is None and compiles(text[:brace]):
        return Flaw("this '}' closes nothing", brace)
    if flaw.at < len(text):
        return flaw
    unfinished = "the script ends too early: a bracket is not closed or a statement is not finished"
    return Flaw(unfinished if _EARLY_END.search(flaw.message) else flaw.message, len(text.rstrip()))


def _compile(text: str, opening: str, closing: str) -> Flaw | None:
    # The binding cannot pass NUL, and QuickJS counts a lone CR as a line only in some places.
    body = re.sub(r"\r(?!\n)", "\n", text).replace("\0", "\x01")
    context = _binding.Context()
    context.set_max_stack_size(_STACK_BYTES)
    report = ""
    try:
        context.eval(f"{_HALT}{opening}\n{body}{closing}")
    except _binding.JSException as error:
        report = str(error)
    if report.startswith("compiled"):
        return None
    if "stack" in report and not report.startswith("SyntaxError"):
        return Flaw("the script is nested too deeply", None)
    message = clip(report.partition("\n")[0].removeprefix("SyntaxError: "), 200)
    place = _PLACE.search(report)
    return Flaw(message, _offset(body, int(place[1]) - 1, int(place[2])) if place else None)


def _offset(body: str, line: int, column: int) -> int:
    """Convert QuickJS's line and column, which counts bytes, to a character offset."""
    lines = body.split("\n")
    if line > len(lines):
        return len(body)
    index = max(line - 1, 0)
    before = lines[index].encode()[: max(column - 1, 0)].decode(errors="ignore")
    return sum(len(each) + 1 for each in lines[:index]) + len(before)
