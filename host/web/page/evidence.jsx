// A check that the host ran, with all that it recorded.
import { Badge, Code, Figure, Table } from "./parts.jsx";
import { clock, commandOf, duration, number } from "./words.js";

const hash = (digest) => (digest ? digest.sha256.slice(0, 12) : "absent");

export function Evidence({ evidence, children }) {
  const { id, argv, status, exitCode, startedAt, endedAt, artifacts, confined, doubt } = evidence;
  return (
    <article class="card evidence" aria-label={`Evidence ${id}`}>
      <p>
        <Badge state={status !== "completed" ? status : doubt ? "unverified" : "passed"} />{" "}
        <code>{commandOf(argv)}</code>
      </p>
      <p class="dim">
        {id} · exit code {exitCode ?? "unknown"} · {clock(startedAt)}, for {duration(endedAt - startedAt)} ·{" "}
        {confined ? "confined" : "not confined"}
      </p>
      {doubt && <p class="why">It passed, but proves nothing. {doubt}</p>}
      {children}
      {["stdout", "stderr"].map(
        (stream) =>
          evidence[stream].size > 0 && (
            <details open={status !== "completed"}>
              <summary>
                {stream}{" "}
                <span class="dim">
                  {number(evidence[stream].size)} bytes
                  {evidence[stream].size > new Blob([evidence[stream].tail]).size &&
                    ", of which only the end was kept"}
                </span>
              </summary>
              <Code>{evidence[stream].tail}</Code>
            </details>
          ),
      )}
      {artifacts.length > 0 && (
        <Table heads={["File", "Hash before", "Hash after", "Bytes#"]} wide>
          {artifacts.map(({ path, before, after }) => (
            <tr>
              <td class="mono">{path}</td>
              <td class="mono">{hash(before)}</td>
              <td class="mono">{hash(after)}</td>
              <Figure>{after ? number(after.size) : "absent"}</Figure>
            </tr>
          ))}
        </Table>
      )}
    </article>
  );
}
