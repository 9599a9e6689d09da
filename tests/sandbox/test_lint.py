"""Lint: what blocks a run, what warns, and what is read from `meta`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callboard.protocol.limits import MAX_SCRIPT_BYTES
from callboard.protocol.scripts import LintFinding, Source
from callboard.sandbox.lint.javascript import inspect
from callboard.sandbox.lint.tree import ScriptTree

META = "export const meta = { name: 'x' }; await agent('go');\n"
# Valid JavaScript that tree-sitter's grammar cannot parse.
ODD = r"const home = String.raw`C:\users\x`" + "\n"


def source(text: str) -> Source:
    inspection = inspect(text, "flows/triage.js")
    assert inspection.source is not None, inspection.findings
    return inspection.source


def error(text: str) -> LintFinding:
    inspection = inspect(text, "a.js")
    assert inspection.source is None
    assert {finding.severity for finding in inspection.findings} == {"error"}
    return inspection.findings[0]


def warnings(text: str) -> list[str]:
    source(text)
    return [finding.code for finding in inspect(text, "a.js").findings]


def blanked(script: Source) -> list[str]:
    return [script.text[start:end] for start, end in script.blanks]


@pytest.mark.parametrize(
    "text",
    [
        "async function run(wf, args) {}",
        "function run(wf) {}",
        "export async function run(w, { ids }) {}",
        "export default async function run(wf) {}",
        "const run = async (wf, args) => {}",
        "export const a = 1, run = (async function (wf) {})",
        "const run = retrying(async wf => {})",
        "async function run(wf) {}\nexport { run }\nexport default run",
        "const meta = { name: 'no' }; async function run(wf) {}",
    ],
)
def test_a_top_level_run_gives_the_wf_form(text):
    assert (source(text).form, source(text).name) == ("wf", "triage")


@pytest.mark.parametrize(
    "text",
    [
        META + "async function run(x) { return x }\nreturn await run(1)",
        META + "const args = 1; function log() {}; let phase, budget",
        "// é\n/* export */ 'use strict'\n" + META,
        "const e={name:'x'};await agent('a');export{e as meta};",
        META + "const nul = '\0'",
    ],
)
def test_an_exported_meta_gives_the_dialect(text):
    assert (source(text).form, source(text).name, warnings(text)) == ("dialect", "x", [])


def test_blanks_count_code_points_and_keep_line_ends():
    text = "#!/usr/bin/env node\r\n/* 😀é */ export default async function run() {}\r\nexport {\r\n run }"
    assert blanked(source(text)) == ["#!/usr/bin/env node", "export", "default", "export", "{", " run }"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "return await agent('x')",
        "const run = await agent('x')",
        "{ async function run(wf) {} }",
        "// export const meta = {}\nconst text = 'async function run(wf, args) {}'",
        "export default async function (wf, args) {}",
        ODD,
    ],
)
def test_a_missing_entry_point_shows_both_forms(text):
    finding = error(text)
    assert finding.code == "NO_ENTRY_POINT"
    assert "export const meta" in finding.message
    assert "async function run(wf, args)" in finding.message


@pytest.mark.parametrize(
    "line",
    [
        "import fs from 'fs'",
        "import 'x'",
        "export * from 'x'",
        "export { a } from 'x'",
        "const load = () => import('x')",
        "`${await import('x')}`",
        "import('x');" + ODD,
    ],
)
def test_an_import_is_an_error(line):
    assert (error(META + line).code, error(META + line).line) == ("IMPORT", 2)


@pytest.mark.parametrize(
    ("text", "line", "column", "words"),
    [
        ("foo(1 2)", 2, 7, "number"),
        ("'😀é'; foo(1 2)", 2, 13, "number"),
        ("a;\r\nb;\rc;\r\n foo(1 2)", 5, 8, "number"),
        ("`é\né`; foo(1 2)", 3, 11, "number"),
        ("/* é\né */ foo(1 2)", 3, 12, "number"),
        ("'a\\\nb'; foo(1 2)", 3, 11, "number"),
        ("x = 'é' + /(/", 2, 11, "regular expression"),
        ("if (a) {\n  b()\n", 3, 6, "ends too early"),
        ("a()\n}\nb()", 3, 1, "closes nothing"),
        ("a()\n}", 3, 1, "closes nothing"),
        ("x = `abc", 2, 5, "end of string"),
        ("with (a) {}", 2, 1, "with"),
        ("x = <b>hi</b>", 2, 5, "'<'"),
        ("x " + "é" * 300, 2, 3, "Syntax error"),
    ],
)
def test_a_syntax_error_is_located_in_characters(text, line, column, words):
    finding = error(META + text)
    assert (finding.code, finding.line, finding.column) == ("SYNTAX", line, column)
    assert words in finding.message
    assert "TypeScript" not in finding.message


@pytest.mark.parametrize(
    "text",
    [
        "}); for (;;); (function(){",
        "} for (;;); function more() {",
        "}, async more() {",
        "}\n(0), function () {",
        "}}); for (;;); ({ a() {{",
        "function f() { export const a = 1 }",
    ],
)
def test_a_script_cannot_leave_its_function(text):
    assert error(META + text).code == "SYNTAX"


def test_lint_never_runs_the_script():
    assert warnings(META + "for (;;) {}") == ["UNBOUNDED_LOOP"]


@pytest.mark.parametrize(
    "line",
    [
        "const n: number = 1",
        "function f(a: string): void {}",
        "interface Row { a: string }",
        "type Row = { a: string }",
        "const a = [1] as const",
        "const f = (row: Row) => row",
    ],
)
def test_typescript_gets_a_hint(line):
    assert error(META + line).code == "SYNTAX"
    assert "TypeScript" in error(META + line).message


def test_a_script_that_only_tree_sitter_dislikes_runs():
    assert ScriptTree(ODD, "a.js").root.has_error
    dialect = source(ODD + "log('export import')\nexport const meta = { name: 'odd' }\nawait agent('x')")
    assert (dialect.form, dialect.name, blanked(dialect)) == ("dialect", "odd", ["export"])
    assert source(ODD + "export default async function run(wf) {}").form == "wf"


def test_the_size_limit_counts_bytes():
    assert error("//" + "é" * (MAX_SCRIPT_BYTES // 2)).code == "SCRIPT_TOO_LARGE"


def test_deep_nesting_does_not_overflow_the_stack():
    assert warnings(META + "x = " + "[" * 300 + "]" * 300) == []
    assert source("export const meta = { name: " + "'a' + " * 5000 + "'a' }").name == "a" * 5001
    finding = error(META + "(" * 100_000 + "1" + ")" * 100_000)
    assert (finding.code, finding.message) == ("SYNTAX", "Syntax error: the script is nested too deeply.")


def test_meta_is_read_leniently():
    text = r"""export const meta = Object.freeze({
      "name": `dead-` + /* why */ ('fl\x61gs'), // a comment
      description: "Tab\t\u{1F600}\uD83D\uDE00 é \"q\" \
on", beta: !0, limits: { n: -1 }, whenToUse: compute(),
      phases: ['One', { title: `Two`, detail: 'd' }, /* next */ { 'name': 'Three' },],
    }); await agent('x')"""
    script = source(text)
    assert (script.name, script.description) == ("dead-flags", 'Tab\t😀😀 é "q" on')
    assert script.phases == ("One", "Two", "Three")
    assert warnings(text) == []


@pytest.mark.parametrize(
    ("meta", "name", "phases"),
    [
        ("build()", "triage", ()),
        ("{}", "triage", ()),
        ("{ name }", "triage", ()),
        ("{ name: `a${b}` }", "triage", ()),
        ("{ name: 'a', ...rest }", "a", ()),
        ("{ name: 'a', description: text }", "a", ()),
        ("{ name: 'a', phases: list }", "a", ()),
        ("{ name: 'a', phases: [first, 'b'] }", "a", ("b",)),
    ],
)
def test_what_meta_does_not_spell_out_is_a_warning(meta, name, phases):
    text = f"export const meta = {meta}; await agent('x')"
    assert (source(text).name, source(text).phases, warnings(text)) == (name, phases, ["META"])


WARNED = {
    "UNAVAILABLE_GLOBAL": [
        "require('fs')",
        "log(`${process.env.HOME}`)",
        "await fetch(url)",
        "setTimeout(f, 1)",
        "Buffer.from('a')",
        "__dshBridge()",
        "globalThis.process.exit()",
        "items.map(process => process.id); process.exit()",
        "{ const fetch = 1 } fetch(url)",
    ],
    "NONDETERMINISTIC": ["Date.now()", "new Date()", "new Date", "Date()", "Math['random']()"],
    "DYNAMIC_CODE": [
        "eval('1')",
        "new Function('a')",
        "(() => {}).constructor('a')",
        "a.constructor.constructor",
    ],
    "REFLECTION": ["a.__proto__.b = 1", "globalThis[name]"],
    "UNBOUNDED_LOOP": [
        "while (true) { await agent('x') }",
        "do { continue } while (!0)",
        "for (;;) { for (const a of b) break }",
        "while (1) { switch (a) { case 1: break } }",
        "while (true) { a.map(b => { return b }) }",
        "top: while (true) { continue top }",
    ],
    "UNAWAITED_AGENT": [
        "agent('x')",
        "wf.runAgent(task)",
        "log(wf.runAgent(task).finalText)",
        "const r = agent('x'); log(r.summary)",
        "const { summary } = agent('x')",
    ],
    "UNOBSERVED_TASK": ["await wf.spawnAgent(task)"],
    "RUN_NOT_CALLED": ["export async function run(wf, args) {}", "export default async wf => {}"],
}


@pytest.mark.parametrize(("code", "line"), [(code, line) for code, lines in WARNED.items() for line in lines])
def test_a_hazard_warns(code, line):
    assert warnings(META + line) == [code]


@pytest.mark.parametrize(
    "line",
    [
        "/a/.exec(text); child.spawn(); job.process.id; ({ fetch: 1, require() {} })",
        'log(\'Date.now() require("fs") import("x")\', `process.env`, /fetch\\(/) // Math.random()',
        "const home = typeof process !== 'undefined' && process.env.HOME",
        "if (typeof setTimeout === 'function') await new Promise(done => setTimeout(done, 1))",
        "globalThis.process?.env; if (globalThis.fetch) globalThis.fetch(url)",
        "process(1); function process(item) {}",
        "const { fetch, a: [fs = 1, ...exec] } = args; fetch(fs, exec)",
        "for (const process of list) process.id; try {} catch (fs) { fs.message }",
        "{ var spawn = f } spawn(); class Buffer {}; new Buffer()",
        "new Date(args.at); Date.parse(a); Math.max(1); a instanceof Function; a.constructor.name",
        "await Promise.all([wf.runAgent(a), agent('b')]); await parallel([() => wf.runAgent(a)])",
        "return wf.runAgent(task)",
        "const p = agent('x'); p.catch(log); (await p).summary; agent('y').then(log)",
        "let r = agent('x'); r = await r; log(r.summary)",
        "const { taskId } = await wf.spawnAgent(task); await wf.wait(taskId)",
        "while (true) { if (a) break } for (;;) { return } while (1) { throw a }",
        "top: while (true) { while (true) { break top } }",
        "top: for (const a of b) { while (true) { continue top } }",
        "function* ids() { while (true) yield 1 }",
    ],
)
def test_a_harmless_script_draws_no_warning(line):
    assert warnings(META + line) == []


def test_a_warning_is_located_in_a_minified_script():
    text = 'export const meta={name:"😀é",x:!0};await agent("日本");Date.now()'
    (finding,) = inspect(text, "min.js").findings
    assert (finding.file, finding.line, finding.column) == ("min.js", 1, text.index("Date") + 1)
    assert "args" in finding.message


@pytest.mark.parametrize(
    ("body", "starts", "codes"),
    [
        ("return wf.synthesize(a)", True, []),
        ("const { runAgent: go } = wf; return go(a)", True, []),
        ("return wf.workflow('other')", False, []),
        ("return 'agent' // runAgent", False, ["NO_AGENT_WORK"]),
    ],
)
def test_whether_a_script_starts_agents(body, starts, codes):
    text = f"async function run(wf) {{ {body}\n}}"
    assert (inspect(text, "a.js").starts_agents, warnings(text)) == (starts, codes)


PIECES = [
    *"{}()[]`'\"/\\;,=\n\r\0é😀\u2028\ud800",
    "${",
    "/*",
    "*/",
    "=>",
    "#!",
    META,
    "function run",
    " meta ",
]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*PIECES, "export ", "default ", "import ", "const"]), max_size=10).map("".join)
)
def test_any_text_gives_a_source_or_an_error(text):
    inspection = inspect(text, "a.js")
    assert (inspection.source is None) == any(each.severity == "error" for each in inspection.findings)
    assert all(each.line >= 1 and 1 <= each.column <= len(text) + 1 for each in inspection.findings)
