// What both forms of script offer alike.
"use strict";

(function (engine) {
  const { budget, call, encode, encodeFields, exec, fatalError, isObject, log, misuse, note, own } = engine;
  const { keys, list, parallel, parse, pipelineFor, quote, rejecting, watched } = engine;
  const NOT_BLANK = /\S/;

  const isText = (value) => typeof value === "string" && exec(NOT_BLANK, value) !== null;
  const mark = (type, name, failed) => note(type, '"name":' + quote(name) + (failed ? ',"failed":true' : ""));

  function succeeded(result) {
    const status = isObject(result) ? own(result, "status") : undefined;
    return status === "completed" || status === "completed_unverified";
  }

  /** They travel beside the payload, by which a stored run's calls are found again. */
  function unknownOptions(options, isKnown) {
    const names = isObject(options) ? keys(options) : list();
    const unknown = list();
    for (let i = 0; i < names.length; i++) {
      if (!isKnown(names[i]) && (own(options, names[i]) ?? null) !== null) unknown[unknown.length] = quote(names[i]);
    }
    return unknown;
  }

  /** Node's way to ask for text is what readFile() does anyway. */
  function unknownFileOptions(given) {
    const options = typeof given === "string" ? { encoding: given } : given;
    const encoding = isObject(options) ? own(options, "encoding") : undefined;
    return unknownOptions(options, (name) => name === "encoding" && (encoding === "utf8" || encoding === "utf-8"));
  }

  /** The `Source` of each nested workflow, as a promise, by the payload that asked for it. */
  const sources = { __proto__: null };

  async function runNested(script, phase, target, args) {
    if (script.nested) {
      throw fatalError(
        "NESTED_TOO_DEEP",
        "A nested workflow cannot start another: workflows nest one level deep.",
      );
    }
    const scriptPath = isObject(target) ? target.scriptPath : undefined;
    const name = isObject(target) ? target.name : target;
    if (!isText(scriptPath ?? name)) throw misuse("workflow() needs a name or {scriptPath}", target);
    const payload = encodeFields(isText(scriptPath) ? { scriptPath } : { name }, "workflow()");
    const argsText = encode(args, "The args of workflow()");

    let source;
    try {
      source = await (sources[payload] ??= call("load", payload, phase));
    } catch (error) {
      // The script may yet have an agent write the file.
      delete sources[payload];
      throw error;
    }
    const schema = source.capsule?.manifest.inputSchema;
    if (schema !== undefined) {
      const given = argsText === undefined ? undefined : parse(argsText);
      await call("checkArgs", encodeFields({ name: source.name, schema, args: given }, "workflow()"), phase);
    }
    mark("nested-started", source.name);
    try {
      return await engine.runInner(source, argsText, phase);
    } finally {
      mark("nested-completed", source.name);
    }
  }

  /** `phaseNow` gives the phase that a call made at this moment belongs to. */
  function sharedMembers(script, phaseNow, takesPromises) {
    const request = (op, fields, ignored) =>
      call(op, encodeFields(fields, op + "()"), phaseNow(), undefined, ignored);
    return {
      ask: rejecting((question, options) => {
        if (options !== undefined && options !== null && !isObject(options)) {
          throw misuse("ask() takes {schema, timeoutMs, default} after its question", options);
        }
        const fields = { question, schema: options?.schema, timeoutMs: options?.timeoutMs, default: options?.default };
        const isKnown = (name) => name === "schema" || name === "timeoutMs" || name === "default";
        return request("ask", fields, unknownOptions(options, isKnown));
      }),
      budget,
      check: rejecting((spec) =>
        call("check", encode(spec, "The argument of check()") ?? "null", phaseNow()),
      ),
      log,
      parallel: rejecting((thunks, options) => parallel(thunks, options, takesPromises, script.file)),
      pipeline: pipelineFor(script.file),
      readFile: rejecting((path, options) => request("readFile", { path }, unknownFileOptions(options))),
      readRows: rejecting((path, options) => {
        const fields = { ...(isObject(options) && options), path };
        return call("readRows", encode(fields, "The input of readRows()"), phaseNow());
      }),
      workflow: watched((target, args) => runNested(script, phaseNow(), target, args)),
    };
  }

  return { isText, mark, sharedMembers, succeeded };
});
