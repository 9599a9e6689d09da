// A table of the tasks that have ended, to filter and download.
import { useKept } from "./layout.js";
import { Badge, Empty, Figure, Link, Loaded, Pager, SearchBox } from "./parts.jsx";
import { at, useRead } from "./server.js";
import { labelOf, money, number } from "./words.js";

const STATUSES = ["completed", "completed_unverified", "failed", "stopped"];
const FORMATS = { csv: "CSV", jsonl: "JSON Lines" };

export function Results({ id, phases = [] }) {
  const [{ page, ...filter }, setWanted] = useKept("results", { page: 1 });
  const read = useRead(at(["runs", id, "results"], { ...filter, page }));
  const narrow = (change) => setWanted({ ...filter, ...change, page: 1 });
  return (
    <>
      <div class="filters">
        <SearchBox label="Find a result" hint="Name, answer or error" text={filter.q} narrow={narrow} />
        {phases.length > 1 && (
          <select
            aria-label="Phase"
            value={filter.phase ?? ""}
            onChange={(e) => narrow({ phase: e.target.value })}
          >
            <option value="">All phases</option>
            {phases.map(({ name }) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
        )}
        <div class="segments" role="group" aria-label="Status">
          {[undefined, ...STATUSES].map((status) => (
            <button aria-pressed={filter.status === status} onClick={() => narrow({ status })}>
              {labelOf(status) ?? "all"}
            </button>
          ))}
        </div>
      </div>
      <Loaded read={read}>
        {(found) =>
          found.total ? (
            <>
              <div class="pager">
                <span class="dim">{found.total === 1 ? "1 row" : `${number(found.total)} rows`}</span>
                {Object.entries(FORMATS).map(([format, label]) => (
                  <a
                    class="button"
                    download
                    href={at(["runs", id, "results", "download"], { ...filter, format })}
                  >
                    Download {label}
                  </a>
                ))}
              </div>
              <Rows id={id} {...found} />
              <Pager page={found} go={(n) => setWanted({ ...filter, page: n })} />
            </>
          ) : (
            <Empty>{Object.values(filter).some(Boolean) ? "No result matches." : "No task has ended."}</Empty>
          )
        }
      </Loaded>
    </>
  );
}

const Answer = ({ text }) => (
  <div class="answer" title={text}>
    {text}
  </div>
);

function Rows({ id, items, columns }) {
  const noteOf = (row) => row.error ?? (row.structured ? "" : row.text);
  const [phased, noted] = [items.some((row) => row.phase), items.some(noteOf)];
  const heads = [
    "Task",
    ...(phased ? ["Phase"] : []),
    "Status",
    ...columns,
    ...(noted ? ["Text or error"] : []),
  ];
  return (
    <div class="table results" tabindex="0">
      <table>
        <thead>
          <tr>
            {heads.map((head) => (
              <th scope="col">{head}</th>
            ))}
            {["Tokens", "Estimated cost"].map((head) => (
              <th scope="col" class="figure">
                {head}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {items.map((row) => (
            <tr key={row.taskId}>
              <td>
                <Link to={["task", id, row.taskId]}>
                  <Answer text={row.name} />
                </Link>
              </td>
              {phased && <td>{row.phase}</td>}
              <td>
                <Badge state={row.status} /> {row.reused && <Badge state={row.kept ? "kept" : "replayed"} />}{" "}
                {row.repaired && <Badge state="repaired" />}
              </td>
              {columns.map((_, i) => (
                <td>
                  <Answer text={row.structured?.[i]} />
                </td>
              ))}
              {noted && (
                <td class={row.status === "failed" ? "failures" : undefined}>
                  <Answer text={noteOf(row)} />
                </td>
              )}
              <Figure>{number(row.usage?.totalTokens)}</Figure>
              <Figure>{row.cost === null ? "unknown" : money(row.cost, row.currency)}</Figure>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
