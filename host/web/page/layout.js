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

export function usePanes() {
  const [panes, setPanes] = useState(panesNow);
  useEffect(() => {
    const follow = () => setPanes(panesNow());
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return panes;
}

export const PaneContext = createContext();

/** How to show another route in the pane that a component is in. */
export function usePane() {
  const { panes, index } = useContext(PaneContext);
  const href = (route, all = panes) => addressOf(all.map((each, i) => (i === index ? route : each)));
  return { href, go: (route) => (location.hash = href(route, panesNow())) };
}

export const routeOf = (run) => [run.goal === undefined ? "run" : "team", run.runId];
