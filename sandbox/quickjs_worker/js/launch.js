// Runs a script of either form, the outermost or a nested one, to its result.
"use strict";

(function (engine) {
  const { LENIENT, STRICT, apply, compile, define, dialectForm, encode, exec, fatalError, global } = engine;
  const { isError, keys, list, parse, pinned, trackContexts, wfForm } = engine;

  // Parameters of a function around the script's own, so that it may declare the same names. Those of
  // the other form are undefined, which hides the outer script's from a nested one.
  const NAMES = "agent args ask budget check log parallel phase pipeline readFile readRows wf workflow".split(" ");
  const BEFORE = "(function (" + NAMES.join() + ') { "use strict"; return async () => {';
  const AFTER = { dialect: "}})", wf: ';return typeof run === "function" ? run : undefined }})' };
  const MAY_BE_JSON = /^\s*[[{]/;
  const MENTIONS_PHASE = /\bphase\b/;

  const compiled = pinned(new WeakMap());
  let runId;
  /** The last value with no stack that a nested script threw, and that script's file. */
  let escaped;

  function argsOf(text, form) {
    if (text === undefined) return form === "wf" ? {} : undefined;
    const args = parse(text);
    if (typeof args !== "string" || exec(MAY_BE_JSON, args) === null) return args;
    try {
      return parse(args);
    } catch {
      return args;
    }
  }

  /** Resolves to the result as JSON text. */
  async function runScript(source, argsText, nested, outerPhase) {
    const { file, form } = source;
    const script = { file, nested, outerPhase, runId };
    const args = argsOf(argsText, form);
    const { globals, finish } =
      form === "wf" ? wfForm(script, args, argsOf(argsText, form)) : dialectForm(script, args);
    // Tracking doubles the cost of each await, and only `wf.phase` needs it.
    if (form === "wf" && exec(MENTIONS_PHASE, source.text) !== null) trackContexts();
    if (!nested) {
      const names = keys(globals);
      for (let i = 0; i < names.length; i++) define(global, names[i], globals[names[i]]);
    }
    if (!compiled.has(source)) compiled.set(source, compile(source, BEFORE, AFTER[form]));
    const values = list();
    for (let i = 0; i < NAMES.length; i++) values[i] = globals[NAMES[i]];

    try {
      let result = await apply(compiled.get(source), undefined, values)();
      if (form === "wf") {
        if (typeof result !== "function") {
          throw fatalError("NO_ENTRY_POINT", "The script must define `async function run(wf, args)`.");
        }
        result = await result(globals.wf, args);
      }
      return (
        encode(result, nested ? "The result of " + file : "The result", form === "wf" ? STRICT : LENIENT) ??
        "null"
      );
    } catch (error) {
      finish(true);
      throw error;
    } finally {
      finish();
    }
  }

  function runOuter(source, argsText, id) {
    runId = id;
    return runScript(source, argsText, false, undefined);
  }

  async function runInner(source, argsText, outerPhase) {
    try {
      return parse(await runScript(source, argsText, true, outerPhase));
    } catch (error) {
      if (!isError(error)) escaped = { error, file: source.file };
      throw error;
    }
  }

  const fileThatThrew = (error) =>
    escaped !== undefined && escaped.error === error ? escaped.file : undefined;

  return { fileThatThrew, runInner, runOuter };
});
