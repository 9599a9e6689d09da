// The log of a run or a team.
import { useState } from "preact/hooks";
import { Evidence } from "./evidence.jsx";
import { Code, Link, LongText, Paged } from "./parts.jsx";
import { asText, clock, number } from "./words.js";

export const Log = ({ id }) => (
  <Paged parts={["runs", id, "log"]} parameters={{ page_size: 50 }} empty="Nothing has been logged.">
    {(events) => (
      <ol class="log">
        {events.map((event) => (
          <Happening key={event.seq} runId={id} event={event} />
        ))}
      </ol>
    )}
  </Paged>
);

/** `children` is the start of a text. If `size` is given, the rest was cut, and `parts` is where all of it is. */
export function Cut({ size, parts, children }) {
  const [whole, setWhole] = useState(false);
  if (whole) return <LongText parts={parts} />;
  return (
    <>
      {children}
      {size > 0 && (
        <button class="show-all" onClick={() => setWhole(true)}>
          Show all {number(size)} characters
        </button>
      )}
    </>
  );
}

const KINDS = {
  "agent-lost": "a task left its worker",
  "workflow-recovered": "taken up by a new host",
  "batch-unanswered": "no response in a batch",
  "provider-wait": "waits for its provider",
  "unhandled-rejection": "uncaught error",
  "gate-ran": "your checks",
  "work-judged": "verdict",
  "attempt-reserved": "attempt started",
};
const kindOf = (type) => KINDS[type] ?? type.replace(/^workflow-/, "").replaceAll("-", " ");

const TEXTS = ["message", "error", "reason", "waitReason", "text", "content", "reasons", "batchId"];

function refusalOf({ tool, needs, detail, rule }) {
  const what = tool === "team_exec_check" ? "A check" : tool;
  return `${what} ${rule ? "is denied by a rule of the project" : `needs the permission ${needs}`}: ${detail}`;
}

export function Happening({ runId, event: { seq, time, type, data } }) {
  const text = TEXTS.find((name) => data[name] != null);
  const more = ["data", "value"].find((name) => data[name] !== undefined);
  const field = (name, shown) => (
    <Cut size={data.cut?.[name]} parts={["runs", runId, "log", seq, name]}>
      {shown}
    </Cut>
  );
  return (
    <li>
      <time class="dim">{clock(time)}</time>
      <span class="dim">
        {data.workId ? <Link to={["work", runId, data.workId]}>{kindOf(type)}</Link> : kindOf(type)}
      </span>
      <div class="prose">
        {text && field(text, [data[text]].flat().join(" "))}
        {type === "tool-refused" && field("detail", refusalOf(data))}
        {type === "ability-missing" && `${data.detail}: ${data.cause} ${data.remedy}`}
        {more && field(more, <Code>{asText(data[more])}</Code>)}
        {data.evidence && <Evidence evidence={data.evidence} />}
      </div>
    </li>
  );
}
