"""Tells the loops of a Python workflow that are sure to run, since their list is known to have an item."""

import ast
from collections import Counter
from collections.abc import Iterable
from typing import cast

_REMOVERS = ("pop", "remove", "clear")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class KnownPythonLists:
    def __init__(self, tree: ast.Module, run: ast.AsyncFunctionDef, args: object) -> None:
        changes = Counter(name for node in ast.walk(tree) if (name := _changed_by(node)))
        self._known = {each.arg: args for each in run.args.args[1:2] if changes[each.arg] == 1}
        for statement in (*tree.body, *run.body):
            match statement:
                case ast.Assign([ast.Name(name)], value) if changes[name] == 1:
                    self._known[name] = self._value(value)
                case _:
                    pass

    def parts_that_run(self, node: ast.AST) -> Iterable[ast.AST]:
        match node:
            case ast.For() | ast.AsyncFor() if not self._value(node.iter):
                return [node.iter]
            case ast.Call(ast.Attribute(attr="pipeline"), [items, *_]) if self._value(items):
                pass
            case ast.Call(ast.Attribute(attr="phase")):
                pass
            case ast.Call():
                return (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.Lambda))
            case _ if isinstance(node, _COMPREHENSIONS):
                if any(each.ifs or not self._value(each.iter) for each in node.generators):
                    return [node.generators[0].iter]
            case _:
                pass
        return ast.iter_child_nodes(node)

    def _value(self, node: ast.expr) -> object:
        """Something true only if the expression is sure to have an item."""
        match node:
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return any(not isinstance(each, ast.Starred) for each in items)
            case ast.Name(name):
                return self._known.get(name)
            case ast.Call(ast.Name("range"), [ast.Constant(int(count))]):
                return count > 0
            case ast.Call(ast.Name("enumerate" | "sorted" | "list"), [items, *_]):
                return self._value(items)
            case ast.Subscript(whole, ast.Constant(str(key))) | ast.Call(
                ast.Attribute(whole, "get"), [ast.Constant(str(key)), *_]
            ) if isinstance(found := self._value(whole), dict):
                return cast("dict[str, object]", found).get(key)
            case _:
                return None


def _changed_by(node: ast.AST) -> str | None:
    """The name that the node binds, or whose value it may make shorter."""
    if isinstance(node, ast.arg):
        return node.arg
    removes = isinstance(node, ast.Attribute) and node.attr in _REMOVERS
    if not (removes or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)):
        return None
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
