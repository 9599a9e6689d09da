// A table of requests, tokens and cost.
import { Empty, Figure, Section, Table } from "./parts.jsx";
import { cost, count, money, number, runCost, tokens } from "./words.js";

const linkedTotal = ({ cost: { withEarlierRuns: total } }) => (total?.requests ? total : null);

const readShare = ({ usage }) => {
  const input = usage ? usage.totalTokens - usage.outputTokens : 0;
  return input ? `${Math.round((100 * usage.cacheReadTokens) / input)}%` : "unknown";
};

/** What the prompt cache saved, in each currency. Writes that nobody read make it negative. */
const savings = ({ cacheSavings, usage }) =>
  Object.entries(cacheSavings ?? {})
    .map(([currency, amount]) => (amount < 0 ? "−" : "") + money(Math.abs(amount), currency))
    .join(" + ") || (usage && !usage.cacheReadTokens && !usage.cacheWriteTokens ? "none" : "unknown");

/** A run's cost in a list: for a linked run, the total with earlier runs above its own share. */
export function RunCost({ run }) {
  const total = linkedTotal(run);
  if (!total) return <Figure>{runCost(run)}</Figure>;
  return (
    <Figure>
      <div title="With the earlier runs that it resumes">{cost(total)} in all</div>
      <small class="dim">{runCost(run)} in this run</small>
    </Figure>
  );
}

/** A run's cost and tokens as facts: for a linked run, the total with earlier runs and then its own share. */
export function spendFacts(run, own, currency) {
  if (run.rehearsal) return { "Estimated cost": runCost(run) };
  const { nothingSpent, unreported: { requests, assumed = {} } = {} } = run.cost;
  const total = linkedTotal(run);
  const counted = [
    assumed.tokens && count(assumed.tokens, "token"),
    assumed.cost && money(assumed.cost, currency),
  ].filter(Boolean);
  const ownTokens = nothingSpent ? "none" : tokens(own);
  const share = (all, part) => `${all} with earlier runs; ${part} in this one`;
  return {
    "Estimated cost": total ? share(cost(total), runCost(run)) : runCost(run),
    Tokens: total ? share(tokens(total), ownTokens) : ownTokens,
    "Prompt cache": own.usage?.cacheReadTokens
      ? `${readShare(own)} of input read from it; saved: ${savings(own)}`
      : null,
    "Cut off": requests && `up to ${count(requests, "request")}, perhaps paid for`,
    "Also counted against limits": counted.join(", ") || null,
  };
}

export const Usage = ({ head, rows }) =>
  rows.length ? (
    <Section title={`By ${head.toLowerCase()}`}>
      <Table heads={[head, "Requests#", "Tokens#", "From cache#", "Saved#", "Estimated cost#"]}>
        {rows.map((row) => (
          <tr key={row.name}>
            <td>{row.name}</td>
            <Figure>{number(row.requests)}</Figure>
            <Figure>{tokens(row)}</Figure>
            <Figure>{readShare(row)}</Figure>
            <Figure>{savings(row)}</Figure>
            <Figure>{cost(row)}</Figure>
          </tr>
        ))}
      </Table>
    </Section>
  ) : (
    <Empty>No model request is recorded. Functions and ACP agents report no usage.</Empty>
  );
