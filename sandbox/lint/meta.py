"""Read a script's `meta` from its literals, without running anything."""

import re

from tree_sitter import Node

from ...protocol.scripts import LintFinding
from ...protocol.values import well_formed
from .tree import ScriptTree, bare, parts

_ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]+)\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_CONTINUED = dict.fromkeys("\n\u2028\u2029", "")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0"} | _CONTINUED
_ABSENT = ("null", "undefined", "void 0")


class Meta:
    """The fields of a script's `meta` object that can be read statically, and warnings for the rest."""

    def __init__(self, tree: ScriptTree, node: Node | None) -> None:
        self._tree = tree
        self.name: str | None = None
        self.description: str | None = None
        self.phases: tuple[str, ...] = ()
        self.findings: list[LintFinding] = []
        if node is not None:
            node = self._unfrozen(node)
        if node is None or node.type != "object":
            self._warn(node, "`meta` is not an object literal, so it is not read. Write it as { name: '…' }.")
            return
        for member in parts(node):
            if member.type == "spread_element":
                self._warn(member, "A spread in `meta` is not read. Write its fields out.")
        fields = self._fields(node)
        self.name = (literal_text(self._tree, fields.get("name")) or "").strip() or None
        if self.name is None:
            self._warn(
                fields.get("name", node),
                "`meta.name` is not a string literal, so the file's name is used. Add name: '…'.",
            )
        if description := fields.get("description"):
            self.description = literal_text(self._tree, description)
            if self.description is None:
                self._warn(description, "`meta.description` is not read. Write it as a string literal.")
        if phases := fields.get("phases"):
            self.phases = self._titles(phases)

    def _titles(self, node: Node) -> tuple[str, ...]:
        if node.type != "array":
            self._warn(node, "`meta.phases` is not read. Write it as an array literal.")
            return ()
        titles: list[str] = []
        for phase in map(bare, parts(node)):
            fields = self._fields(phase) if phase.type == "object" else {"title": phase}
            title = literal_text(self._tree, fields.get("title") or fields.get("name"))
            if title is None:
                self._warn(phase, "This phase is not read. Write it as 'Title' or { title: 'Title' }.")
            else:
                titles.append(title)
        return tuple(titles)

    def _unfrozen(self, node: Node) -> Node:
        if self._tree.source(node.child_by_field_name("function")) == "Object.freeze":
            return next(iter(parts(node.child_by_field_name("arguments"))), node)
        return node

    def _fields(self, node: Node) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        for member in parts(node):
            key, value = member.child_by_field_name("key"), member.child_by_field_name("value")
            if member.type == "shorthand_property_identifier":
                fields[self._tree.source(member)] = member
            elif key and value:
                fields[self._key(key)] = bare(value)
        return {name: value for name, value in fields.items() if self._tree.source(value) not in _ABSENT}

    def _key(self, node: Node) -> str:
        if node.type == "property_identifier":
            return _ESCAPE.sub(_unescape, self._tree.source(node))
        literal = next(iter(parts(node)), None) if node.type == "computed_property_name" else node
        return literal_text(self._tree, literal) or self._tree.source(node)

    def _warn(self, node: Node | None, message: str) -> None:
        self.findings.append(self._tree.finding("warning", "META", message, node.start_byte if node else 0))


def literal_text(tree: ScriptTree, node: Node | None) -> str | None:
    """The value of a string, a template with no `${}`, or a sum of those."""
    if node is None:
        return None
    pieces: list[str] = []
    stack = [node]
    while stack:
        node = bare(stack.pop())
        if tree.source(node.child_by_field_name("operator")) == "+" and len(parts(node)) == 2:
            stack.extend(reversed(parts(node)))
        elif node.type in ("string", "template_string") and not any(
            part.type == "template_substitution" for part in parts(node)
        ):
            quoted = tree.source(node)[1:-1].replace("\r\n", "\n").replace("\r", "\n")
            pieces.append(_ESCAPE.sub(_unescape, quoted))
        else:
            return None
    return well_formed("".join(pieces))


def _unescape(escape: re.Match[str]) -> str:
    digits = escape[1] or escape[2] or escape[3]
    return chr(int(digits, 16)) if digits else _ESCAPED.get(escape[4], escape[4])
