"""Tells the calls that a script is sure to reach, if all goes well, from those under a condition."""

from collections import defaultdict

from tree_sitter import Node

from .lists import KnownLists
from .tree import FUNCTIONS, ScriptTree, bare

_BRANCHES = ("if_statement", "ternary_expression", "switch_statement", "while_statement")
_LOOPS = ("for_statement", "for_in_statement")
_SHORT_CIRCUITS = ("&&", "||", "??", "&&=", "||=", "??=")
_EXITS = ("return_statement", "break_statement", "continue_statement")
_TOP = ""


def sure_calls(tree: ScriptTree, lists: KnownLists) -> set[Node]:
    """A function that sure code names counts as reached. So does a loop or callback over a known list."""
    calls = defaultdict[str, list[Node]](list)
    names = defaultdict[str, set[str]](set)
    """Both by the named function that they are in."""
    exits: dict[Node, int] = {}
    """For each function, where the first statement that may skip the rest of it ends."""
    stack: list[tuple[Node, Node, Node, str | None]] = [(tree.root, tree.root, tree.root, _TOP)]
    while stack:
        node, parent, function, owner = stack.pop()
        if owner is not None and (
            node.start_byte >= exits.get(function, len(tree.text))
            or _is_conditional(node, parent, tree)
            or _may_have_no_turn(node, parent, lists)
        ):
            owner = None
        if node.type in FUNCTIONS:
            function, owner = node, _owner_within(node, parent, owner, tree)
        elif node.type in _EXITS:
            exits.setdefault(function, node.end_byte)
        elif owner is not None and node.type == "call_expression":
            calls[owner].append(node)
        elif owner is not None and node.type == "identifier" and node != parent.child_by_field_name("name"):
            names[owner].add(tree.source(node))
        stack.extend((child, node, function, owner) for child in reversed(node.named_children))
    reached, found = [_TOP, "run"], set[Node]()
    while reached:
        name = reached.pop()
        found.update(calls.pop(name, ()))
        reached += names.pop(name, ())
    return found


def _is_conditional(node: Node, parent: Node, tree: ScriptTree) -> bool:
    field = parent.child_by_field_name
    if parent.type in _BRANCHES:
        return node != (field("condition") or field("value"))
    if parent.type.endswith("assignment_pattern") or tree.source(field("operator")) in _SHORT_CIRCUITS:
        return node == field("right")
    if node.type == "arguments" and (callee := field("function")):
        return tree.source(callee.child_by_field_name("property")) == "catch"
    return node.type == "catch_clause"


def _may_have_no_turn(node: Node, parent: Node, lists: KnownLists) -> bool:
    if parent.type in _LOOPS:
        return node == parent.child_by_field_name("body") and not lists.enters(parent)
    if parent.type == "arguments" and bare(node).type in (*FUNCTIONS, "identifier") and parent.parent:
        return not lists.calls_back(parent.parent)
    return False


def _owner_within(function: Node, parent: Node, outer: str | None, tree: ScriptTree) -> str | None:
    """The name whose use runs this function; `outer` for a callback; None if that cannot be told."""
    if function.type.endswith("_declaration"):
        return tree.source(function.child_by_field_name("name"))
    if parent.type == "variable_declarator":
        return tree.source(parent.child_by_field_name("name"))
    passed = parent.type in ("arguments", "array", "arrow_function", "parenthesized_expression")
    return outer if passed or parent.type == "return_statement" else None
