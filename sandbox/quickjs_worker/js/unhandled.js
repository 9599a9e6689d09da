// Finds the promises that a script may drop, and reports those that were rejected.
//
// QuickJS's own tracker is out of the binding's reach, so a promise is seen only where it passes through
// a built-in. Those of `new Promise` and of an async function that the script calls itself never do.
"use strict";

(function ({ apply, define, describe, follow, getPrototypeOf, note, quote, takeLost }) {
  const asyncFunctions = getPrototypeOf(async () => {});

  function replace(owner, name, wrap) {
    const native = owner[name];
    const method = wrap(native);
    Object.defineProperty(method, "name", { value: name });
    Object.defineProperty(method, "length", { value: native.length });
    define(owner, name, method);
  }

  const followingResult = (native) =>
    function (...values) {
      return follow(apply(native, this, values));
    };

  // Only an async function is sure to give a new promise, which nothing has handled yet.
  const followingCallback = (native) =>
    function (callback, self) {
      const isAsync = typeof callback === "function" && getPrototypeOf(callback) === asyncFunctions;
      const each = isAsync ? (...values) => follow(apply(callback, self, values)) : callback;
      return apply(native, this, [each, self]);
    };

  // `catch` and `finally` call `then`.
  replace(Promise.prototype, "then", followingResult);
  for (const name of ["all", "any", "race", "reject", "try"]) replace(Promise, name, followingResult);
  for (const name of ["filter", "flatMap", "forEach", "map"]) replace(Array.prototype, name, followingCallback);
  for (const kind of [Map, Set]) replace(kind.prototype, "forEach", followingCallback);

  /** For when no more of the script can run. A fault that many items share is told once. */
  function reportUnhandled(file) {
    const errors = takeLost();
    const told = { __proto__: null };
    for (let i = 0; i < errors.length; i++) {
      const text = describe(errors[i], file);
      if (told[text] === undefined) note("unhandled-rejection", '"error":' + quote(text));
      told[text] = true;
    }
  }

  return { reportUnhandled };
});
