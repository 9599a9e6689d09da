"""A schema's regular expressions, which are JavaScript's: matching them, and generating matching text."""

import functools
import json
import random
import re
import string
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import quickjs  # pyright: ignore[reportMissingTypeStubs]

_binding: Any = quickjs
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


@functools.cache
def _context() -> Any:
    return _binding.Context()


@functools.lru_cache(maxsize=1024)
def matcher(pattern: str) -> Callable[[str], bool]:
    """Compile a pattern as JavaScript does, or else as Python does. Raises `ValueError` if neither can."""
    # Unicode mode, which \p needs, refuses needless escapes such as \_ that are common in patterns.
    source = _ESCAPE.sub(lambda it: f"\\x{ord(it[1]):02x}" if it[1] in string.punctuation else it[0], pattern)
    problem = ""
    for flags in ("u",) if re.search(r"\\[pP]\{", pattern) else ("u", ""):
        regex = f"new RegExp({json.dumps(source)}, '{flags}')"
        try:
            test = _context().eval(f"(regex => json => regex.test(JSON.parse(json)))({regex})")
        except _binding.JSException as error:
            problem = str(error).partition("\n")[0].removeprefix("SyntaxError: ")
        else:
            # As JSON, because the binding cuts a string at NUL.
            return lambda text, test=test: test(json.dumps(text))
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError):
        raise ValueError(problem) from None
    return lambda text: compiled.search(text) is not None


class _RegexGroup(NamedTuple):
    branches: "list[list[_Term]]"
    names: tuple[str, ...]
    """The back-references that refer to this group."""


class _Term(NamedTuple):
    atom: "_Atom"
    least: int = 1
    most: int | None = 1


_Atom: TypeAlias = "str | _RegexGroup"

_TOKEN = re.compile(
    r"\(\?(?:<?[=!]|P?<(?P<name>\w+)>|[a-z-]*:)|\(\?[a-z]+\)|\[(?:\\.|[^\]\\])*\]"
    r"|(?:[*+?]|\{(?P<least>\d+)(?P<comma>,)?(?P<most>\d*)\})\??"
    r"|\\(?:[pPu]\{[^}]*\}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|k<\w+>|.)|.",
    re.DOTALL,
)
_EMPTY = re.compile(r"[\^$]|\\[bB]|\(\?[a-z]+\)")
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_FAVOURITES = string.ascii_letters + "1234567890" + string.punctuation + " \t\n"
_ATTEMPTS = 400
_MAX_REPEATS = 100_000


def examples(pattern: str, length: int) -> Iterator[str]:
    """Yield texts that probably match, of at least `length` characters if possible.

    The first is the simplest. Look-arounds are ignored, so the caller must test each text.
    """
    root = _parse(pattern)
    for attempt in range(_ATTEMPTS):
        text = _Writer(attempt, 0).write(root)
        shortfall = length + attempt // 20 - len(text)
        yield _Writer(attempt, shortfall).write(root) if shortfall > 0 else text


def _parse(pattern: str) -> _RegexGroup:
    stack = [_RegexGroup([[]], ())]
    captures = 0
    for match in _TOKEN.finditer(pattern):
        token, terms = match[0], stack[-1].branches[-1]
        if _EMPTY.fullmatch(token):
            continue
        if token == "|":
            stack[-1].branches.append([])
        elif token == ")" and len(stack) > 1:
            stack.pop()
        elif token[0] == "(":
            capturing = token == "(" or match["name"] is not None
            captures += capturing
            stack.append(_RegexGroup([[]], (f"\\{captures}", f"\\k<{match['name']}>") if capturing else ()))
            if token[-1] not in "=!":
                terms.append(_Term(stack[-1]))
        elif terms and token[0] in _REPEATS:
            terms[-1] = _Term(terms[-1].atom, *_REPEATS[token[0]])
        elif terms and match["least"]:
            most = match["most"] if match["comma"] else match["least"]
            terms[-1] = _Term(terms[-1].atom, int(match["least"]), int(most) if most else None)
        else:
            terms.append(_Term(token))
    return stack[0]


class _Writer:
    def __init__(self, attempt: int, spare: int) -> None:
        self._chance = random.Random(attempt) if attempt else None
        self._spare = spare
        self._captured: dict[str, str] = {}

    def write(self, atom: _Atom) -> str:
        if isinstance(atom, str):
            if atom in self._captured:
                return self._captured[atom]
            choices = _characters(atom)
            return self._chance.choice(choices) if self._chance and choices else choices[:1]
        branch = self._chance.choice(atom.branches) if self._chance else atom.branches[0]
        text = "".join(map(self._repeat, branch))
        self._captured.update(dict.fromkeys(atom.names, text))
        return text

    def _repeat(self, term: _Term) -> str:
        pieces = [self.write(term.atom) for _ in range(min(term.least, _MAX_REPEATS))]
        while self._spare > 0 and (term.most is None or len(pieces) < term.most):
            pieces.append(self.write(term.atom))
            self._spare -= max(len(pieces[-1]), 1)
        return "".join(pieces)


@functools.lru_cache(maxsize=1024)
def _characters(atom: str) -> str:
    """Some characters that a literal, an escape or a class accepts, found by trying them."""
    if len(atom) == 1 and atom != ".":
        return atom
    try:
        accepts = matcher(f"^{atom}$")
    except ValueError:
        return ""
    if common := "".join(filter(accepts, _FAVOURITES + atom)):
        return common
    rare = (chr(point) for point in range(0x20000) if not 0xD800 <= point <= 0xDFFF)
    return next(filter(accepts, rare), "")
