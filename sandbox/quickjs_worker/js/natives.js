// The built-ins that the engine relies on, taken before a script can replace them.
//
// Each file here is a function that adds to `engine`, which no script can reach. Code on the way to the
// host uses only these, index loops and `+`: spread, `for…of` and templates all call replaceable methods.
"use strict";

(function (engine) {
  const { call } = Function.prototype;
  const unbound = (method) => call.bind(method);
  const { defineProperty, hasOwn, setPrototypeOf } = Object;

  return {
    apply: Reflect.apply,
    arrayFrom: Array.from,
    evaluate: eval,
    freeze: Object.freeze,
    getPrototypeOf: Object.getPrototypeOf,
    global: globalThis,
    isArray: Array.isArray,
    isError: Error.isError,
    isSafeInteger: Number.isSafeInteger,
    keys: Object.keys,
    parse: JSON.parse,
    stringify: JSON.stringify,
    unbound,

    charCodeAt: unbound(String.prototype.charCodeAt),
    exec: unbound(RegExp.prototype.exec),
    join: unbound(Array.prototype.join),
    repeat: unbound(String.prototype.repeat),
    replaceAll: unbound(String.prototype.replaceAll),
    slice: unbound(String.prototype.slice),
    split: unbound(String.prototype.split),
    toWellFormed: unbound(String.prototype.toWellFormed),

    /** An array that no setter on `Array.prototype` sees. It has no methods. */
    list: () => setPrototypeOf([], null),
    own: (object, key) => (hasOwn(object, key) ? object[key] : undefined),
    isObject: (value) => typeof value === "object" && value !== null,
    define: (object, key, value, enumerable = false) =>
      defineProperty(object, key, { __proto__: null, value, enumerable, writable: true, configurable: true }),

    /** Give a new Map, WeakMap or WeakSet its own copies of its methods. */
    pinned(collection) {
      for (const name of ["add", "delete", "get", "has", "set"]) {
        if (name in collection) collection[name] = collection[name];
      }
      return collection;
    },
  };
});
