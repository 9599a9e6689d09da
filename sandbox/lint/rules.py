"""Warnings about code that will fail in the sandbox, or will not do what its author meant."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from tree_sitter import Node

from ...protocol.scripts import LintFinding
from .tree import FUNCTIONS, ScriptTree, bare, parts

AGENT_CALLS = ("agent", "runAgent", "spawnAgent", "synthesize")

_CLOCK = "Pass the time in args."
_REMEDIES = {
    "require module exports": "A script is one file: paste in the code that it needs.",
    "fs __dirname __filename": "Use readFile(path), or have an agent work on the files.",
    "child_process exec execFile execSync spawn": "Have an agent run the command.",
    "process Deno Bun": "Pass what the script needs in args.",
    "fetch WebSocket XMLHttpRequest": "Have an agent fetch it, or pass it in args.",
    "setTimeout setInterval setImmediate queueMicrotask": "There are no timers: await the work itself.",
    "performance": _CLOCK,
    "Intl": "Format the text yourself, with toFixed or toISOString.",
    "Buffer": "Use strings or a Uint8Array.",
    "crypto": "Derive ids from an item's index, or pass them in args.",
}
_UNAVAILABLE = {name: remedy for names, remedy in _REMEDIES.items() for name in names.split()}
_UNREPEATABLE = {
    ("Date", "now"): _CLOCK,
    ("Math", "random"): "Vary by an item's index, or pass a seed in args.",
}

_VARIABLES = ("identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern")
_LOOPS = ("while_statement", "do_statement", "for_statement", "for_in_statement")
_JUMPS = ("break_statement", "continue_statement", "return_statement", "throw_statement", "yield_expression")
_BLOCKS = ("statement_block", "switch_body", "catch_clause", "for_statement", "for_in_statement", "class")
_PATTERNS = ("object_pattern", "array_pattern", "rest_pattern")
_PATTERN_FIELDS = {"pair_pattern": "value", "assignment_pattern": "left", "object_assignment_pattern": "left"}
_ACCESSES = ("member_expression", "subscript_expression")

_Warning: TypeAlias = tuple[str, str, "_Place"]


@dataclass(slots=True, eq=False)
class _Scope:
    outer: "_Scope | None"
    is_function: bool
    names: set[str]

    def holder(self, name: str) -> "_Scope | None":
        scope = self
        while scope is not None and name not in scope.names:
            scope = scope.outer
        return scope

    def function(self) -> "_Scope":
        scope = self
        while not scope.is_function and scope.outer is not None:
            scope = scope.outer
        return scope


@dataclass(slots=True, eq=False)
class _Place:
    """A node with its parent and scope. tree-sitter finds a parent only by walking down from the root."""

    node: Node
    parent: "_Place | None"
    scope: _Scope

    def within(self, field: str, *types: str) -> "_Place | None":
        """The parent, if it has one of these types and this is its `field`."""
        parent = self.parent
        if parent is None or parent.node.type not in types:
            return None
        child = parent.node.child_by_field_name(field)
        return parent if child is not None and bare(child) == self.node else None

    def call(self) -> "_Place | None":
        return self.within("function", "call_expression") or self.within("constructor", "new_expression")


class NameUses:
    """Where a script uses each name, and what it declares. The tree must be free of errors."""

    def __init__(self, tree: ScriptTree) -> None:
        self._tree = tree
        self._variables: defaultdict[str, list[_Place]] = defaultdict(list)
        self._members: defaultdict[str, list[_Place]] = defaultdict(list)
        self._holders: dict[str, defaultdict[_Scope | None, list[_Place]]] = {}
        self._keys: set[str] = set()
        self._loops: list[_Place] = []
        self._jumps: list[_Place] = []
        self.imports: list[Node] = []
        stack = [_Place(tree.root, None, _Scope(None, True, set()))]
        while stack:
            place = stack.pop()
            inner = self._visit(place)
            stack.extend(_Place(bare(child), place, inner) for child in place.node.named_children)

    def mentions(self, *names: str) -> bool:
        return any(self._variables[name] or self._members[name] or name in self._keys for name in names)

    def uses(self, name: str) -> int:
        """How often a variable is named, its declaration included and exports left out."""
        places = self._variables[name]
        return sum(not (each.parent and each.parent.node.type.startswith("export")) for each in places)

    def warnings(self) -> list[LintFinding]:
        found = (*self._unavailable(), *self._unrepeatable(), *self._reflection(), *self._endless())
        return [
            self._tree.finding("warning", code, message, place.node.start_byte)
            for code, message, place in (*found, *self._unawaited(), *self._unobserved())
        ]

    def _visit(self, place: _Place) -> _Scope:
        """Note what the node uses or declares, and give the scope of its children."""
        node, scope = place.node, place.scope
        kind, field = node.type, node.child_by_field_name
        if kind in _VARIABLES:
            self._variables[self._tree.source(node)].append(place)
        elif kind in _ACCESSES:
            self._members[self._member(place)].append(place)
        elif kind == "pair_pattern":
            self._keys.add(self._tree.source(field("key")))
        elif kind == "import":
            self.imports.append(node)
        elif kind in _JUMPS:
            self._jumps.append(place)
        elif kind == "variable_declarator":
            hoisted = place.parent is not None and place.parent.node.type == "variable_declaration"
            self._declare(scope.function() if hoisted else scope, field("name"))
        elif kind == "class_declaration":
            self._declare(scope, field("name"))
        elif kind in FUNCTIONS:
            scope = _Scope(scope, True, set())
            self._declare(place.scope if kind.endswith("declaration") else scope, field("name"))
            self._declare(scope, field("parameter"), *parts(field("parameters")))
        elif kind in _BLOCKS:
            scope = _Scope(scope, False, set())
            self._declare(scope, field("parameter"), field("name"))
            if keyword := field("kind"):
                self._declare(scope.function() if keyword.type == "var" else scope, field("left"))
        if kind in _LOOPS:
            self._loops.append(place)
        return scope

    def _declare(self, scope: _Scope, *patterns: Node | None) -> None:
        stack = list(patterns)
        while stack:
            if (node := stack.pop()) is None:
                continue
            if node.type in _VARIABLES:
                scope.names.add(self._tree.source(node))
            elif node.type in _PATTERNS:
                stack.extend(node.named_children)
            elif node.type in _PATTERN_FIELDS:
                stack.append(node.child_by_field_name(_PATTERN_FIELDS[node.type]))

    def _member(self, access: _Place | None) -> str:
        """The name after the dot or in the quotes, or nothing if it is computed."""
        if access is None:
            return ""
        index = access.node.child_by_field_name("index")
        if index is not None and index.type == "string":
            return self._tree.source(index)[1:-1]
        return self._tree.source(access.node.child_by_field_name("property"))

    def _globals(self, name: str) -> list[_Place]:
        return [place for place in self._variables[name] if place.scope.holder(name) is None]

    def _unavailable(self) -> Iterator[_Warning]:
        internal = {name: "Use the script API." for name in self._variables if name.startswith("__dsh")}
        by_global_this = [place.within("object", *_ACCESSES) for place in self._globals("globalThis")]
        for name, remedy in (_UNAVAILABLE | internal).items():
            places = self._globals(name)
            probes = [access for access in by_global_this if access and self._member(access) == name]
            forced = [access for access in probes if _is_forced(access)]
            # If the script tests for the name even once, its author expects that it may be missing.
            if len(forced) < len(probes) or any(map(_is_typeof, places)):
                continue
            for place in (*places, *forced):
                yield "UNAVAILABLE_GLOBAL", f"`{name}` is not available to a script. {remedy}", place

    def _unrepeatable(self) -> Iterator[_Warning]:
        why = "throws, since a resumed script must repeat itself."
        for (owner, member), remedy in _UNREPEATABLE.items():
            for place in self._globals(owner):
                if self._member(place.within("object", *_ACCESSES)) == member:
                    yield "NONDETERMINISTIC", f"`{owner}.{member}()` {why} {remedy}", place
        for place in self._globals("Date"):
            call = place.call()
            if call and not parts(call.node.child_by_field_name("arguments")):
                yield "NONDETERMINISTIC", f"`Date` with no argument {why} {_CLOCK}", call

    def _reflection(self) -> Iterator[_Warning]:
        from_text = "builds code from text, which lint cannot check. Write the code out, or use JSON.parse."
        for name in ("eval", "Function"):
            for place in self._globals(name):
                if place.call():
                    yield "DYNAMIC_CODE", f"`{name}` {from_text}", place
        for place in self._members["constructor"]:
            owner = place.node.child_by_field_name("object")
            twice = self._member(place.within("object", *_ACCESSES)) == "constructor"
            if twice or (owner and bare(owner).type in FUNCTIONS):
                yield "DYNAMIC_CODE", f"A function's `constructor` {from_text}", place
        for place in self._members["__proto__"]:
            yield "REFLECTION", "`__proto__` reaches shared prototypes. Use a Map or plain fields.", place
        for place in self._globals("globalThis"):
            access = place.within("object", "subscript_expression")
            if access and not self._member(access):
                yield "REFLECTION", "`globalThis[…]` hides which global is used. Name it directly.", place

    def _endless(self) -> Iterator[_Warning]:
        left = {loop for jump in self._jumps for loop in self._loops_left_by(jump)}
        for loop in self._loops:
            condition = loop.node.child_by_field_name("condition")
            if (
                condition
                and loop not in left
                and self._tree.source(bare(condition)) in (";", "true", "1", "!0")
            ):
                yield "UNBOUNDED_LOOP", "Nothing ends this loop. Give it a bound, a break or a return.", loop

    def _loops_left_by(self, jump: _Place) -> Iterator[_Place]:
        kind = jump.node.type
        label = self._tree.source(jump.node.child_by_field_name("label"))
        place = jump.parent
        while place is not None and place.node.type not in FUNCTIONS:
            is_loop = place.node.type in _LOOPS
            if label:
                labelled = place.within("body", "labeled_statement")
                target = labelled and self._tree.source(labelled.node.child_by_field_name("label")) == label
            elif kind == "break_statement":
                target = is_loop or place.node.type == "switch_statement"
            else:
                target = is_loop and kind == "continue_statement"
            if is_loop and not (target and kind == "continue_statement"):
                yield place
            if target:
                return
            place = place.parent

    def _unawaited(self) -> Iterator[_Warning]:
        for callee in (*self._globals("agent"), *self._members["runAgent"]):
            call = callee.call()
            if call is None or call.parent is None:
                continue
            if call.parent.node.type == "expression_statement":
                yield "UNAWAITED_AGENT", "This agent's result is dropped. Put `await` before the call.", call
            elif self._read_as_result(call):
                yield (
                    "UNAWAITED_AGENT",
                    "This promise is used as a result. Put `await` before the call.",
                    call,
                )

    def _read_as_result(self, call: _Place) -> bool:
        uses = [call]
        declarator = call.within("value", "variable_declarator")
        if declarator and (target := declarator.node.child_by_field_name("name")):
            if target.type != "identifier":
                return True
            name = self._tree.source(target)
            uses = self._uses_by_holder(name)[call.scope.holder(name)]
            if any(place.within("left", "assignment_expression") for place in uses):
                return False
        reads = [access for place in uses if (access := place.within("object", *_ACCESSES))]
        return any(
            self._member(read) not in ("then", "catch", "finally")
            and not read.within("left", "assignment_expression")
            for read in reads
        )

    def _uses_by_holder(self, name: str) -> "dict[_Scope | None, list[_Place]]":
        # Cached, because a minified script declares the same few names thousands of times.
        if name not in self._holders:
            uses = self._holders[name] = defaultdict(list)
            for place in self._variables[name]:
                uses[place.scope.holder(name)].append(place)
        return self._holders[name]

    def _unobserved(self) -> Iterator[_Warning]:
        if not self.mentions("wait", "snapshot", "output", "stop", "send"):
            for place in self._members["spawnAgent"]:
                yield (
                    "UNOBSERVED_TASK",
                    "Nothing looks at this task. Use wf.wait(taskId), or runAgent.",
                    place,
                )


def _is_typeof(place: _Place) -> bool:
    parent = place.within("argument", "unary_expression")
    operator = parent.node.child_by_field_name("operator") if parent else None
    return operator is not None and operator.type == "typeof"


def _is_forced(place: _Place) -> bool:
    """Whether the code throws if this value is undefined."""
    user = place.call() or place.within("object", *_ACCESSES)
    return user is not None and not any(
        child.type in ("optional_chain", "?.") for child in user.node.children
    )
