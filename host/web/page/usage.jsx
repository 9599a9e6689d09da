// A table of requests, tokens and cost.
import { Empty, Figure, Section, Table } from "./parts.jsx";
import { cost, number, tokens } from "./words.js";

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
