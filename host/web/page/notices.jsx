// Notices that go away when they stop being true.
import { useRef } from "preact/hooks";
import { at, useRead } from "./server.js";

/** Shows its children until the run, if one is given, leaves this status. */
export function WhileStatus({ runId, status, children }) {
  const now = useRead(runId && at(["runs", runId])).data?.run.status ?? status;
  const over = useRef(false);
  over.current ||= now !== status;
  return over.current ? null : children;
}
