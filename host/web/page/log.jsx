// The log of a run or a team.
import { Evidence } from "./evidence.jsx";
import { Code, Paged } from "./parts.jsx";
import { asText, clock } from "./words.js";

export const Log = ({ id }) => (
  <Paged parts={["runs", id, "log"]} parameters={{ page_size: 50 }} empty="Nothing has been logged.">
    {(events) => (
      <ol class="log">
        {events.map((event) => (
          <Happening key={event.seq} event={event} />
        ))}
      </ol>
    )}
  </Paged>
);

export function Happening({ event: { time, type, data } }) {
  const text =
    data.message ??
    data.error ??
    data.reason ??
    data.waitReason ??
    data.text ??
    data.content ??
    data.reasons?.join(" ");
  const more = data.data ?? data.value;
  return (
    <li>
      <time class="dim">{clock(time)}</time>
      <span class="dim">{type.replace(/^workflow-/, "").replaceAll("-", " ")}</span>
      <div class="prose">
        {text}
        {type === "tool-refused" && `${data.tool} needs the permission ${data.needs}: ${data.detail}`}
        {more !== undefined && <Code>{asText(more)}</Code>}
        {data.evidence && <Evidence evidence={data.evidence} />}
      </div>
    </li>
  );
}
