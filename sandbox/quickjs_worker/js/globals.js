// Makes the global object deterministic, and adds the web's globals that scripts expect.
"use strict";

(function ({ console, define, evaluate, fatalError, global, lazySources, unbound }) {
  const { construct } = Reflect;
  const NativeDate = Date;

  function banned(what, remedy) {
    throw fatalError(
      "NOT_DETERMINISTIC",
      what + " is not available, since a script must replay exactly. " + remedy,
    );
  }

  const noClock = (what) => banned(what, "Pass the time in args, and use new Date(args.now).");

  const FixedDate = function Date(...parts) {
    if (new.target === undefined) noClock("Date()");
    if (parts.length === 0) noClock("new Date() with no argument");
    return construct(NativeDate, parts, new.target);
  };
  Object.defineProperty(FixedDate, "prototype", { value: NativeDate.prototype, writable: false });
  define(NativeDate.prototype, "constructor", FixedDate);
  define(FixedDate, "parse", NativeDate.parse);
  define(FixedDate, "UTC", NativeDate.UTC);
  define(FixedDate, "now", () => noClock("Date.now()"));
  define(global, "Date", FixedDate);
  define(Math, "random", () => banned("Math.random()", "Use an item's index, or pass a seed in args."));

  for (const name of [
    "performance",
    "WeakRef",
    "FinalizationRegistry",
    "Atomics",
    "SharedArrayBuffer",
    "queueMicrotask",
  ]) {
    delete global[name];
  }
  define(global, "console", console);

  /** Few scripts use these, so they are compiled at first use. They get nothing of the engine's. */
  function lazily(files) {
    let parts;
    return () => {
      if (parts === undefined) {
        let loaded = {};
        for (let i = 0; i < files.length; i++)
          loaded = { ...loaded, ...evaluate(lazySources[files[i]])(loaded) };
        parts = loaded;
      }
      return parts;
    };
  }

  function defineLazily(names, files) {
    const parts = lazily(files);
    for (const name of names) {
      Object.defineProperty(global, name, {
        configurable: true,
        get: () => parts()[name],
        set: (value) => void define(global, name, value),
      });
    }
  }

  defineLazily(["URL", "URLSearchParams"], ["url-encoding", "url-host", "url-params", "url"]);
  defineLazily(["structuredClone"], ["clone"]);

  const locale = lazily(["locale"]);
  define(String.prototype, "localeCompare", function localeCompare(other, _locales, options) {
    return locale().compareText(this, other, options);
  });
  for (const { prototype } of [Number, BigInt]) {
    const valueOf = unbound(prototype.valueOf);
    define(prototype, "toLocaleString", function toLocaleString(_locales, options) {
      return locale().formatNumber(valueOf(this), options);
    });
  }
  return {};
});
