"""A script's syntax tree, with offsets that count characters."""

import bisect
import re
from collections.abc import Iterator
from typing import Literal

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

from ...protocol.scripts import LintFinding

FUNCTIONS = frozenset(
    {
        "arrow_function",
        "function_declaration",
        "function_expression",
        "generator_function",
        "generator_function_declaration",
        "method_definition",
    }
)
_JAVASCRIPT = Language(tree_sitter_javascript.language())
_UNUSUAL = re.compile(r"[^\x01-\x7f]|\r(?!\n)")
_LINE_END = re.compile(r"\r\n?|\n")


class ScriptTree:
    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        # tree-sitter counts bytes, so replace non-ASCII characters to make its offsets index `text`.
        self.root = Parser(_JAVASCRIPT).parse(_UNUSUAL.sub(_stand_in, text).encode()).root_node
        self._line_starts = [0, *(end.end() for end in _LINE_END.finditer(text))]

    def source(self, node: Node | None) -> str:
        return self.text[node.start_byte : node.end_byte] if node else ""

    def finding(self, severity: Literal["error", "warning"], code: str, message: str, at: int) -> LintFinding:
        return LintFinding(severity, code, message, self.file, *self.position(at))

    def position(self, at: int) -> tuple[int, int]:
        """The line and column of an offset."""
        line = bisect.bisect_right(self._line_starts, at)
        return line, at - self._line_starts[line - 1] + 1

    def nodes(self) -> Iterator[Node]:
        """Every named node, in source order."""
        stack = [self.root]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.named_children))

    def declarations(self) -> Iterator[tuple[str, Node]]:
        """Each top-level name with its value, which for a function is its declaration."""
        for statement in self.root.named_children:
            node = statement.child_by_field_name("declaration") or statement
            if node.type in FUNCTIONS:
                yield self.source(node.child_by_field_name("name")), node
            elif node.type in ("lexical_declaration", "variable_declaration"):
                for declarator in node.named_children:
                    if value := declarator.child_by_field_name("value"):
                        yield self.source(declarator.child_by_field_name("name")), bare(value)


def parts(node: Node | None) -> list[Node]:
    """The named children that are not comments."""
    return [child for child in node.named_children if child.type != "comment"] if node else []


def bare(node: Node) -> Node:
    """The expression inside any parentheses."""
    while node.type == "parenthesized_expression" and (inner := parts(node)):
        node = inner[0]
    return node


def _stand_in(match: re.Match[str]) -> str:
    character = match[0]
    if character == "\r":
        return "\n"
    return " " if character.isspace() or character == "\ufeff" else "_"
