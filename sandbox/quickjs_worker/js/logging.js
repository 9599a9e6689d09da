// `log` and `console`.
"use strict";

(function ({ READABLE, clip, encode, inspect, isObject, keys, note, own, quote }) {
  const MAX_CONSOLE_CHARS = 1000000;

  const shown = (value) => (typeof value === "string" ? value : inspect(value));

  function joined(values, from) {
    let text = "";
    for (let i = from; i < values.length; i++) text += (i === from ? "" : " ") + shown(values[i]);
    return text;
  }

  /** As `joined`, after filling in `%s` and its kin. */
  function formatted(values) {
    if (values.length < 2 || typeof values[0] !== "string") return joined(values, 0);
    let next = 1;
    const text = values[0].replace(/%[sdifjoOc%]/g, (mark) => {
      if (mark === "%%") return "%";
      if (next === values.length) return mark;
      const value = values[next++];
      if (mark === "%c") return "";
      return mark === "%i" && typeof value === "number" ? Math.trunc(value) : shown(value);
    });
    return next < values.length ? text + " " + joined(values, next) : text;
  }

  const isEntry = (value) =>
    isObject(value) &&
    typeof own(value, "message") === "string" &&
    keys(value).length === ("data" in value ? 2 : 1) &&
    !(value instanceof Error);

  function log(...values) {
    const entry = values.length === 1 && isEntry(values[0]) ? values[0] : undefined;
    const message = encode(entry === undefined ? joined(values, 0) : entry.message, "The message of log()");
    const data = entry === undefined ? undefined : encode(own(entry, "data"), "The data of log()", READABLE);
    note("workflow-log", '"message":' + message + (data === undefined ? "" : ',"data":' + data));
  }

  function print(...values) {
    let text;
    try {
      text = "" + formatted(values);
    } catch {
      text = joined(values, 0);
    }
    note("workflow-log", '"message":' + quote(clip(text, MAX_CONSOLE_CHARS)));
  }

  const counts = { __proto__: null };
  const console = {
    assert(holds, ...values) {
      if (!holds) print(values.length > 0 ? "Assertion failed: " + joined(values, 0) : "Assertion failed");
    },
    count(label = "default") {
      const name = shown(label);
      print(name + ": " + (counts[name] = (counts[name] ?? 0) + 1));
    },
    countReset: (label = "default") => void delete counts[shown(label)],
  };
  for (const name of [
    "log",
    "info",
    "warn",
    "error",
    "debug",
    "trace",
    "dir",
    "table",
    "group",
    "groupCollapsed",
  ]) {
    console[name] = print;
  }
  // A script has no clock and its log no indentation, so these have nothing to do.
  for (const name of ["time", "timeLog", "timeEnd", "groupEnd", "clear"]) console[name] = () => {};

  return { console, log };
});
