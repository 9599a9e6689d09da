"""What crosses the bridge, what a script's world holds, and how its errors read."""

import pytest

from callboard.protocol.limits import MAX_DEPTH, MAX_VALUE_BYTES
from callboard.protocol.script_events import Logged
from callboard.protocol.scripts import Returned, Source
from support.script_driver import dialect, loading, payload, run, task_result, wf


def test_invariant_01_only_json_text_crosses_the_bridge() -> None:
    args = {"list": [1], "__proto__": {"admin": True}}
    done = run(
        """
        const options = {label: 'before'}
        const pending = readFile(options)
        options.label = 'after'
        const reply = await pending
        args.list.push(2)
        const data = v => typeof v !== 'object' ? typeof v !== 'function' :
            [Object.prototype, Array.prototype].includes(Object.getPrototypeOf(v)) &&
            Object.values(v).every(data)
        const outside = agent.constructor('return [typeof engine, typeof outbox, typeof call]')()
        return [data(reply), data(args), args.admin, reply.finalText, outside]""",
        args,
        answer=lambda _: task_result("text"),
    )
    assert done.value == [True, True, None, "text", ["undefined"] * 3]
    assert payload(done.calls[0]) == {"path": {"label": "before"}}
    assert args["list"] == [1]


def test_stack_hooks_hand_out_none_of_the_engine() -> None:
    done = run("""
        let frames = 0
        Error.prepareStackTrace = (_, sites) => { frames += sites.length }
        Error.stackTraceLimit = 0
        const [stack] = await parallel([function thunk() { return new Error('x').stack }])
        return [frames, stack.replace(/:\\d+:\\d+/g, '')]""")
    assert done.value == [0, "Error: x\n    at thunk (audit.js)\n    at audit.js"]


def test_replacing_built_ins_does_not_break_the_bridge() -> None:
    done = run(
        """
        const broken = () => { throw 'broken' }
        const targets = [JSON, Reflect, Promise, Promise.prototype, Array, Array.prototype, String.prototype,
            RegExp.prototype, WeakMap.prototype, WeakSet.prototype, Function.prototype, Object]
        const all = targets.flatMap(target => Reflect.ownKeys(target).map(key => ({target, key,
            method: typeof Reflect.getOwnPropertyDescriptor(target, key).value === 'function'})))
        const set = Reflect.set
        Object.prototype.toJSON = Object.prototype.fault = Object.prototype.get = broken
        for (let i = 0; i < all.length; i++) if (all[i].method) set(all[i].target, all[i].key, broken)
        Promise.prototype.constructor = globalThis.Promise = globalThis.JSON = globalThis.Error = broken
        phase('P'); log('still here')
        const results = await pipeline(['a', 'b'], async x => await agent(x, {label: x}))
        return {results, inner: await workflow('inner', [1]), dropped: await parallel([broken])}""",
        answer=loading(dialect("return args", name="inner")),
    )
    assert done.value == {"results": ["a", "b"], "inner": [1], "dropped": [None]}
    assert Logged("still here") in done.notes


def test_lone_surrogates_are_repaired_both_ways_and_nul_is_kept() -> None:
    done = run(
        "const half = '😀'.slice(0, 1); log(half)\n"
        "return {[half]: await agent(half + '\\0😀'), args, raw: '\0'}",
        "\ud83d\0",
    )
    assert done.value == {"\ufffd": "\ufffd\0😀", "args": "\ufffd\0", "raw": "\0"}
    assert done.notes == [Logged("\ufffd")]


def test_a_dialect_result_is_as_lenient_as_json() -> None:
    done = run("""
        class Row { n = 1 }
        return {a: undefined, f() {}, nan: 0 / 0, list: [undefined, () => 1, , Infinity], row: new Row(),
                date: new Date(0), url: new URL('https://a.test'), boxed: new String('s'), big: 2 ** 53}""")
    assert done.value == {
        "nan": None,
        "list": [None] * 4,
        "row": {"n": 1},
        "date": "1970-01-01T00:00:00.000Z",
        "url": "https://a.test/",
        "boxed": "s",
        "big": 2**53,
    }


@pytest.mark.parametrize(
    ("value", "found"),
    [
        ("Promise.resolve()", "a Promise at rows[0].v, which is not JSON data (missing await?)"),
        ("new Map()", "a Map at rows[0].v"),
        ("new Set()", "a Set at rows[0].v"),
        ("new Error('x')", "an Error at rows[0].v"),
        ("new (class { #hidden = 1 })()", "an instance of a class at rows[0].v"),
        ("1n", "a BigInt at rows[0].v"),
        ("(a => (a['my key'] = a))({})", 'a cycle at rows[0].v["my key"]'),
    ],
)
def test_a_result_that_json_would_lose_fails_with_its_path(value: str, found: str) -> None:
    assert f"The result holds {found}" in run(f"return {{rows: [{{v: {value}}}]}}").error


@pytest.mark.parametrize(
    ("value", "found"),
    [
        ("NaN", "NaN at v"),
        ("() => 1", "a function at v"),
        ("[1, , 2]", "a hole at v[1]"),
        ("new (class { n = 1 })()", "an instance of a class at v"),
        ("{get n() { return 1 }}", "a getter at v.n"),
        ("{[Symbol()]: 1}", "an object with a symbol key at v"),
    ],
)
def test_a_wf_result_is_strict(value: str, found: str) -> None:
    assert f"The result holds {found}," in run(wf(f"return {{v: {value}}}")).error


def test_a_wf_result_may_hold_undefined_and_dates() -> None:
    done = run(wf("return {a: undefined, b: [undefined], c: new Date(0)}"))
    assert done.value == {"b": [None], "c": "1970-01-01T00:00:00.000Z"}


@pytest.mark.parametrize("use", ["return v", "log({message: 'm', data: v})", "await readFile(v)"])
def test_the_depth_limit_is_exact(use: str) -> None:
    script = f"let v = 1; for (let i = 0; i < args; i++) v = [v]; {use}"
    assert isinstance(run(script, MAX_DEPTH, lambda _: "").ended, Returned)
    assert "limit of 200 levels. [VALUE_TOO_DEEP]" in run(script, MAX_DEPTH + 1).error


@pytest.mark.parametrize(
    "use",
    [
        "return 'x'.repeat(args)",
        "await parallel([() => agent('x'.repeat(args + 1))])",
        "log({message: 'm', data: Array(33).fill('x'.repeat(args / 32))})",
        "return '語'.repeat(args / 3 + 1)",
    ],
)
def test_the_size_limit_counts_bytes_and_is_fatal(use: str) -> None:
    assert "limit of 32 MiB. [VALUE_TOO_LARGE]" in run(use, MAX_VALUE_BYTES, memory_mb=256).error


@pytest.mark.parametrize(
    "use", ["Date.now()", "Date(0)", "new Date()", "new (new Date(0).constructor)()", "Math.random()"]
)
def test_clocks_and_dice_throw_with_a_remedy(use: str) -> None:
    error = run(f"await parallel([() => {use}])").error
    assert "in args" in error
    assert "[NOT_DETERMINISTIC]" in error


def test_other_uses_of_date_work_in_utc() -> None:
    done = run("""
        class Day extends Date {}
        return [new Date(2020, 0, 2), Date.UTC(1970, 0, 2), Date.parse('1970-01-01T00:00:01'),
                new Day(5) instanceof Day, new Date(0) instanceof Date, new Date(0).getTimezoneOffset()]""")
    assert done.value == ["2020-01-02T00:00:00.000Z", 86_400_000, 1000, True, True, 0]


def test_there_is_no_way_to_the_outside() -> None:
    names = "performance WeakRef FinalizationRegistry Atomics SharedArrayBuffer setTimeout setInterval "
    names += "queueMicrotask process require fetch std os"
    script = "return [args.filter(n => n in globalThis), await import('os').catch(() => 'refused')]"
    assert run(script, names.split()).value == [[], "refused"]


def test_structured_clone_copies_data() -> None:
    done = run("""
        const a = {list: [1], map: new Map([[1, new Set([2])]]), date: new Date(5), bytes: Uint8Array.of(7)}
        a.self = a
        const b = structuredClone(a)
        a.list.push(2); a.map.get(1).clear(); a.bytes[0] = 0
        let refused
        try { structuredClone({f() {}}) } catch (e) { refused = e.name }
        return [b.list, [...b.map.get(1)], +b.date, b.bytes[0], b.self === b, refused]""")
    assert done.value == [[1], [2], 5, 7, True, "DataCloneError"]


@pytest.mark.parametrize(
    "before",
    [
        "",
        "const s='é語😀';",
        "// é\r\n\r\n  ",
        "/* a\n é */ ",
        "const t = `a\r\né`; ",
        "const u = 'a\u2028b'\n",
        "const v = 'a\\\nb'; ",
        "#!/bin/é\n",
    ],
)
def test_an_error_has_its_line_and_column_in_characters(before: str) -> None:
    line, column = before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1
    error = run(f"{before}args.x", None).error
    assert error == f"audit.js:{line}:{column}: TypeError: cannot read property 'x' of null"


def test_blanks_keep_the_columns_of_a_minified_script() -> None:
    text = "/*😀*/export const meta={name:'é'};await agent('fatal')"
    error = run(Source("m", "m.js", text, "dialect", blanks=((5, 11),))).error
    assert error.startswith(f"m.js:1:{text.index('agent') + 1}: ")


def test_an_error_lists_a_few_frames_of_the_script_and_no_others() -> None:
    done = run("function inner() {\n  throw new TypeError('bad')\n}\nfunction outer() { inner() }\nouter()")
    assert done.error == "audit.js:2:13: TypeError: bad\n    at outer (audit.js:4:20)\n    at audit.js:5:1"


def test_a_fault_points_at_the_call_not_at_the_await() -> None:
    done = run("\nconst pending = agent('fatal')\nawait agent('a')\nawait pending")
    assert done.error == "audit.js:2:17: WorkflowError: It was fatal. [FATAL]"


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("throw 'text'", 'audit.js: uncaught "text"'),
        ("throw {code: 1}", "audit.js: uncaught {code: 1}"),
        ("throw null", "audit.js: uncaught null"),
        ("throw undefined", "audit.js: uncaught undefined"),
        ("\nlet a; let a;", "audit.js:2:13: SyntaxError: invalid redefinition of lexical identifier"),
    ],
)
def test_other_failures_read_well(script: str, error: str) -> None:
    assert run(script).error == error
