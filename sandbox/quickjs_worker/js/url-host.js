// Parses a URL's host: a domain, an IPv4 or an IPv6 address. Each function gives null for a bad one.
"use strict";

(function ({ encodeOpaque, percentDecode }) {
  function ipv4Number(part) {
    if (/^0x[0-9a-f]*$/.test(part)) return parseInt(part.slice(2) || "0", 16);
    if (/^0[0-7]*$/.test(part)) return parseInt(part, 8);
    return /^[1-9]\d*$/.test(part) ? Number(part) : NaN;
  }

  function ipv4(parts) {
    const numbers = parts.map(ipv4Number);
    const last = numbers.pop();
    if (numbers.length > 3 || !numbers.every((n) => n < 256) || !(last < 256 ** (4 - numbers.length)))
      return null;
    const address = numbers.reduce((sum, n, i) => sum + n * 256 ** (3 - i), last);
    return [24, 16, 8, 0].map((shift) => (address >>> shift) & 255).join(".");
  }

  function ipv6(text) {
    const dotted = /^(.*:)((?:(?:0|[1-9]\d{0,2})\.){3}(?:0|[1-9]\d{0,2}))$/.exec(text);
    if (dotted) {
      const [a, b, c, d] = dotted[2].split(".").map(Number);
      if (Math.max(a, b, c, d) > 255) return null;
      text = `${dotted[1]}${(a * 256 + b).toString(16)}:${(c * 256 + d).toString(16)}`;
    }
    const halves = text.split("::").map((half) => (half === "" ? [] : half.split(":")));
    const missing = 8 - halves.flat().length;
    if (halves.length > 2 || (halves.length === 2 ? missing < 1 : missing !== 0)) return null;
    const pieces = [...halves[0], ...Array(missing).fill("0"), ...(halves[1] ?? [])];
    if (!pieces.every((piece) => /^[0-9a-f]{1,4}$/i.test(piece))) return null;
    const full = pieces.map((piece) => parseInt(piece, 16).toString(16)).join(":");
    let longest = null;
    for (const run of full.matchAll(/\b0(?::0)+\b/g))
      if (run[0].length > (longest?.[0].length ?? 0)) longest = run;
    if (longest === null) return `[${full}]`;
    const before = full.slice(0, Math.max(0, longest.index - 1));
    return `[${before}::${full.slice(longest.index + longest[0].length + 1)}]`;
  }

  /** RFC 3492. */
  function punycode(label) {
    const points = Array.from(label, (char) => char.codePointAt(0));
    const digit = (n) => String.fromCharCode(n < 26 ? 97 + n : 22 + n);
    const basic = label.replace(/[^\0-\x7f]/g, "");
    let output = basic === "" ? "" : basic + "-";
    let [least, delta, bias, done] = [128, 0, 72, basic.length];
    while (done < points.length) {
      const next = Math.min(...points.filter((point) => point >= least));
      delta += (next - least) * (done + 1);
      for (const point of points) {
        if (point < next) delta++;
        if (point !== next) continue;
        let rest = delta;
        for (let k = 36; ; k += 36) {
          const threshold = Math.min(26, Math.max(1, k - bias));
          if (rest < threshold) break;
          output += digit(threshold + ((rest - threshold) % (36 - threshold)));
          rest = Math.floor((rest - threshold) / (36 - threshold));
        }
        output += digit(rest);
        delta = Math.floor(delta / (done === basic.length ? 700 : 2));
        delta += Math.floor(delta / ++done);
        for (bias = 0; delta > 455; bias += 36) delta = Math.floor(delta / 35);
        bias += Math.floor((36 * delta) / (delta + 38));
        delta = 0;
      }
      delta++;
      least = next + 1;
    }
    return "xn--" + output;
  }

  function parseHost(text, special) {
    if (text.startsWith("[")) return text.endsWith("]") ? ipv6(text.slice(1, -1)) : null;
    if (!special) return /[\0\t\n\r #/:<>?@[\\\]^|]/.test(text) ? null : encodeOpaque(text);
    // NFKC and lower case stand in for IDNA's mapping table, which they match for all but rare characters.
    const domain = percentDecode(text)
      .normalize("NFKC")
      .toLowerCase()
      .replace(/[\u00ad\u200b\ufe00-\ufe0f]/g, "");
    if (domain === "" || /[\0- #%/:<>?@[\\\]^|\x7f-\x9f\ufffd]/.test(domain)) return null;
    const labels = domain
      .split(/[.\u3002]/)
      .map((label) => (/[^\0-\x7f]/.test(label) ? punycode(label) : label));
    const parts = labels.length > 1 && labels.at(-1) === "" ? labels.slice(0, -1) : labels;
    return /^(\d+|0x[0-9a-f]*)$/.test(parts.at(-1)) ? ipv4(parts) : labels.join(".");
  }

  return { parseHost };
});
