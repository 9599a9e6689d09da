// The panes, and what each shows. All of it is in the address: #run/ID/timeline|overview.
import { createContext } from "preact";
import { useContext, useEffect, useReducer, useState } from "preact/hooks";

const HOME = ["overview"];

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function panesNow() {
  const panes = location.hash.slice(1).split("|").slice(0, 4);
  return panes.map((pane) => (pane ? pane.split("/").map(decode) : HOME));
}

export const addressOf = (panes) =>
  "#" + panes.map((route) => route.map(encodeURIComponent).join("/")).join("|");

export const resized = (panes, count) => Array.from({ length: count }, (_, i) => panes[i] ?? HOME);

let closing = null;
let paneKeys = [];

/** The address alone cannot say which of two like panes was closed. */
export const willClose = (index) => void (closing = index);

/** A pane keeps its key, and so its drafts, when one before it is closed. */
export function usePanes() {
  const [layout, setLayout] = useState(() => ({ panes: panesNow(), keys: [0, 1, 2, 3] }));
  useEffect(() => {
    function follow() {
      const [panes, closed] = [panesNow(), closing];
      closing = null;
      setLayout(({ panes: before, keys }) => ({
        panes,
        keys:
          closed !== null && panes.length < before.length
            ? [...keys.filter((_, i) => i !== closed), keys[closed]]
            : keys,
      }));
    }
    follow();
    addEventListener("hashchange", follow);
    addEventListener("click", revealFirstPane);
    return () => (removeEventListener("hashchange", follow), removeEventListener("click", revealFirstPane));
  }, []);
  paneKeys = layout.keys;
  return layout;
}

/** The header's links act on the first pane, which may be out of view where panes are stacked. */
function revealFirstPane({ target }) {
  if (target.closest?.(".top a")) document.querySelector(".panes").scrollTo(0, 0);
}

const kept = new Map();

/** Like `useState`, but the value is still there when the pane comes back to this view. */
export function useKept(name, initial) {
  const { panes, index } = useContext(PaneContext);
  const [kind, ...rest] = panes[index];
  const view = rest.slice(0, kind === "run" || kind === "team" ? 1 : 2);
  const key = JSON.stringify([paneKeys[index], kind, view, name]);
  const [, redraw] = useReducer((n) => n + 1, 0);
  if (!kept.has(key)) kept.set(key, typeof initial === "function" ? initial() : initial);
  function set(value) {
    kept.set(key, typeof value === "function" ? value(kept.get(key)) : value);
    redraw();
  }
  return [kept.get(key), set];
}

/** Scrolls back to the start of a list or text whose page is being turned. */
export function showStartOf(element) {
  if (element && element.getBoundingClientRect().top < element.closest(".view").getBoundingClientRect().top)
    element.scrollIntoView({ block: "start" });
  element?.scrollTo(0, 0);
}

/** For a click on a button of a pager, which stands right after what it pages. */
export const toPageTop = ({ target }) => showStartOf(target.closest(".pager").previousElementSibling);

/** When what had the focus goes (a link, an answered question), the keyboard stays in its pane. */
export function keepFocusInPanes() {
  let focused, pane;
  addEventListener("focusin", ({ target }) => ([focused, pane] = [target, target.closest?.(".pane")]));
  new MutationObserver(() => {
    if (pane && !focused.isConnected && document.activeElement === document.body)
      (pane.isConnected ? pane : document).querySelector(".view")?.focus({ preventScroll: true });
  }).observe(document.body, { childList: true, subtree: true });
}

export const PaneContext = createContext();

/** How to show another route in the pane that a component is in. */
export function usePane() {
  const { panes, index } = useContext(PaneContext);
  const href = (route, all = panes) => addressOf(all.map((each, i) => (i === index ? route : each)));
  return { href, go: (route) => (location.hash = href(route, panesNow())) };
}

export const routeOf = (run) => [run.goal === undefined ? "run" : "team", run.runId];
