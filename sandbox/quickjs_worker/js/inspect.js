// Shows any value to a person, for `console`, `log` and error messages. Calls no getter or `toString`.
"use strict";

(function ({ isArray, isError, keys, slice, stringify }) {
  const MAX_LEVELS = 6;
  const MAX_ENTRIES = 200;
  const MAX_NODES = 20000;

  const clip = (text, limit) => (text.length <= limit ? text : slice(text, 0, limit - 1) + "…");

  function render(root) {
    const parents = [];
    let nodes = 0;

    function some(entries, total, showEntry) {
      const shown = [];
      for (const entry of entries) {
        if (shown.length === MAX_ENTRIES || nodes > MAX_NODES) break;
        shown.push(showEntry(entry));
      }
      if (shown.length < total) shown.push(`… ${total - shown.length} more`);
      return shown.join(", ");
    }

    function field(object, key) {
      const property = Object.getOwnPropertyDescriptor(object, key);
      const name = /^[A-Za-z_$][\w$]*$/.test(key) ? key : stringify(key);
      return `${name}: ${property.get ? "[Getter]" : show(property.value)}`;
    }

    function container(value) {
      if (isArray(value)) return `[${some(value, value.length, show)}]`;
      if (value instanceof Set) return `Set {${some(value, value.size, show)}}`;
      if (value instanceof Map) {
        return `Map {${some(value, value.size, ([key, item]) => `${show(key)} => ${show(item)}`)}}`;
      }
      const kind = Object.getPrototypeOf(value)?.constructor?.name;
      if (kind === "URL" || kind === "URLSearchParams") return `${kind} ${stringify(String(value))}`;
      const names = keys(value);
      const fields = some(names, names.length, (key) => field(value, key));
      return `${kind && kind !== "Object" ? `${kind} ` : ""}{${fields}}`;
    }

    function show(value) {
      nodes++;
      if (typeof value === "string") return stringify(value);
      if (typeof value === "bigint") return `${value}n`;
      if (typeof value === "function") return value.name ? `[Function ${value.name}]` : "[Function]";
      if (typeof value !== "object" || value === null) return String(value);
      if (isError(value)) return `${value.name}: ${value.message}`;
      if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
      if (value instanceof RegExp) return `/${value.source}/${value.flags}`;
      if (parents.includes(value)) return "[Circular]";
      if (parents.length === MAX_LEVELS) return isArray(value) ? "[…]" : "{…}";
      parents.push(value);
      const text = container(value);
      parents.pop();
      return text;
    }

    return show(root);
  }

  function inspect(value) {
    try {
      return "" + render(value);
    } catch {
      return "[unprintable]";
    }
  }

  return { clip, inspect };
});
