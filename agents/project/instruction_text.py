"""The Markdown of an instruction file: what it imports, and what it repeats of another file."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_IMPORT = re.compile(r"(?<![\w./@])@((?:\\ |\S)+)", re.ASCII)
_COMMENT = re.compile(r"<!--.*?(?:-->|$)", re.DOTALL)
_LEAD_IN = 7
"""The rank of a paragraph that ends in a colon, below that of any heading."""
_SELF_CONTAINED_CHARS = 60
"""A shorter block, such as "- Run the tests", may take its meaning from its heading."""


@functools.lru_cache(256)
def imports_in(text: str) -> tuple[str, ...]:
    """What follows each `@`, outside code and comments. It may end in punctuation, or name no file."""
    prose: list[str] = []
    for token in _parser().parse(text) if "@" in text else ():
        if token.type == "html_block":
            prose.append(_COMMENT.sub(" ", token.content))
        prose += [child.content for child in token.children or () if child.type == "text"]
    return tuple(dict.fromkeys(_IMPORT.findall("\n".join(prose))))


@functools.lru_cache(64)
def without_repeats(text: str, earlier: tuple[str, ...]) -> str:
    """Leave out the blocks that an `earlier` text has. What remains keeps the headings that it is under."""
    if not earlier:
        return text
    known = {block.key for each in earlier for block in _blocks(each)}
    blocks = list(_blocks(text))
    kept = {each for at, block in enumerate(blocks) if block.key not in known for each in (at, *block.under)}
    result = ""
    for at, block in enumerate(blocks):
        if at in kept:
            result += block.text
        elif block.text.endswith("\n\n") and not result.endswith("\n\n"):
            result += "\n"
    return result.strip()


class _Block(NamedTuple):
    """A heading, a list item, a piece of code, a table, or a paragraph's lines up to a sentence's end."""

    text: str
    key: tuple[str, str]
    """Equal for blocks that say the same."""
    under: tuple[int, ...]
    """The indexes of the blocks that introduce it."""


def _blocks(text: str) -> Iterator[_Block]:
    lines = text.split("\n")
    starts = _starts(text, lines)
    above: list[tuple[int, int, str]] = []
    """The rank, index and words of each heading or lead-in that still applies."""
    for at, (start, end) in enumerate(itertools.pairwise((*sorted(starts), len(lines)))):
        written, tag = "".join(f"{line}\n" for line in lines[start:end]), starts[start]
        words, is_heading = " ".join(written.split()), re.fullmatch(r"h\d", tag)
        rank = int(tag[1]) if is_heading else _LEAD_IN if tag == "p" else _LEAD_IN + 1
        above = [each for each in above if each[0] < rank]
        # A title, of rank 1, often just names the file.
        outer, _, context = above[-1] if above else (1, 0, "")
        depends = outer == _LEAD_IN or (outer > 1 and len(words) < _SELF_CONTAINED_CHARS)
        yield _Block(written, (context if depends else "", words), tuple(each[1] for each in above))
        if is_heading or (tag == "p" and words.rstrip("*_").endswith(":")):
            above.append((rank, at, words))


def _starts(text: str, lines: list[str]) -> dict[int, str]:
    """The HTML tag of each block, by its first line."""
    starts = {0: ""}
    for token in _parser().parse(text):
        if token.map and token.level == (token.tag == "li"):
            first, end = token.map
            starts[first] = token.tag
            if token.tag == "p":
                starts |= {at: "p" for at in range(first + 1, end) if lines[at - 1].rstrip()[-1:] in ".!?"}
    return starts


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Emphasis would split a path such as `__init__.py`.
    parser = MarkdownIt().enable("table").disable("emphasis")
    # It builds its tables of rules on first use, which is not safe on two threads.
    parser.parse("- a\n\nb `c` [d](e)")
    return parser
