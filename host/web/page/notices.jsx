// Notices that go away when they stop being true.
import { useRef } from "preact/hooks";
import { at, useRead } from "./server.js";

/** Shows its children while the run has this status. */
export function WhileStatus({ runId, status, children }) {
  const now = useRead(at(["runs", runId])).data?.run.status ?? status;
  const over = useRef(false);
  over.current ||= now !== status;
  return over.current ? null : children;
}
