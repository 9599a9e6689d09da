// Turns a script's values into JSON text within the limits, naming the path of whatever does not fit.
"use strict";

(function (engine) {
  const { apply, charCodeAt, clip, exec, fatalError, getPrototypeOf, inspect, isArray, isObject } = engine;
  const { join, keys, limits, list, own, quote, slice, stringify, unbound } = engine;
  const { getOwnPropertyDescriptor, getOwnPropertySymbols, hasOwn, prototype: plainObjects } = Object;
  const tagOf = unbound(Object.prototype.toString);
  const IDENTIFIER = /^[A-Za-z_$][\w$]*$/;
  const PIECE_CHARS = 4096;

  /** Refuses all that JSON would alter, but for `undefined` and what has a `toJSON`. */
  const STRICT = 0;
  /** As JSON does, except that what it would quietly turn into `{}` is refused. */
  const LENIENT = 1;
  /** Refuses only what passes a limit; the rest is shown as text. */
  const READABLE = 2;

  // Several times faster than counting in JavaScript.
  const { encodeURIComponent, unescape } = globalThis;
  const utf8Length = (text) => unescape(encodeURIComponent(text)).length;

  function exceedsBytes(text, limit) {
    if (text.length * 3 <= limit) return false;
    let bytes = 0;
    for (let start = 0, end; start < text.length && bytes <= limit; start = end) {
      end = start + 65536;
      if ((charCodeAt(text, end) & 0xfc00) === 0xdc00) end++;
      bytes += utf8Length(slice(text, start, end));
    }
    return bytes > limit;
  }

  const tooLarge = (what) =>
    fatalError(
      "VALUE_TOO_LARGE",
      what + " is larger than the limit of " + limits.valueBytes / 2 ** 20 + " MiB.",
    );

  function pathOf(walk, depth) {
    let path = "";
    for (let i = 0; i < depth; i++) {
      const key = walk.path[i];
      path += typeof key === "string" && exec(IDENTIFIER, key) ? "." + key : "[" + stringify(key) + "]";
    }
    return clip(path[0] === "." ? slice(path, 1) : path, 300);
  }

  function refuse(walk, depth, value, found, remedy = "") {
    if (walk.rule === READABLE) return counted(walk, quote(inspect(value)));
    const where = depth === 0 ? " is " + found : " holds " + found + " at " + pathOf(walk, depth);
    throw fatalError("VALUE_NOT_JSON", walk.what + where + ", which is not JSON data" + remedy + ".");
  }

  /** Counted on the way, so that a small value which shares its parts cannot take for ever. */
  function counted(walk, text) {
    if ((walk.size += text.length + 1) > limits.valueBytes + 1) throw tooLarge(walk.what);
    return text;
  }

  /** Gives undefined for what JSON leaves out. */
  function write(walk, value, depth) {
    switch (typeof value) {
      case "string":
        if (value.length > limits.valueBytes) throw tooLarge(walk.what);
        return counted(walk, quote(value));
      case "number":
        if (value - value === 0) return counted(walk, "" + value);
        return walk.rule === STRICT ? refuse(walk, depth, value, "" + value) : counted(walk, "null");
      case "boolean":
        return counted(walk, value ? "true" : "false");
      case "undefined":
        return undefined;
      case "bigint":
        return refuse(walk, depth, value, "a BigInt", " (use Number() or String())");
      case "object":
        return value === null ? counted(walk, "null") : writeObject(walk, value, depth, true);
      default:
        return walk.rule === STRICT ? refuse(walk, depth, value, "a " + typeof value) : undefined;
    }
  }

  function writeObject(walk, value, depth, mayConvert) {
    const array = isArray(value);
    const kind = getPrototypeOf(value);
    const plain = array || kind === plainObjects || kind === null;
    const toJSON = !mayConvert ? undefined : plain ? own(value, "toJSON") : value.toJSON;
    if (typeof toJSON === "function") {
      const converted = apply(toJSON, value, [depth === 0 ? "" : "" + walk.path[depth - 1]]);
      return isObject(converted) ? writeObject(walk, converted, depth, false) : write(walk, converted, depth);
    }
    if (!plain) {
      const tag = slice(tagOf(value), 8, -1);
      if (tag === "String") return write(walk, "" + value, depth);
      if (tag === "Number") return write(walk, +value, depth);
      if (tag === "Boolean") return write(walk, +value === 1, depth);
      if (tag !== "Object")
        return refuse(walk, depth, value, (tag === "Error" ? "an " : "a ") + tag, remedyFor(tag));
      if (walk.rule === STRICT || keys(value).length === 0) {
        return refuse(walk, depth, value, "an instance of a class", " (copy its fields to a plain object)");
      }
    }
    for (let i = 0; i < depth; i++) {
      if (walk.parents[i] === value)
        return walk.rule === READABLE ? '"[Circular]"' : refuse(walk, depth, value, "a cycle");
    }
    if (depth >= limits.depth) {
      throw fatalError(
        "VALUE_TOO_DEEP",
        walk.what + " is nested deeper than the limit of " + limits.depth + " levels.",
      );
    }
    walk.parents[depth] = value;
    counted(walk, "");
    return array ? writeItems(walk, value, depth) : writeFields(walk, value, depth);
  }

  function remedyFor(tag) {
    if (tag === "Promise") return " (missing await?)";
    if (tag === "Map") return " (use Object.fromEntries(map))";
    if (tag === "Set") return " (use [...set])";
    return tag === "Error" ? " (use its message)" : "";
  }

  /** Adding to one long string costs more the longer it is, so a full piece is set aside. */
  function setAside(pieces, text) {
    pieces ??= list();
    pieces[pieces.length] = text;
    return pieces;
  }

  const whole = (pieces, text) => (pieces === null ? text : join(setAside(pieces, text), ""));

  function writeItems(walk, array, depth) {
    let text = "[";
    let pieces = null;
    for (let i = 0; i < array.length; i++) {
      walk.path[depth] = i;
      if (walk.rule === STRICT && !hasOwn(array, i)) refuse(walk, depth + 1, array, "a hole");
      const item = write(walk, array[i], depth + 1) ?? counted(walk, "null");
      text += i === 0 ? item : "," + item;
      if (text.length > PIECE_CHARS) {
        pieces = setAside(pieces, text);
        text = "";
      }
    }
    return whole(pieces, text + "]");
  }

  function writeFields(walk, object, depth) {
    const strict = walk.rule === STRICT;
    if (strict && getOwnPropertySymbols(object).length > 0)
      refuse(walk, depth, object, "an object with a symbol key");
    const names = keys(object);
    let text = "{";
    let pieces = null;
    let comma = "";
    for (let i = 0; i < names.length; i++) {
      const name = (walk.path[depth] = names[i]);
      if (strict && !hasOwn(getOwnPropertyDescriptor(object, name), "value"))
        refuse(walk, depth + 1, object, "a getter");
      const item = write(walk, object[name], depth + 1);
      if (item === undefined) continue;
      text += comma + counted(walk, quote(name)) + ":" + item;
      comma = ",";
      if (text.length > PIECE_CHARS) {
        pieces = setAside(pieces, text);
        text = "";
      }
    }
    return whole(pieces, text + "}");
  }

  /** JSON text, or undefined for what JSON leaves out. `what` starts an error's sentence. */
  function encode(value, what, rule = LENIENT) {
    const nested = isObject(value);
    const walk = { what, rule, size: 0, path: nested ? list() : null, parents: nested ? list() : null };
    const text = write(walk, value, 0);
    if (text !== undefined && exceedsBytes(text, limits.valueBytes)) throw tooLarge(what);
    return text;
  }

  /** A call's payload. The depth limit holds for each field, and the size limit for them all. */
  function encodeFields(fields, what) {
    const names = keys(fields);
    let text = "";
    for (let i = 0; i < names.length; i++) {
      const item = encode(fields[names[i]], "The " + names[i] + " of " + what);
      if (item !== undefined) text += (text === "" ? '"' : ',"') + names[i] + '":' + item;
    }
    text = "{" + text + "}";
    if (exceedsBytes(text, limits.valueBytes)) throw tooLarge("The input of " + what);
    return text;
  }

  return { LENIENT, READABLE, STRICT, encode, encodeFields };
});
