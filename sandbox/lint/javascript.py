"""Decide whether a script can run, and in which form. Runs in a checker process."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import TypeAlias

import msgspec
from tree_sitter import Node

from ...protocol.base import Json
from ...protocol.limits import MAX_SCRIPT_BYTES, MIB
from ...protocol.scripts import Inspection, LintFinding, Source
from ...protocol.values import well_formed
from .literals import Literals, tools_in_strings
from .meta import Meta
from .rules import AGENT_CALLS, NameUses
from .syntax import Flaw, compiles, diagnose, first_flaw
from .tree import FUNCTIONS, ScriptTree, bare, parts

MAX_FINDINGS = 100

_Span: TypeAlias = tuple[int, int]

_FORMS = (
    "Either start with `export const meta = { name: '…' }` and call `agent(…)` at the top level, "
    "or define `async function run(wf, args) { … }`."
)
_IMPORT = "A script cannot import anything. Paste in the code that it needs; for a file's text, use readFile."
_SHEBANG = re.compile(r"#![^\r\n]*")
_IN_LINE = re.compile(r"[^\r\n]+")
_EXPORT = re.compile(r"export\b(?:\s+default\b|\s*\{[^{}]*\}(?!\s*from\b))?")
_META = re.compile(r"\s*(?:const|let|var)\s+meta\s*=")
_TYPESCRIPT = re.compile(
    r"\b(?:interface|enum)\s+\w+\s*(?:\{|<|extends\b)|\btype\s+\w+\s*[=<]|\b(?:const|let|var)\s+\w+\s*:"
    r"|\b(?:as|satisfies)\s+(?:const|any|unknown|string|number|[A-Z]\w*)\b|\bfunction\s+\w+\s*<"
    r"|[\w)}?]\s*:\s*(?:string|number|boolean|any|unknown|void|[A-Z][a-z]\w*)\b\s*(?:[,)=<|{]|\[\])"
)


def inspect_as_json(text: str, file: str, path: str | None = None) -> Json:
    return msgspec.to_builtins(inspect(text, file, path))


def names_given(text: str, file: str, args: Json) -> Json:
    """A valid script's `agent_types` and `workflows`, as they stand for a run with these args."""
    named = Literals(ScriptTree(text, file), args)
    return msgspec.to_builtins((named.agent_types(), named.workflows()))


def inspect(text: str, file: str, path: str | None = None) -> Inspection:
    text, file = well_formed(text), well_formed(file)
    if len(text.encode()) > MAX_SCRIPT_BYTES:
        message = (
            f"The script is larger than the limit of {MAX_SCRIPT_BYTES // MIB} MiB. "
            "Move its data into args, or into files that it reads with readFile."
        )
        return _refused([LintFinding("error", "SCRIPT_TOO_LARGE", message, file, 1, 1)])
    tree = ScriptTree(text, file)
    blanks = _blanks(tree)
    body = _blanked(text, blanks)
    if flaw := diagnose(body):
        return _refused(_explain(tree, flaw))

    # From here on the script is valid, so a tree with errors shows a gap in tree-sitter's grammar.
    # Such a tree is not trusted to block a run, or to warn.
    survey = None if tree.root.has_error else NameUses(tree)
    imports = [node.start_byte for node in survey.imports] if survey else _imports_by_compiling(body)
    if imports:
        return _refused(tree.finding("error", "IMPORT", _IMPORT, at) for at in imports)
    meta = _meta(tree, blanks)
    if meta is None and not (_defines_run(tree) if survey else not compiles(body + "\n;let run")):
        return _refused(
            [tree.finding("error", "NO_ENTRY_POINT", f"The script has no entry point. {_FORMS}", 0)]
        )

    source = Source(
        name=(meta and meta.name) or PurePath(file).stem,
        file=file,
        text=text,
        form="dialect" if meta else "wf",
        path=path,
        blanks=tuple(blanks),
        description=meta.description if meta else None,
        phases=meta.phases if meta else (),
    )
    findings = list(meta.findings) if meta else []
    if survey is None:
        return Inspection(
            source, _ordered(findings), bool(re.search(rf"\b({'|'.join(AGENT_CALLS)})\b", text))
        )
    findings += survey.warnings()
    if meta:
        findings += _never_called(tree, survey)
    if not survey.mentions(*AGENT_CALLS, "workflow"):
        message = f"The script starts no agent. Call `{'agent' if meta else 'wf.runAgent'}(…)` to start one."
        findings.append(tree.finding("warning", "NO_AGENT_WORK", message, 0))
    named = Literals(tree)
    return Inspection(
        source,
        _ordered(findings),
        survey.mentions(*AGENT_CALLS),
        named.agent_types(),
        named.workflows(),
        tools_in_strings(tree),
    )


def _refused(findings: Iterable[LintFinding]) -> Inspection:
    return Inspection(None, _ordered(findings), False)


def _ordered(findings: Iterable[LintFinding]) -> tuple[LintFinding, ...]:
    return tuple(sorted(findings, key=lambda each: (each.line, each.column))[:MAX_FINDINGS])


def _exports(tree: ScriptTree) -> list[Node]:
    return [node for node in tree.root.named_children if node.type == "export_statement"]


def _blanks(tree: ScriptTree) -> list[_Span]:
    shebang = _SHEBANG.match(tree.text)
    spans = [shebang.span()] if shebang else []
    if tree.root.has_error:
        spans += _exports_by_compiling(_blanked(tree.text, spans))
    else:
        spans += [
            (child.start_byte, child.end_byte)
            for statement in _exports(tree)
            if statement.child_by_field_name("source") is None
            for child in statement.children
            if child.type in ("export", "default", "export_clause")
        ]
    # Line ends stay, so that errors keep their lines.
    return [line.span() for span in spans for line in _IN_LINE.finditer(tree.text, *span)]


def _blanked(text: str, spans: Iterable[_Span]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end in spans:
        pieces += text[done:start], _IN_LINE.sub(lambda line: " " * len(line[0]), text[start:end])
        done = end
    return "".join(pieces) + text[done:]


def _exports_by_compiling(text: str) -> Iterator[_Span]:
    """Find the `export` keywords without tree-sitter: QuickJS reports each in turn as a syntax error."""
    while (flaw := first_flaw(text)) and flaw.at is not None and (export := _EXPORT.match(text, flaw.at)):
        yield export.span()
        text = _blanked(text, [export.span()])


def _imports_by_compiling(body: str) -> list[int]:
    """Find an `import` without tree-sitter: renamed to `export`, it fails to compile only if it is code."""
    flaw = first_flaw(re.sub(r"\bimport\b", "export", body))
    return [flaw.at] if flaw and flaw.at is not None and body.startswith("import", flaw.at) else []


def _explain(tree: ScriptTree, flaw: Flaw) -> list[LintFinding]:
    imports = [node for node in tree.root.named_children if node.type == "import_statement"]
    imports += [node for node in _exports(tree) if node.child_by_field_name("source")]
    if imports:
        return [tree.finding("error", "IMPORT", _IMPORT, node.start_byte) for node in imports]
    for function in _default_functions(tree):
        head = function.child_by_field_name("parameters")
        if head and flaw.at is not None and function.start_byte <= flaw.at <= head.start_byte:
            message = f"A function with no name is not an entry point. {_FORMS}"
            return [tree.finding("error", "NO_ENTRY_POINT", message, function.start_byte)]
    message = f"Syntax error: {flaw.message}."
    at = flaw.at
    if at is None:
        regexes = (node for node in tree.nodes() if node.type == "regex")
        at = next((node.start_byte for node in regexes if not compiles(tree.source(node))), None)
        if at is not None:
            message = f"Syntax error in a regular expression: {flaw.message}."
    elif _looks_typed(tree, at):
        message += " This looks like TypeScript; a script is plain JavaScript, so remove the types."
    return [tree.finding("error", "SYNTAX", message, at or 0)]


def _looks_typed(tree: ScriptTree, at: int) -> bool:
    near = _TYPESCRIPT.finditer(tree.text, max(at - 80, 0), at + 80)
    return tree.file.endswith((".ts", ".mts")) or any(each.start() <= at <= each.end() for each in near)


def _default_functions(tree: ScriptTree) -> list[Node]:
    values = (statement.child_by_field_name("value") for statement in _exports(tree))
    return [value for value in values if value and value.type in FUNCTIONS]


def _meta(tree: ScriptTree, blanks: list[_Span]) -> Meta | None:
    """Read `meta`, if the script exports one."""
    if tree.root.has_error:
        end = next((end for _, end in blanks if _META.match(tree.text, end)), None)
        if end is None:
            return None
        # Parse again from `meta` on, since an earlier parse error can spoil the rest of the tree.
        tree = ScriptTree(_blanked(tree.text, [(0, end)]), tree.file)
        return Meta(tree, dict(tree.declarations()).get("meta"))
    for statement in _exports(tree):
        for item in (item for part in parts(statement) for item in parts(part)):
            name = item.child_by_field_name("name")
            exported = tree.source(item.child_by_field_name("alias") or name)
            if item.type in ("variable_declarator", "export_specifier") and exported == "meta":
                return Meta(tree, dict(tree.declarations()).get(tree.source(name)))
    return None


def _defines_run(tree: ScriptTree) -> bool:
    value = dict(tree.declarations()).get("run")
    if value is None:
        return False
    # A wrapped or renamed function will do, as in `const run = retrying(async wf => …)`.
    options = [value, *map(bare, parts(value.child_by_field_name("arguments")))]
    return any(each.type in FUNCTIONS or each.type == "identifier" for each in options)


def _never_called(tree: ScriptTree, survey: NameUses) -> list[LintFinding]:
    """Warn of an entry point that nothing calls: a script with `meta` runs only its top level."""
    functions = _default_functions(tree)
    run = dict(tree.declarations()).get("run")
    if run and run.type in FUNCTIONS and survey.uses("run") == 1:
        functions.append(run)
    message = (
        "Nothing calls this function: with `export const meta`, only the top level runs. "
        "Call it there, or remove `meta` to have `run(wf, args)` called."
    )
    return [tree.finding("warning", "RUN_NOT_CALLED", message, each.start_byte) for each in functions]
