// The page's line to its server: one event stream says when to read again.
import { useEffect, useReducer, useState } from "preact/hooks";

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

export function connect() {
  const stream = new EventSource("events");
  let silence;
  function lost() {
    clearTimeout(silence);
    stream.close();
    if (link.line !== "refused") tell({ line: "lost" });
    // A stream does not say why it failed. A read does.
    readAgain();
    setTimeout(connect, 1000);
  }
  stream.onerror = lost;
  silence = setTimeout(lost, SILENCE_MS);
  stream.onmessage = (message) => {
    const { revision, pageRevision } = JSON.parse(message.data);
    clearTimeout(silence);
    silence = setTimeout(lost, SILENCE_MS);
    tell({ line: "live", revision, outdated: pageRevision !== document.documentElement.dataset.revision });
    readAgain();
  };
}
document.addEventListener("visibilitychange", () => readAgain());

export async function call(path, body) {
  let response, answer;
  try {
    const post = {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify(body),
    };
    response = await fetch(path, body === undefined ? {} : post);
    answer = await response.json();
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

/** Gives a function that posts, whether one is under way, and the last refusal. */
export function useAct() {
  const [state, setState] = useState({});
  async function act(path, body = {}) {
    setState({ busy: true });
    try {
      const answer = await call(path, body);
      setState({});
      return answer;
    } catch (error) {
      setState({ error });
    }
  }
  return { act, ...state };
}
