// The errors that the engine throws, which of them are fatal, and how any thrown value reads.
"use strict";

(function (engine) {
  const { anyScriptMatches, clip, define, exec, framesOf, getPrototypeOf, inspect, isError } = engine;
  const { own, pinned, stringify, toWellFormed, traceOf, unbound } = engine;
  const MAX_MESSAGE_CHARS = 10000;
  const MAX_FRAMES = 4;
  const TOO_BIG = /^(out of memory|string too long|invalid string length|BigInt is too large)/;
  const THROWS_NULL = /\b(throw|reject)[\s(]*null\b/;

  const NativeError = Error;
  const internalErrors = InternalError.prototype;
  const rangeErrors = RangeError.prototype;
  const stackProperty = Object.getOwnPropertyDescriptor(Error.prototype, "stack");
  const nativeStack = unbound(stackProperty.get);

  /** What the engine knows of its own errors. Kept apart, so that a script cannot forge or lose it. */
  const made = pinned(new WeakMap());

  /** An error that ends the script whatever it catches. A full heap or stack still allows an assignment. */
  const exhaustion = { happened: false, error: undefined };

  const quote = (text) => stringify(toWellFormed(text));

  let lastSite = "";
  let lastRead;

  /** The raw stack of the running code. Calls from one place share one string. */
  function here() {
    const site = nativeStack(new NativeError());
    if (site !== lastSite) lastSite = site;
    return lastSite;
  }

  function workflowError(code, message, fatal, site) {
    const error = new NativeError(message);
    define(error, "name", "WorkflowError");
    define(error, "code", code, true);
    made.set(error, { code, fatal, site });
    return error;
  }

  const fatalError = (code, message) => workflowError(code, message, true, here());

  /** For a wrong argument: fatal, since it is a bug that every sibling item would meet too. */
  const misuse = (rule, value) =>
    fatalError("BAD_CALL", rule + ", but got " + clip(inspect(value), 80) + ".");

  const stackOf = (error) => made.get(error)?.site ?? (isError(error) ? nativeStack(error) : undefined);

  function isOutOfMemory(error) {
    // With no room left for an error, QuickJS throws null, or an error that lacks its message.
    if (error === null) return !anyScriptMatches(THROWS_NULL);
    if (!isError(error)) return false;
    const kind = getPrototypeOf(error);
    if (kind !== internalErrors && kind !== rangeErrors) return false;
    const message = own(error, "message");
    if (typeof message !== "string" || message === "Invalid error message") return kind === internalErrors;
    return exec(TOO_BIG, message) !== null;
  }

  const isStackOverflow = (error) =>
    isError(error) &&
    getPrototypeOf(error) === rangeErrors &&
    own(error, "message") === "Maximum call stack size exceeded";

  const isFatal = (error) => made.get(error)?.fatal === true || isStackOverflow(error);

  function headline(error) {
    const text = clip(inspect(error), MAX_MESSAGE_CHARS);
    if (!isError(error)) return "uncaught " + text;
    if (isStackOverflow(error)) {
      return text + ": the script reached the fixed limit of its stack. Look for recursion that never ends.";
    }
    return made.has(error) ? text + " [" + made.get(error).code + "]" : text;
  }

  /** Where a raw stack points, and the frames that led there. */
  function locate(stack, file) {
    const frames = framesOf(stack, MAX_FRAMES);
    return { place: frames.length > 0 ? frames[0].place : file, trace: traceOf(frames, 1) };
  }

  /** `file:line:column: Name: message`. `site`, then `file`, stand in if the error has no place. */
  function describe(error, file, site) {
    let where = locate(stackOf(error), undefined);
    if (where.place === undefined) where = locate(site, file);
    return where.place + ": " + headline(error) + where.trace;
  }

  function kindOf(error) {
    try {
      const { name } = error;
      return typeof name === "string" ? clip(name, 100) : "";
    } catch {
      return ""; // The script gave it a getter that throws.
    }
  }

  /** A report's `error` (for people) and `origin` (for programs), as members of a JSON object. */
  function errorFields(error, file, site) {
    const text = '"error":' + quote(describe(error, file, site));
    if (!isError(error)) return text;
    let origin = '"kind":' + quote(kindOf(error));
    if (made.has(error)) origin += ',"code":' + quote(made.get(error).code);
    const frames = framesOf(stackOf(error), 1);
    if (frames.length > 0) {
      const at = frames[0].position;
      origin += ',"file":' + quote(at.file) + ',"line":' + at.line + ',"column":' + at.column;
    }
    return text + ',"origin":{' + origin + "}";
  }

  // The native hook would hand a script the functions on the stack, the engine's among them.
  define(Error, "prepareStackTrace", undefined);
  Error.stackTraceLimit = 16;
  define(Error, "stackTraceLimit", 16);
  Object.defineProperty(Error.prototype, "stack", {
    ...stackProperty,
    get() {
      if (!isError(this)) return undefined;
      lastRead = stackOf(this);
      return inspect(this) + traceOf(framesOf(lastRead, 10), 0);
    },
  });

  return {
    describe,
    errorFields,
    /** The binding reads the `stack` of an exception that reaches the worker, such as an interrupt. */
    escapedStack: () => lastRead,
    exhaustion,
    fatalError,
    here,
    isFatal,
    isOutOfMemory,
    isStackOverflow,
    locate,
    misuse,
    quote,
    stackOf,
    workflowError,
  };
});
