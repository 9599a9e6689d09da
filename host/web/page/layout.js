// The panes, and what each shows. All of it is in the address: #run/ID/timeline|overview.
import { createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";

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
    return () => removeEventListener("hashchange", follow);
  }, []);
  return layout;
}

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
