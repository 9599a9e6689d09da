// Two runs side by side: their totals, and the answers that differ.
import { routeOf, useKept, usePane } from "./layout.js";
import {
  Badge,
  Empty,
  Figure,
  Heading,
  Link,
  Loaded,
  Notice,
  Pager,
  SearchBox,
  Table,
  View,
} from "./parts.jsx";
import { at, useRead } from "./server.js";
import { cost, count, duration, moment, number, shortId, tokens } from "./words.js";

const KINDS = {
  changed: ["Changed", "No answer has changed."],
  fixed: ["Fixed", "No task failed only in A."],
  broken: ["Broken", "No task failed only in B."],
  onlyA: ["Only in A", "B has every task of A."],
  onlyB: ["Only in B", "A has every task of B."],
};

/** The address has B first, since that is the run from whose view one comes. */
export function Compare({ b, a }) {
  const runs = useRead(at(["state", "detail"], { section: "runs", page_size: 50 })).data?.items ?? [];
  const { go } = usePane();
  const chosen = runs.find((run) => run.runId === b);
  return (
    <View>
      <Heading
        trail={[[chosen ? routeOf(chosen) : ["run", b], chosen?.displayName ?? shortId(b)]]}
        title="Compare"
      >
        {a && (
          <Link class="button" to={["compare", a, b]}>
            Swap
          </Link>
        )}
      </Heading>
      <div class="sides">
        <RunChoice side="A" id={a} runs={runs} choose={(id) => go(["compare", b, id])} />
        <RunChoice side="B" id={b} runs={runs} choose={(id) => go(["compare", id, ...(a ? [a] : [])])} />
      </div>
      {a ? <Differences a={a} b={b} /> : <Empty>Choose the run to compare with.</Empty>}
    </View>
  );
}

function RunChoice({ side, id = "", runs, choose }) {
  return (
    <label class="run-choice">
      <b>{side}</b>
      <select aria-label={`Run ${side}`} value={id} onChange={(e) => choose(e.target.value)}>
        {!runs.some((run) => run.runId === id) && (
          <option value={id}>{id ? shortId(id) : "Choose a run"}</option>
        )}
        {runs.map((run) => (
          <option key={run.runId} value={run.runId}>
            {shortId(run.runId)} · {run.displayName} · {moment(run.startedAt)}
          </option>
        ))}
      </select>
    </label>
  );
}

function Differences({ a, b }) {
  const [wanted, setWanted] = useKept("differences", { kind: "changed", page: 1 });
  const narrow = (change) => setWanted({ ...wanted, ...change, page: 1 });
  return (
    <Loaded read={useRead(at(["runs", a, "compare", b], wanted))}>
      {(page) => (
        <>
          <Totals {...page.summary} />
          {page.summary.warnings.map((line) => (
            <Notice key={line}>{line}</Notice>
          ))}
          <div class="filters">
            <SearchBox label="Find a task" hint="Task name" text={wanted.q} narrow={narrow} />
            <div class="segments" role="group" aria-label="Differences">
              {Object.entries(KINDS).map(([kind, [label]]) => (
                <button aria-pressed={wanted.kind === kind} onClick={() => narrow({ kind })}>
                  {label}
                  <span class="count">{number(page.counts[kind])}</span>
                </button>
              ))}
            </div>
          </div>
          <p class="dim">The same in both: {count(page.summary.same, "task")}.</p>
          {page.items.length ? (
            <div class="pairs">
              {page.items.map((pair) => (
                <Pair key={`${pair.a?.taskId} ${pair.b?.taskId}`} pair={pair} runs={page.summary} />
              ))}
            </div>
          ) : (
            <Empty>{wanted.q ? "No such task has that name." : KINDS[wanted.kind][1]}</Empty>
          )}
          <Pager page={page} go={(to) => setWanted({ ...wanted, page: to })} />
        </>
      )}
    </Loaded>
  );
}

const TOTALS = {
  Run: (run) => <Link to={["run", run.runId]}>{shortId(run.runId)}</Link>,
  Status: (run) => <Badge state={run.status} />,
  Model: (run) => run.model,
  Tasks: (run) => number(run.tasks),
  Failed: (run) => <span class={run.failed ? "failures" : ""}>{number(run.failed)}</span>,
  Tokens: (run) => (run.spend ? tokens(run.spend) : "none"),
  "Estimated cost": (run) => (run.spend ? cost(run.spend) : "none"),
  Time: (run) => duration(run.durationMs),
  "Reused tasks": (run) => run.reused > 0 && number(run.reused),
  "Their tokens": (run) => run.reusedTokens > 0 && number(run.reusedTokens),
  "Their cost": (run) => Object.keys(run.reusedCost).length > 0 && cost({ cost: run.reusedCost }),
};

const Totals = ({ a, b }) => (
  <div class="totals">
    <Table heads={["Totals", "A#", "B#"]}>
      {Object.entries(TOTALS).map(
        ([name, of]) =>
          (of(a) || of(b)) && (
            <tr key={name}>
              <td>{name}</td>
              <Figure>{of(a)}</Figure>
              <Figure>{of(b)}</Figure>
            </tr>
          ),
      )}
    </Table>
  </div>
);

const Pair = ({ pair: { name, a, b, blocks, cut }, runs }) => (
  <article class="card pair">
    <h3>{name}</h3>
    <div class="sides">
      <TaskFacts side="A" task={a} runId={runs.a.runId} />
      <TaskFacts side="B" task={b} runId={runs.b.runId} />
    </div>
    <div class="code sides" tabindex="0">
      {blocks.map((block) =>
        block.skipped ? (
          <div class="skipped dim">{number(block.skipped)} lines are the same</div>
        ) : (
          <>
            <Lines pieces={block.a} tone={block.changed ? "removed" : "both"} Mark="del" />
            <Lines pieces={block.b} tone={block.changed ? "added" : "both again"} Mark="ins" />
          </>
        ),
      )}
    </div>
    {cut && <small class="dim">This is cut short. Each task's own view has its whole answer.</small>}
  </article>
);

const Lines = ({ pieces, tone, Mark }) => (
  <div class={pieces.length ? `patch ${tone}` : "absent"}>
    {pieces.map((piece, i) => (i % 2 ? <Mark>{piece}</Mark> : piece))}
  </div>
);

function TaskFacts({ side, task, runId }) {
  if (!task) return <small class="dim">{side} has no such task.</small>;
  const facts = [
    task.reused && "reused",
    task.tokens !== null && count(task.tokens, "token"),
    Object.keys(task.cost).length > 0 && cost(task),
    duration(task.durationMs),
  ];
  return (
    <small class="dim">
      <Link to={["task", runId, task.taskId]}>
        {side}: {task.taskId}
      </Link>{" "}
      <Badge state={task.status} /> {facts.filter(Boolean).join(" · ")}
    </small>
  );
}
