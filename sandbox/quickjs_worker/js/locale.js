// `localeCompare` and a number's `toLocaleString`, as en-US has them. QuickJS has no locale data.
"use strict";

(function () {
  // Both in the order of Unicode's root collation.
  const SIGNS = "\t\n\v\f\r _-–—,;:!¡?¿.·'\"«»()[]{}§¶@*/\\&#%•`´^°©®←→+±÷×<=>|~";
  const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304\u0335";
  const MONEY = "¢$£¥€";
  /** Characters that sort as others, though Unicode does not decompose them. */
  const SPELLED = {
    ...{ ß: "ss", æ: "a\u036fe", œ: "o\u036fe", ø: "o\u0338", đ: "d\u0335", ł: "l\u0335", ς: "σ" },
    ...{ "‘": "'\u036e", "’": "'\u036f", "“": '"\u036e', "”": '"\u036f' },
  };
  const IGNORED = /[\0-\x08\x0e-\x1f\x7f\p{Cf}\ufe00-\ufe0f]/gu;
  const LEVELS = { __proto__: null, base: [0], accent: [0, 1], case: [0, 3], variant: [0, 1, 2] };
  const CURRENCIES = { __proto__: null, USD: "$", EUR: "€", GBP: "£", JPY: "¥", INR: "₹" };
  const MAX_CACHED_CHARS = 200000;

  const unit = String.fromCharCode;
  const wide = (number) => unit(number >> 16, number & 0xffff);

  /** A class, then a rank within it: signs, other symbols, money, digits, letters. */
  function weightOf(char) {
    if (char >= "a" && char <= "z") return "5" + wide(char.charCodeAt(0));
    if (SIGNS.includes(char)) return "1" + unit(SIGNS.indexOf(char));
    if (MONEY.includes(char)) return "3" + unit(MONEY.indexOf(char));
    return (/[\p{L}\p{N}]/u.test(char) ? "5" : "2") + wide(char.codePointAt(0));
  }

  /** Strings that `<` orders rightly: of the base letters, the accents, case and form, and case alone. */
  function keyOf(text, numeric) {
    const key = ["", "", "", ""];
    const add = (piece, variant) => {
      if (piece >= "\u0300" && piece <= "\u036f") {
        key[1] += ACCENTS.includes(piece) ? unit(1 + ACCENTS.indexOf(piece)) : piece;
        return;
      }
      const digits = piece[0] >= "0" && piece[0] <= "9" && piece.replace(/^0+(?=.)/, "");
      key[0] += digits ? "4" + wide(digits.length) + digits : weightOf(piece);
      key[1] += "\0";
      key[2] += variant;
      key[3] += variant >> 1;
    };
    const visible = text.normalize("NFD").replace(IGNORED, "");
    for (const piece of numeric ? (visible.match(/\d+|[^]/gu) ?? []) : visible) {
      const lower = piece.toLowerCase();
      const spelled = lower < "\x80" ? lower : (SPELLED[lower] ?? lower.normalize("NFKD").toLowerCase());
      const variant = (lower === piece ? 0 : 2) + (spelled === lower || "øđł".includes(lower) ? 0 : 1);
      if (spelled === lower) add(lower, variant);
      else for (const part of spelled) add(part, variant);
      if (lower === "ß") key[1] += "\u036f";
    }
    return key;
  }

  // A sort asks for each key many times.
  const cache = new Map();
  let cachedChars = 0;

  function cachedKey(text, numeric) {
    const name = (numeric ? "1" : "0") + text;
    let key = cache.get(name);
    if (key !== undefined) return key;
    if ((cachedChars += name.length) > MAX_CACHED_CHARS) {
      cache.clear();
      cachedChars = name.length;
    }
    cache.set(name, (key = keyOf(text, numeric)));
    return key;
  }

  function compareText(self, other, options) {
    if (self === undefined || self === null) throw new TypeError("localeCompare called on null or undefined");
    const sensitivity = options?.sensitivity ?? "variant";
    const levels = LEVELS[sensitivity];
    if (levels === undefined) throw new RangeError(`Value ${sensitivity} out of range for sensitivity`);
    const a = cachedKey(`${self}`, options?.numeric);
    const b = cachedKey(`${other}`, options?.numeric);
    for (let i = 0; i < levels.length; i++) {
      const level = levels[i];
      if (a[level] !== b[level]) return a[level] < b[level] ? -1 : 1;
    }
    return 0;
  }

  function countIn(options, name, least, most) {
    if (options[name] === undefined) return undefined;
    const count = Number(options[name]);
    if (!(count >= least && count <= most)) throw new RangeError(`${name} value is out of range.`);
    return Math.floor(count);
  }

  /** Rounds the shortest decimal form, halves away from zero. `toFixed` would round 1.005 down. */
  function rounded(size, shift, places) {
    const [, whole, fraction = "", exponent = 0] = /^(\d+)(?:\.(\d+))?(?:e(.+))?$/.exec(`${size}`);
    const power = Number(exponent) - fraction.length + shift + places;
    const scale = 10n ** BigInt(Math.abs(power));
    const digits = BigInt(whole + fraction);
    const text = `${power >= 0 ? digits * scale : (digits + scale / 2n) / scale}`.padStart(places + 1, "0");
    return [text.slice(0, text.length - places), text.slice(text.length - places)];
  }

  function formatNumber(value, options = {}) {
    const percent = options.style === "percent";
    if (options.style === "currency" && options.currency === undefined)
      throw new TypeError("Currency code is required with currency style.");
    const currency = options.style === "currency" ? `${options.currency}`.toUpperCase() : "";
    const usual = currency && currency !== "JPY" ? 2 : 0;
    const given = countIn(options, "maximumFractionDigits", 0, 100);
    const least = countIn(options, "minimumFractionDigits", 0, given ?? 100) ?? Math.min(usual, given ?? 100);
    const most = given ?? Math.max(least, currency || percent ? usual : 3);
    const width = countIn(options, "minimumIntegerDigits", 1, 21) ?? 1;

    let text = value !== value ? "NaN" : "∞";
    if (typeof value === "bigint" || Number.isFinite(value)) {
      const [whole, fraction] = rounded(value < 0 ? -value : value, percent ? 2 : 0, most);
      text = whole.padStart(width, "0");
      if (options.useGrouping ?? true) text = text.replace(/\B(?=(\d{3})+$)/g, ",");
      const shown = fraction.replace(/0+$/, "").padEnd(least, "0");
      if (shown) text += "." + shown;
    }
    const sign = value < 0 || Object.is(value, -0) ? "-" : "";
    return sign + (currency && (CURRENCIES[currency] ?? currency + "\xa0")) + text + (percent ? "%" : "");
  }

  return { compareText, formatNumber };
});
