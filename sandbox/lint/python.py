"""Decide whether a Python file is a workflow, from its syntax tree alone. Runs in a checker process."""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import PurePath
from typing import cast

import msgspec

from ...protocol.abilities.tools import tools_named
from ...protocol.base import Json
from ...protocol.capsule import Wrapper, read_wrapper
from ...protocol.errors import BadInput, plain_problem
from ...protocol.limits import MAX_SCRIPT_BYTES, MIB
from ...protocol.scripts import Inspection, LintFinding, Mention, Source
from ...protocol.values import clip, plain_json, well_formed
from .python_lists import KnownPythonLists

_AGENT_CALLS = ("run_agent", "spawn_agent", "synthesize")
_TYPE_KEYWORDS = ("agent_type", "subagent_type")
_UNSURE = (
    *(ast.If, ast.IfExp, ast.BoolOp, ast.Match, ast.While, ast.Try, ast.TryStar),
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef),
)
_ENTRY = "A Python workflow defines `async def run(wf, args)` or `async def run(wf)` at its top level."


class _Phase(msgspec.Struct):
    title: str


class _Meta(msgspec.Struct):
    name: str = ""
    description: str = ""
    phases: tuple[str | _Phase, ...] = ()


class _Flaw(Exception):
    def __init__(self, code: str, message: str, line: int = 1, column: int = 1) -> None:
        self.code, self.message, self.line, self.column = code, message, line, column


def _at(node: ast.stmt, code: str, message: str) -> _Flaw:
    return _Flaw(code, message, node.lineno, node.col_offset + 1)


def inspect_as_json(text: str, file: str, path: str | None = None) -> Json:
    return msgspec.to_builtins(inspect(text, file, path))


def names_given(text: str, file: str, args: Json) -> Json:
    """As `javascript.names_given`."""
    return msgspec.to_builtins((tuple(_agent_types(_parse(text, file), args)), ()))


def inspect(text: str, file: str, path: str | None = None) -> Inspection:
    text, file = well_formed(text), well_formed(file)
    try:
        tree = _parse(text, file)
        run = _entry_point(tree)
        meta, wrapper = _meta(tree), _wrapper(tree)
    except _Flaw as flaw:
        finding = LintFinding("error", flaw.code, clip(flaw.message, 1000), file, flaw.line, flaw.column)
        return Inspection(None, (finding,), False)
    manifest = wrapper.manifest if wrapper else None
    described = meta.description or summary(ast.get_docstring(tree) or ast.get_docstring(run))
    phases = tuple(each if isinstance(each, str) else each.title for each in meta.phases)
    source = Source(
        name=manifest.name if manifest else meta.name.strip() or PurePath(file).stem,
        file=file,
        text=text,
        form="python",
        path=path,
        description=manifest.description if manifest else described,
        phases=phases or (manifest.phases if manifest else ()),
        capsule=wrapper,
    )
    named = (node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return Inspection(
        source, (), any(name in _AGENT_CALLS for name in named), tuple(_agent_types(tree)), tools=_tools(tree)
    )


def _agent_types(tree: ast.Module, args: object = None) -> Iterator[Mention]:
    """The string literals that calls give as `agent_type`."""
    sure = set(_surely_run(tree, args))
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if isinstance(call.func, ast.Attribute) and call.func.attr in _AGENT_CALLS:
            for value in (each.value for each in call.keywords if each.arg in _TYPE_KEYWORDS):
                if isinstance(value, ast.Constant) and isinstance(value.value, str):
                    yield Mention(
                        well_formed(value.value), value.lineno, value.col_offset + 1, call not in sure
                    )


def _surely_run(tree: ast.Module, args: object) -> Iterator[ast.AST]:
    """What is in `run` before its first exit: under no condition, `try`, other function or unknown list."""
    run = _entry_point(tree)
    lists = KnownPythonLists(tree, run, args)
    exits = (node for node in ast.walk(run) if isinstance(node, ast.Return | ast.Break | ast.Continue))
    last_line = min((node.end_lineno or node.lineno for node in exits), default=run.end_lineno or 0)
    stack: list[ast.AST] = [*run.body]
    while stack:
        node = stack.pop()
        if not isinstance(node, _UNSURE) and getattr(node, "lineno", 0) <= last_line:
            yield node
            stack.extend(lists.parts_that_run(node))


def _tools(tree: ast.Module) -> tuple[Mention, ...]:
    """The first string that names each tool that an agent may not have. Docstrings are no prompts."""
    found: dict[str, Mention] = {}
    stack: list[ast.AST] = [tree]
    while stack:
        match node := stack.pop():
            case ast.Expr(value=ast.Constant()) | ast.keyword(arg="disallowed_tools"):
                pass
            case ast.Constant(value=str(text)):
                for name, _ in tools_named(text):
                    found.setdefault(name, Mention(name, node.lineno, node.col_offset + 1))
            case _:
                stack.extend(reversed([*ast.iter_child_nodes(node)]))
    return tuple(found.values())


def summary(docstring: str | None) -> str | None:
    """A docstring's first paragraph, as one line."""
    return well_formed(" ".join((docstring or "").strip().partition("\n\n")[0].split())) or None


def mentions_agents(text: str) -> bool:
    return re.search(rf"\.({'|'.join(_AGENT_CALLS)})\b", text) is not None


def _parse(text: str, file: str) -> ast.Module:
    if len(text.encode()) > MAX_SCRIPT_BYTES:
        raise _Flaw(
            "SCRIPT_TOO_LARGE", f"The file is larger than the limit of {MAX_SCRIPT_BYTES // MIB} MiB."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, "<workflow>")
            # Only the compiler finds such errors as an `await` outside a function. Its code is not run.
            compile(tree, "<workflow>", "exec", dont_inherit=True)
    except SyntaxError as error:
        raise _Flaw("SYNTAX", f"{error.msg}.", error.lineno or 1, max(error.offset or 1, 1)) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise _Flaw("SYNTAX", f"Python cannot read {file}: {error or 'it is nested too deeply'}.") from None
    return tree


def _entry_point(tree: ast.Module) -> ast.AsyncFunctionDef:
    functions = (node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    runs = [node for node in functions if node.name == "run"]
    if not runs:
        raise _Flaw("NO_ENTRY_POINT", f"The file has no entry point. {_ENTRY}")
    run, given = runs[-1], runs[-1].args
    positional = len(given.posonlyargs) + len(given.args)
    fits = (positional or given.vararg) and positional - len(given.defaults) <= 2 and all(given.kw_defaults)
    if not (isinstance(run, ast.AsyncFunctionDef) and fits):
        raise _at(run, "NO_ENTRY_POINT", f"This `run` cannot be the entry point. {_ENTRY}")
    return run


def _literal(tree: ast.Module, name: str, code: str) -> tuple[ast.stmt, Json] | None:
    for node in reversed(tree.body):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(isinstance(target, ast.Name) and target.id == name for target in targets):
                try:
                    return node, plain_json(cast("object", ast.literal_eval(node.value)), f"`{name}`")
                except (ValueError, TypeError):
                    message = f"`{name}` must be a literal of JSON data: it is read without running the file."
                    raise _at(node, code, message) from None
    return None


def _meta(tree: ast.Module) -> _Meta:
    if not (found := _literal(tree, "meta", "BAD_META")):
        return _Meta()
    try:
        return msgspec.convert(found[1], _Meta)
    except msgspec.ValidationError as error:
        raise _at(found[0], "BAD_META", f"`meta`: {plain_problem(error)}.") from None


def _wrapper(tree: ast.Module) -> Wrapper | None:
    if not (found := _literal(tree, "manifest", "BAD_CAPSULE")):
        return None
    try:
        return read_wrapper({"manifest": found[1]}, "Bad manifest")
    except BadInput as error:
        raise _at(found[0], error.code, error.message) from None
