// `structuredClone`, for data.
"use strict";

(function () {
  function refuse(what) {
    throw new DOMException(`${what} could not be cloned.`, "DataCloneError");
  }

  /** The copy, before its contents are filled in. */
  function shell(value, tag, copy) {
    if (Array.isArray(value)) return new Array(value.length);
    if (tag === "Object") return {};
    if (tag === "Map") return new Map();
    if (tag === "Set") return new Set();
    if (tag === "Date") return new Date(value.getTime());
    if (tag === "RegExp") return new RegExp(value.source, value.flags);
    if (tag === "ArrayBuffer") return value.slice(0);
    if (tag === "String" || tag === "Number" || tag === "Boolean" || tag === "BigInt")
      return Object(value.valueOf());
    if (tag === "Error") {
      const kinds = { EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError };
      return new (Object.hasOwn(kinds, value.name) ? kinds[value.name] : Error)(value.message);
    }
    if (!ArrayBuffer.isView(value)) refuse(`A ${tag}`);
    return new globalThis[tag](copy(value.buffer), value.byteOffset, value.length ?? value.byteLength);
  }

  function structuredClone(root) {
    const copies = new Map();

    function copy(value) {
      if (typeof value === "function" || typeof value === "symbol") refuse(`A ${typeof value}`);
      if (typeof value !== "object" || value === null) return value;
      if (copies.has(value)) return copies.get(value);
      const tag = Object.prototype.toString.call(value).slice(8, -1);
      const result = shell(value, tag, copy);
      copies.set(value, result);
      if (tag === "Map") for (const [key, item] of value) result.set(copy(key), copy(item));
      if (tag === "Set") for (const item of value) result.add(copy(item));
      if (tag === "Object" || tag === "Array") {
        // Defined, not assigned: a key may be "__proto__".
        for (const key of Object.keys(value)) {
          const property = { value: copy(value[key]), writable: true, enumerable: true, configurable: true };
          Object.defineProperty(result, key, property);
        }
      }
      return result;
    }

    return copy(root);
  }

  return { structuredClone };
});
