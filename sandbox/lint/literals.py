"""Finds the agent types, nested workflows and tools that a script names in string literals."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import UNSET
from tree_sitter import Node

from ...protocol.abilities.tools import tools_named
from ...protocol.scripts import Mention
from .lists import TELLING_TYPES, KnownLists
from .meta import literal_text
from .reach import sure_calls
from .rules import AGENT_CALLS
from .tree import ScriptTree, bare, parts

_TYPE_KEYS = ("agentType", "subagentType")
_BINDERS = ("formal_parameters", "array_pattern", "object_pattern", "rest_pattern")
_BINDING_FIELDS = {
    "arrow_function": "parameter",
    "catch_clause": "parameter",
    "for_in_statement": "left",
    "assignment_pattern": "left",
    "object_assignment_pattern": "left",
    "pair_pattern": "value",
}


def tools_in_strings(tree: ScriptTree) -> tuple[Mention, ...]:
    """The first mention of each tool that an agent may not have, other than in `disallowedTools`."""
    found: dict[str, Mention] = {}
    stack = [tree.root]
    while stack:
        node = stack.pop()
        if node.type in ("string", "template_string"):
            for name, at in tools_named(tree.source(node)):
                found.setdefault(name, Mention(name, *tree.position(node.start_byte + at)))
        elif tree.source(node.child_by_field_name("key")).strip("'\"") != "disallowedTools":
            stack.extend(reversed(node.named_children))
    return tuple(found.values())


class Literals:
    """The tree must be free of errors. A run's `args` show which loops over them have an item."""

    def __init__(self, tree: ScriptTree, args: object = UNSET) -> None:
        self._tree = tree
        self._calls: list[tuple[str, Node, bool]] = []
        """Each call with its name, and whether its errors are caught."""
        self._objects: list[Node] = []
        self._values: defaultdict[str, list[Node | None]] = defaultdict(list)
        """For each declaration of a name, its value if it is a constant."""
        stack, telling = [(tree.root, False)], list[Node]()
        while stack:
            node, caught = stack.pop()
            if node.type in TELLING_TYPES:
                telling.append(node)
            guarded = self._visit(node, caught)
            stack.extend((child, caught or child == guarded) for child in reversed(node.named_children))
        self._sure = sure_calls(tree, KnownLists(tree, telling, self._values, args))

    def agent_types(self) -> tuple[Mention, ...]:
        """Those in a call's options. If a call passes options on, also those in any other object."""
        found: dict[Node, Mention] = {}
        passed_on = False
        for name, arguments, optional in self._uses():
            given = arguments[1:2] if name == "agent" else arguments[:1] if name in AGENT_CALLS else []
            for options in map(self._resolved, given):
                values = list(self._types_in(options))
                for value in values:
                    self._note(found, value, optional)
                spreads = any(part.type == "spread_element" for part in parts(options))
                if options.type != "object" or spreads or any(map(self._is_passed_on, values)):
                    passed_on = True
        for each in self._objects if passed_on else ():
            for value in self._types_in(each):
                self._note(found, value, optional=True)
        return tuple(sorted(found.values(), key=lambda each: (each.line, each.column)))

    def workflows(self) -> tuple[Mention, ...]:
        found: dict[Node, Mention] = {}
        for name, arguments, optional in self._uses():
            for target in map(self._resolved, arguments[:1] if name == "workflow" else ()):
                for value in (target, *self._fields(target, ("name", "scriptPath"))):
                    self._note(found, value, optional)
        return tuple(found.values())

    def _uses(self) -> Iterator[tuple[str, list[Node], bool]]:
        """Each call's name and arguments, and whether it may be skipped or its errors are caught."""
        for name, call, caught in self._calls:
            yield name, parts(call.child_by_field_name("arguments")), caught or call not in self._sure

    def _visit(self, node: Node, caught: bool) -> Node | None:
        """Note what the node calls or declares. Give the child whose errors it catches, if any."""
        source, field = self._tree.source, node.child_by_field_name
        if node.type == "object":
            self._objects.append(node)
        elif node.type == "call_expression" and (callee := field("function")):
            name = source(callee.child_by_field_name("property") or callee)
            if name in (*AGENT_CALLS, "workflow"):
                self._calls.append((name, node, caught))
        elif node.type == "member_expression" and source(field("property")) == "catch":
            return field("object")
        elif node.type == "try_statement" and field("handler"):
            return field("body")
        elif node.type in _BINDERS:
            for name in parts(node):
                self._values[source(name)].append(None)
        elif node.type in _BINDING_FIELDS:
            self._values[source(field(_BINDING_FIELDS[node.type]))].append(None)
        elif node.type in ("lexical_declaration", "variable_declaration"):
            for each in parts(node):
                value = each.child_by_field_name("value") if source(field("kind")) == "const" else None
                self._values[source(each.child_by_field_name("name"))].append(value)
        return None

    def _resolved(self, node: Node) -> Node:
        """For the name of a constant that is declared just once, its value."""
        node = bare(node)
        values = self._values.get(self._tree.source(node), ()) if node.type.endswith("identifier") else ()
        return bare(values[0]) if len(values) == 1 and values[0] else node

    def _types_in(self, options: Node) -> Iterator[Node]:
        return self._fields(options, _TYPE_KEYS)

    def _fields(self, node: Node, keys: tuple[str, ...]) -> Iterator[Node]:
        for member in parts(node) if node.type == "object" else ():
            key = member.child_by_field_name("key") or member
            if self._tree.source(key).strip("'\"") in keys:
                yield member.child_by_field_name("value") or member

    def _outcomes(self, value: Node) -> Iterator[Node]:
        """What an expression can come to, through `? :`, `||`, `??` and constants."""
        stack, seen = [value], set[Node]()
        while stack:
            if (node := self._resolved(stack.pop())) in seen:
                continue
            seen.add(node)
            if node.type == "ternary_expression":
                stack += parts(node)[1:]
            elif self._tree.source(node.child_by_field_name("operator")) in ("||", "??"):
                stack += parts(node)
            else:
                yield node

    def _is_passed_on(self, value: Node) -> bool:
        """Whether it is such as `agentType` or `row.agentType`."""
        names = (each.child_by_field_name("property") or each for each in self._outcomes(value))
        return any(self._tree.source(name) in _TYPE_KEYS for name in names)

    def _note(self, found: dict[Node, Mention], value: Node, optional: bool) -> None:
        """One sure use of a literal outweighs any optional ones."""
        outcomes = list(self._outcomes(value))
        optional = optional or len(outcomes) > 1
        for node in outcomes:
            text = literal_text(self._tree, node)
            if text and text.strip() and not (optional and node in found):
                found[node] = Mention(text, *self._tree.position(node.start_byte), optional)
