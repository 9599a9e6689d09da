"""Tells the loops and callbacks that are sure to run, since their list is known to have an item."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import cast

from msgspec import UNSET
from tree_sitter import Node

from .tree import ScriptTree, bare, parts

TELLING_TYPES = frozenset(
    {"assignment_expression", "augmented_assignment_expression", "member_expression", "lexical_declaration"}
)
_RUN_A_FUNCTION = ("phase", "then", "finally", "push", "Promise")
_FOR_EACH_ITEM = ("map", "flatMap", "forEach", "filter", "find", "findIndex", "some", "every")
_AS_LONG_AS_OWNER = ("map", "sort", "toSorted", "reverse", "fill", "keys", "values", "entries")
_AS_LONG_AS_ARGUMENT = ("parallel", "pipeline", "all", "allSettled", "from", "keys", "values", "entries")
_REMOVERS = ("pop", "shift", "splice")
_DEEPEST, _LONGEST = 30, 2**31 - 1


class KnownLists:
    """Works out values from literals, constants and args. `UNSET` stands for one that it cannot.

    Of a list, only the length counts, and it may be too small.
    """

    def __init__(
        self,
        tree: ScriptTree,
        nodes: Iterable[Node],
        names: Mapping[str, Sequence[Node | None]],
        args: object,
    ) -> None:
        """`nodes` are those of `TELLING_TYPES`. `names` has each declaration's value, if it is a constant."""
        self._source, self._names = tree.source, names
        self._value: Callable[[Node | None, int], object] = cache(self._compute)
        self._changed: set[str] = set()
        self._unpacked: dict[str, tuple[Node | None, Node | None]] = {}
        """For each `const { name = default } = object`, the object and the default."""
        for node in nodes:
            self._visit(node)
        run = dict(tree.declarations()).get("run")
        taken = [self._source(each).partition("=")[0].strip() for each in parts(_field(run, "parameters"))]
        self._args = args if len(names.get("args", ())) == (taken[1:2] == ["args"]) else UNSET

    def enters(self, loop: Node) -> bool:
        """Whether a `for` loop's body runs."""
        if loop.type == "for_in_statement":
            return _keys(self._value(_field(loop, "right"), 0)) > 0
        test, counter = _field(loop, "condition"), _first(_field(loop, "initializer"))
        if test is None or test.type == "empty_statement":
            return True
        start, end = self._value(_field(counter, "value"), 0), self._value(_field(test, "right"), 0)
        counts = self._source(_field(test, "left")) == self._source(_field(counter, "name"))
        if not (counts and isinstance(start, int) and isinstance(end, int)):
            return False
        return {"<": start < end, "<=": start <= end}.get(self._source(_field(test, "operator")), False)

    def calls_back(self, call: Node) -> bool:
        """Whether the functions that a call is given will run. A script's own helper may never call them."""
        name, owner, _ = self._parts_of(call)
        if name in _FOR_EACH_ITEM:
            return _length(self._value(owner, 0)) > 0
        if name in ("pipeline", "from"):
            return _length(self._value(call, 0)) > 0
        return name in _RUN_A_FUNCTION

    def _visit(self, node: Node) -> None:
        changed = None
        if node.type.endswith("assignment_expression"):
            changed = _field(node, "left")
        elif node.type == "member_expression" and self._source(_field(node, "property")) in _REMOVERS:
            changed = node
        elif node.type == "lexical_declaration" and self._source(_field(node, "kind")) == "const":
            for each in parts(node):
                pattern = _field(each, "name")
                for member in parts(pattern) if pattern and pattern.type == "object_pattern" else ():
                    name = self._source(_field(member, "left") or member)
                    self._unpacked[name] = _field(each, "value"), _field(member, "right")
        while inner := _field(changed, "object"):
            changed = inner
        self._changed.add(self._source(changed))

    def _parts_of(self, call: Node) -> tuple[str, Node | None, Node | None]:
        """The name that it calls, what that belongs to, and the first argument."""
        callee = _field(call, "function") or _field(call, "constructor")
        name = self._source(_field(callee, "property") or callee)
        return name, _field(callee, "object"), _first(_field(call, "arguments"))

    def _compute(self, node: Node | None, depth: int) -> object:
        if node is None or depth > _DEEPEST:
            return UNSET

        def value(inner: Node | None) -> object:
            return self._value(inner, depth + 1)

        members = parts(node := bare(node))
        match node.type:
            case "number" if (digits := self._source(node)).isdigit() and len(digits) < 10:
                return int(digits)
            case "array":
                lengths = (_length(value(each)) if each.type == "spread_element" else 1 for each in members)
                return range(min(sum(lengths), _LONGEST))
            case "object" if all(each.type == "pair" for each in members):
                keys = (self._source(_field(each, "key")).strip("'\"") for each in members)
                return dict(zip(keys, (value(_field(each, "value")) for each in members), strict=True))
            case "await_expression" | "spread_element":
                return value(_first(node))
            case "member_expression":
                return _member(value(_field(node, "object")), self._source(_field(node, "property")))
            case "binary_expression" if self._source(_field(node, "operator")) in ("??", "||"):
                return value(members[1]) if (left := value(members[0])) is None else left
            case "identifier":
                return self._named(self._source(node), value)
            case "call_expression" | "new_expression":
                name, owner, first = self._parts_of(node)
                if name == "Array":
                    return range(_length({"length": value(first)}))
                if name in _AS_LONG_AS_OWNER and _length(items := value(owner)):
                    return items
                if name in _AS_LONG_AS_ARGUMENT:
                    items = value(first)
                    return range(_keys(items) if self._source(owner) == "Object" else _length(items))
            case _:
                pass
        return UNSET

    def _named(self, name: str, value: Callable[[Node | None], object]) -> object:
        declared = self._names.get(name, ())
        if name in self._changed:
            return UNSET
        if name == "args":
            return self._args
        if len(declared) == 1 and name in self._unpacked:
            whole, default = self._unpacked[name]
            return value(default) if (given := _member(value(whole), name)) is None and default else given
        return value(declared[0]) if len(declared) == 1 else UNSET


def _length(value: object) -> int:
    """How many items it has at least, as a list or as the `{ length: 3 }` of `Array.from`."""
    length = _member(value, "length")
    return min(max(length, 0), _LONGEST) if isinstance(length, int) else 0


def _keys(value: object) -> int:
    return len(cast("dict[str, object]", value)) if isinstance(value, dict) else _length(value)


def _member(value: object, key: str) -> object:
    if isinstance(value, dict):
        return cast("dict[str, object]", value).get(key)
    if isinstance(value, list | range) and key == "length":
        return len(cast("Sequence[object]", value))
    return None if value is None else UNSET


def _field(node: Node | None, name: str) -> Node | None:
    return node.child_by_field_name(name) if node else None


def _first(node: Node | None) -> Node | None:
    return next(iter(parts(node)), None)
