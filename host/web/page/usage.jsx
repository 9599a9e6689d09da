// A table of requests, tokens and cost.
import { Empty, Figure, Section, Table } from "./parts.jsx";
import { cost, count, number, runCost, tokens } from "./words.js";

/** A run's cost and tokens as facts: for a linked run, the total with earlier runs and then its own share. */
export function spendFacts(run, own) {
  if (run.rehearsal) return { "Estimated cost": runCost(run) };
  const { withEarlierRuns: total, unreported: { requests, assumed = {} } = {} } = run.cost;
  const counted = [assumed.tokens && count(assumed.tokens, "token"), assumed.cost?.toFixed(4)].filter(
    Boolean,
  );
  const share = (all, part) => `${all} with earlier runs; ${own.requests ? part : "none"} in this one`;
  return {
    "Estimated cost": total ? share(cost(total), runCost(run)) : runCost(run),
    Tokens: total ? share(tokens(total), tokens(own)) : tokens(own),
    "Cut off": requests && `up to ${count(requests, "request")}, perhaps paid for`,
    "Also counted against limits": counted.join(", cost ") || null,
  };
}

export const Usage = ({ head, rows }) =>
  rows.length ? (
    <Section title={`By ${head.toLowerCase()}`}>
      <Table heads={[head, "Requests#", "Tokens#", "Estimated cost#"]}>
        {rows.map((row) => (
          <tr key={row.name}>
            <td>{row.name}</td>
            <Figure>{number(row.requests)}</Figure>
            <Figure>{tokens(row)}</Figure>
            <Figure>{cost(row)}</Figure>
          </tr>
        ))}
      </Table>
    </Section>
  ) : (
    <Empty>No model request is recorded. Functions and ACP agents report no usage.</Empty>
  );
