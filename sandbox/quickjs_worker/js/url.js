// `URL`, after the WHATWG standard.
//
// A parsed URL is `{scheme, username, password, host, port, path, query, fragment}`. Its path is a list of
// segments, or a string if it is opaque, as in `mailto:`. An absent host, query or fragment is null.
"use strict";

(function (parts) {
  const { URLSearchParams, asText, encodeFragment, encodeOpaque, encodePath, encodeQuery } = parts;
  const { encodeSpecialQuery, encodeUserinfo, linkParams, parseHost } = parts;
  const DEFAULT_PORTS = {
    __proto__: null,
    ftp: "21",
    file: "",
    http: "80",
    https: "443",
    ws: "80",
    wss: "443",
  };
  const DRIVE = /^[a-z][:|]$/i;
  const STARTS_WITH_DRIVE = /^[a-z][:|](\/|$)/i;

  const isSpecial = (url) => url.scheme in DEFAULT_PORTS;
  const isOpaque = (url) => typeof url.path === "string";
  const takesCredentials = (url) => Boolean(url.host) && url.scheme !== "file";
  const oneLine = (value) => asText(value).replace(/[\t\n\r]/g, "");
  const queryOf = (url, text) => (isSpecial(url) ? encodeSpecialQuery : encodeQuery)(text);
  const withSlashes = (url, text) => (isSpecial(url) ? text.replaceAll("\\", "/") : text);

  /** The text before and after the first `mark`; after is null if there is none. */
  function cut(text, mark) {
    const at = text.indexOf(mark);
    return at < 0 ? [text, null] : [text.slice(0, at), text.slice(at + 1)];
  }

  function shorten(url) {
    if (!(url.scheme === "file" && url.path.length === 1 && DRIVE.test(url.path[0]))) url.path.pop();
  }

  function appendPath(url, text) {
    text.split("/").forEach((segment, index, all) => {
      const dots = segment.replace(/%2e/gi, ".");
      if (dots === "..") shorten(url);
      if (dots === "." || dots === "..") {
        if (index === all.length - 1) url.path.push("");
      } else if (url.scheme === "file" && url.path.length === 0 && DRIVE.test(segment)) {
        url.path.push(segment[0] + ":");
      } else {
        url.path.push(encodePath(segment));
      }
    });
  }

  function setPath(url, text) {
    url.path = [];
    if (text !== "" || isSpecial(url)) appendPath(url, text.replace(/^\//, ""));
  }

  function setPort(url, digits) {
    if (!/^\d*$/.test(digits) || Number(digits) > 65535) return false;
    const port = digits === "" ? "" : String(Number(digits));
    url.port = port === DEFAULT_PORTS[url.scheme] ? "" : port;
    return true;
  }

  function setHostname(url, text) {
    const host = text === "" && url.scheme === "file" ? "" : parseHost(text, isSpecial(url));
    if (host === null) return false;
    url.host = url.scheme === "file" && host === "localhost" ? "" : host;
    return true;
  }

  const splitPort = (text) => /^((?:\[[^\]]*\]?|[^:])*)(?::(.*))?$/s.exec(text).slice(1);

  /** Parse `user:password@host:port/path`. */
  function parseAuthority(url, text) {
    const [, authority, path] = /^([^/]*)(.*)$/s.exec(text);
    const at = authority.lastIndexOf("@");
    const [username, password] = cut(authority.slice(0, Math.max(at, 0)), ":");
    const [hostname, port] = splitPort(authority.slice(at + 1));
    if (hostname === "" && (at >= 0 || port !== undefined)) return false;
    url.username = encodeUserinfo(username);
    url.password = encodeUserinfo(password ?? "");
    setPath(url, path);
    return setHostname(url, hostname) && setPort(url, port ?? "");
  }

  function resolveAgainst(url, text, base) {
    const { username, password, host, port } = base;
    Object.assign(url, { username, password, host, port, path: [...base.path] });
    if (text === "") {
      url.query ??= base.query;
      return;
    }
    const rest = text.replace(/^\//, "");
    const file = url.scheme === "file";
    if (file && STARTS_WITH_DRIVE.test(rest)) url.path = [];
    else if (rest === text) shorten(url);
    else url.path = file && DRIVE.test(base.path[0] ?? "") ? [base.path[0]] : [];
    appendPath(url, rest);
  }

  function parseFile(url, text, base) {
    url.host = "";
    if (text.startsWith("//")) {
      const [, host, path] = /^\/\/([^/]*)(.*)$/s.exec(text);
      setPath(url, DRIVE.test(host) ? host + path : path);
      return DRIVE.test(host) || setHostname(url, host);
    }
    if (base?.scheme === "file") resolveAgainst(url, text, base);
    else setPath(url, text);
    return true;
  }

  /** Gives null for an invalid URL. */
  function parse(input, base) {
    const [located, fragment] = cut(oneLine(input).replace(/^[\0- ]+|[\0- ]+$/g, ""), "#");
    const [resource, query] = cut(located, "?");
    const [, scheme, rest] = /^(?:([a-z][a-z\d+.-]*):)?(.*)$/is.exec(resource);
    const url = {
      scheme: scheme?.toLowerCase() ?? base?.scheme,
      username: "",
      password: "",
      host: null,
      port: "",
    };
    if (url.scheme === undefined) return null;
    url.query = query === null ? null : queryOf(url, query);
    url.fragment = fragment === null ? null : encodeFragment(fragment);
    if (scheme === undefined && isOpaque(base)) {
      return located === "" && fragment !== null ? { ...base, fragment: url.fragment } : null;
    }

    const text = withSlashes(url, rest);
    const relative = scheme === undefined || (isSpecial(url) && url.scheme === base?.scheme);
    if (url.scheme === "file") return parseFile(url, text, base) ? url : null;
    if (relative && !text.startsWith("//")) resolveAgainst(url, text, base);
    else if (isSpecial(url)) return parseAuthority(url, text.replace(/^\/+/, "")) ? url : null;
    else if (text.startsWith("//")) return parseAuthority(url, text.slice(2)) ? url : null;
    else if (text.startsWith("/")) setPath(url, text);
    else url.path = encodeOpaque(text);
    return url;
  }

  function parseWithBase(input, base) {
    const against = base === undefined ? undefined : parse(base);
    return against === null ? null : parse(input, against);
  }

  class URL {
    #url;
    #params;

    constructor(input, base) {
      this.#replace(input, base);
    }

    static canParse(input, base) {
      return parseWithBase(input, base) !== null;
    }

    static parse(input, base) {
      return URL.canParse(input, base) ? new URL(input, base) : null;
    }

    #replace(input, base) {
      const url = parseWithBase(input, base);
      if (url === null) {
        throw Object.assign(new TypeError("Invalid URL"), { code: "ERR_INVALID_URL", input: asText(input) });
      }
      this.#url = url;
      this.#link();
    }

    #link() {
      if (this.#params === undefined) return;
      linkParams(this.#params, this.#url.query ?? "", (query) => (this.#url.query = query || null));
    }

    get href() {
      const { scheme, username, password, host, path, query, fragment } = this.#url;
      const credentials = username || password ? `${username}${password && `:${password}`}@` : "";
      // Without the dot, a path that starts with two slashes would read back as a host.
      const noHost = !isOpaque(this.#url) && path.length > 1 && path[0] === "" ? "/." : "";
      const authority = host === null ? noHost : `//${credentials}${this.host}`;
      const tail = (query === null ? "" : `?${query}`) + (fragment === null ? "" : `#${fragment}`);
      return `${scheme}:${authority}${this.pathname}${tail}`;
    }

    set href(value) {
      this.#replace(value);
    }

    get origin() {
      const { scheme } = this.#url;
      if (scheme === "blob" && /^https?:/i.test(this.pathname))
        return URL.parse(this.pathname)?.origin ?? "null";
      return DEFAULT_PORTS[scheme] ? `${scheme}://${this.host}` : "null";
    }

    get protocol() {
      return this.#url.scheme + ":";
    }

    set protocol(value) {
      const url = this.#url;
      const scheme = /^([a-z][a-z\d+.-]*)(:|$)/i.exec(oneLine(value))?.[1].toLowerCase();
      if (scheme === undefined || scheme in DEFAULT_PORTS !== isSpecial(url)) return;
      if (scheme === "file" ? url.username || url.password || url.port : url.scheme === "file" && !url.host)
        return;
      url.scheme = scheme;
      setPort(url, url.port);
    }

    get username() {
      return this.#url.username;
    }

    set username(value) {
      if (takesCredentials(this.#url)) this.#url.username = encodeUserinfo(asText(value));
    }

    get password() {
      return this.#url.password;
    }

    set password(value) {
      if (takesCredentials(this.#url)) this.#url.password = encodeUserinfo(asText(value));
    }

    get host() {
      return this.hostname + (this.port && `:${this.port}`);
    }

    set host(value) {
      this.#setHost(value, true);
    }

    get hostname() {
      return this.#url.host ?? "";
    }

    set hostname(value) {
      this.#setHost(value, false);
    }

    #setHost(value, takesPort) {
      const url = this.#url;
      const [hostname, port] = splitPort(withSlashes(url, oneLine(value)).split(/[/?#]/)[0]);
      if (isOpaque(url) || (port !== undefined && (!takesPort || url.scheme === "file"))) return;
      if (hostname === "" && (port !== undefined || url.username || url.password || url.port)) return;
      if (setHostname(url, hostname) && port) this.port = port;
    }

    get port() {
      return this.#url.port;
    }

    set port(value) {
      const digits = /^\d+|^$/.exec(oneLine(value));
      if (digits !== null && takesCredentials(this.#url)) setPort(this.#url, digits[0]);
    }

    get pathname() {
      const { path } = this.#url;
      return isOpaque(this.#url) ? path : path.map((segment) => "/" + segment).join("");
    }

    set pathname(value) {
      const url = this.#url;
      if (!isOpaque(url)) setPath(url, withSlashes(url, oneLine(value)) || (url.host === null ? "/" : ""));
    }

    get search() {
      return this.#url.query ? "?" + this.#url.query : "";
    }

    set search(value) {
      this.#url.query = asText(value) === "" ? null : queryOf(this.#url, oneLine(value).replace(/^\?/, ""));
      this.#link();
    }

    get searchParams() {
      if (this.#params === undefined) {
        this.#params = new URLSearchParams();
        this.#link();
      }
      return this.#params;
    }

    get hash() {
      return this.#url.fragment ? "#" + this.#url.fragment : "";
    }

    set hash(value) {
      this.#url.fragment = asText(value) === "" ? null : encodeFragment(oneLine(value).replace(/^#/, ""));
    }

    toString() {
      return this.href;
    }

    toJSON() {
      return this.href;
    }

    get [Symbol.toStringTag]() {
      return "URL";
    }
  }

  return { URL };
});
