// The user's checks of a team: their verdict, their evidence, and the tests that changed.
import { Evidence } from "./evidence.jsx";
import { Link, Notice, Section, Table } from "./parts.jsx";
import { commandOf, count } from "./words.js";

const VERDICTS = {
  pending: [
    "calm",
    "Your checks have yet to pass on a final result. They run when the lead tries to finish.",
  ],
  passed: ["good", "Your checks passed on the whole result."],
  "in-doubt": ["bad", "Your checks passed, but may not have tested the team's code."],
  failed: ["bad", "Your checks failed, so the team cannot finish yet."],
  rehearsed: ["calm", "Your checks are not run in a rehearsal."],
};

export function GateNotice({ id, gate: { status, changedTests } }) {
  const [tone, words] = VERDICTS[status];
  return (
    <Notice tone={tone}>
      {words} {changedTests.length > 0 && <b>{count(changedTests.length, "test file")} changed. </b>}
      <Link to={["team", id, "checks"]}>See the evidence</Link>
    </Notice>
  );
}

export const Gate = ({ gate }) => (
  <>
    <Section title="Your checks">
      {gate.checks.map((argv) => (
        <p>
          <code>{commandOf(argv)}</code>
        </p>
      ))}
      {gate.refusals > 0 && <p class="dim">They refused the lead {count(gate.refusals, "time")}.</p>}
    </Section>
    {gate.changedTests.length > 0 && (
      <Section title="Changes to tests, or to what configures your checks">
        <Table heads={["File", "Change"]}>
          {gate.changedTests.map(({ path, change }) => (
            <tr key={path}>
              <td class="mono">{path}</td>
              <td>{change}</td>
            </tr>
          ))}
        </Table>
      </Section>
    )}
    {[
      ["At the last try to finish", gate.atFinish],
      ["At the start", gate.atStart],
    ].map(
      ([title, runs]) =>
        runs.length > 0 &&
        gate.status !== "rehearsed" && (
          <Section key={title} title={title}>
            {runs.map((evidence) => (
              <Evidence key={evidence.id} evidence={evidence} />
            ))}
          </Section>
        ),
    )}
  </>
);
