// The page's line to its server: it polls the store's revision, which says when to read again.
import { useEffect, useReducer, useState } from "preact/hooks";
import { parseExact } from "./exact.js";
import { ignoreDoubleClicks } from "./double_click.js";

const POLL_MS = 400;
const HIDDEN_POLL_MS = 5000;
const REFRESH_MS = 5000;
const READ_EVERY_MS = 1000;
const SILENCE_MS = 12000;

/** `line` is connecting, live, lost or refused. `revision` is the server's. */
export const link = { line: "connecting", since: Date.now(), revision: 0, outdated: false };
const watchers = new Set();
const readers = new Set();

function tell(change) {
  if (change.line && change.line !== link.line) link.since = Date.now();
  Object.assign(link, change);
  for (const watcher of watchers) watcher();
}

export function useLink() {
  const [, redraw] = useReducer((n) => n + 1, 0);
  useEffect(() => (watchers.add(redraw), redraw(), () => watchers.delete(redraw)), []);
  return link;
}

export function readAgain(atOnce = false) {
  for (const reader of readers) reader(atOnce);
}

/** A browser opens only six connections to a server, for all its tabs, so no tab may hold one with a stream. */
export function connect() {
  let seen, seenAt, timer, busy;
  async function poll() {
    if (busy) return;
    busy = true;
    clearTimeout(timer);
    const now = await call("events?once=true", undefined, AbortSignal.timeout(SILENCE_MS)).catch(() => null);
    const text = JSON.stringify(now);
    if (!now) {
      if (link.line !== "refused") tell({ line: "lost" });
    } else if (text !== seen || link.line !== "live" || Date.now() - seenAt >= REFRESH_MS) {
      const outdated = now.pageRevision !== document.documentElement.dataset.revision;
      tell({ line: "live", revision: now.revision, outdated });
      [seen, seenAt] = [text, Date.now()];
      readAgain();
    }
    busy = false;
    timer = setTimeout(poll, document.hidden ? HIDDEN_POLL_MS : now ? POLL_MS : READ_EVERY_MS);
  }
  document.addEventListener("visibilitychange", () => (poll(), readAgain()));
  poll();
}

export async function call(path, body, signal) {
  let response, answer;
  try {
    const post = {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify(body),
    };
    response = await fetch(path, body === undefined ? { signal } : post);
    answer = parseExact(await response.text());
  } catch {
    const message = response ? `The server answered ${response.status}.` : "The server cannot be reached.";
    throw { code: response ? "SERVER_ERROR" : "UNREACHABLE", message };
  }
  if (response.status === 401) tell({ line: "refused" });
  if (!response.ok) throw answer.error;
  if (body !== undefined) readAgain(true);
  return answer;
}

/** A relative address: its parts are escaped, and parameters that are not set are left out. */
export function at(parts, parameters = {}) {
  const query = new URLSearchParams(
    Object.entries(parameters).filter(([, value]) => value != null && value !== ""),
  );
  return parts.map(encodeURIComponent).join("/") + (query.size ? `?${query}` : "");
}

/** Reads `path` and, if `live`, again after each change. What was last read stays until the next answer. */
export function useRead(path, live = true) {
  const [read, setRead] = useState({});
  useEffect(() => {
    if (!path) return;
    let [over, busy, due, last, timer] = [false, false, false, 0, null];
    async function go() {
      [busy, due, last, timer] = [true, false, Date.now(), null];
      const outcome = await call(path).then(
        (data) => ({ data }),
        (error) => ({ error }),
      );
      if (over) return;
      setRead((before) => ({ data: before.data, ...outcome }));
      if (!live) readers[outcome.error ? "add" : "delete"](want);
      busy = false;
      if (due) want(due === "at once");
    }
    function want(atOnce) {
      if (busy) due = atOnce || due === "at once" ? "at once" : true;
      else if (!document.hidden && (atOnce || timer === null)) {
        clearTimeout(timer);
        timer = setTimeout(go, atOnce ? 0 : last + READ_EVERY_MS - Date.now());
      }
    }
    go();
    if (live) readers.add(want);
    return () => ((over = true), clearTimeout(timer), readers.delete(want));
  }, [path, live]);
  return read;
}

/** Posts with an idempotency key. Until a post to `path` succeeds, the same body has the same key. */
async function callOnce(path, body) {
  const [item, text] = [`callboard-unanswered ${path}`, JSON.stringify(body)];
  const keys = JSON.parse(sessionStorage.getItem(item) ?? "{}");
  keys[text] ??= `workbench-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  sessionStorage.setItem(item, JSON.stringify(keys));
  const answer = await call(path, { ...body, key: keys[text] });
  sessionStorage.removeItem(item);
  return answer;
}

ignoreDoubleClicks();

/** Gives a function that posts, whether one is under way, and the last refusal. With `once`, a retry is safe. */
export function useAct({ once = false } = {}) {
  const [state, setState] = useState({});
  async function act(path, body = {}) {
    setState({ busy: true });
    try {
      const answer = await (once ? callOnce : call)(path, body);
      setState({});
      return answer;
    } catch (error) {
      setState({ error });
    }
  }
  // The notice of an outage goes when the outage ends.
  useEffect(() => {
    const code = state.error?.code;
    const hostless = ["NO_HOST", "HOST_LOST", "HOST_RETIRED", "CLOSED"].includes(code);
    if (!hostless && !["UNREACHABLE", "SERVER_ERROR", "NO_TOKEN"].includes(code)) return;
    let down = link.line !== "live";
    const clear = () => setState((now) => (now === state ? {} : now));
    function watch() {
      if (link.line !== "live") down = true;
      else if (hostless) call("health").then(clear, () => {});
      else if (down) clear();
    }
    watchers.add(watch);
    return () => watchers.delete(watch);
  }, [state]);
  return { act, ...state };
}
