// `URLSearchParams`.
"use strict";

(function ({ asText, encodeForm, percentDecode }) {
  const decode = (text) => percentDecode(text.replaceAll("+", " "));
  const encode = (text) => encodeForm(text).replaceAll("%20", "+");

  function parsePairs(query) {
    return query
      .split("&")
      .filter((part) => part !== "")
      .map((part) => {
        const at = part.indexOf("=");
        return at < 0 ? [decode(part), ""] : [decode(part.slice(0, at)), decode(part.slice(at + 1))];
      });
  }

  function pairOf(entry) {
    const pair = typeof entry === "object" && entry !== null ? Array.from(entry, asText) : [];
    if (pair.length !== 2) throw new TypeError("Each query pair must be a [name, value] pair");
    return pair;
  }

  const matcher = (name, value) => (pair) =>
    pair[0] === asText(name) && (value === undefined || pair[1] === asText(value));

  /** Make `params` show `query`, and tell `onChange` of each later change. */
  let linkParams;

  class URLSearchParams {
    #pairs;
    #onChange;

    static {
      linkParams = (params, query, onChange) => {
        params.#pairs = parsePairs(query);
        params.#onChange = onChange;
      };
    }

    constructor(init = "") {
      if (typeof init !== "object" || init === null)
        this.#pairs = parsePairs(asText(init ?? "").replace(/^\?/, ""));
      else this.#pairs = Array.from(Symbol.iterator in init ? init : Object.entries(init), pairOf);
    }

    #changed() {
      this.#onChange?.(this.toString());
    }

    get size() {
      return this.#pairs.length;
    }

    append(name, value) {
      this.#pairs.push([asText(name), asText(value)]);
      this.#changed();
    }

    delete(name, value) {
      const matches = matcher(name, value);
      this.#pairs = this.#pairs.filter((pair) => !matches(pair));
      this.#changed();
    }

    get(name) {
      return this.#pairs.find(matcher(name))?.[1] ?? null;
    }

    getAll(name) {
      return this.#pairs.filter(matcher(name)).map((pair) => pair[1]);
    }

    has(name, value) {
      return this.#pairs.some(matcher(name, value));
    }

    set(name, value) {
      const matches = matcher(name);
      const first = this.#pairs.find(matches);
      if (first === undefined) return this.append(name, value);
      first[1] = asText(value);
      this.#pairs = this.#pairs.filter((pair) => pair === first || !matches(pair));
      this.#changed();
    }

    sort() {
      this.#pairs.sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0));
      this.#changed();
    }

    forEach(callback, self) {
      for (const [name, value] of this) callback.call(self, value, name, this);
    }

    *entries() {
      for (let i = 0; i < this.#pairs.length; i++) yield [...this.#pairs[i]];
    }

    *keys() {
      for (const [name] of this) yield name;
    }

    *values() {
      for (const [, value] of this) yield value;
    }

    [Symbol.iterator]() {
      return this.entries();
    }

    toString() {
      return this.#pairs.map(([name, value]) => `${encode(name)}=${encode(value)}`).join("&");
    }

    get [Symbol.toStringTag]() {
      return "URLSearchParams";
    }
  }

  return { URLSearchParams, linkParams };
});
