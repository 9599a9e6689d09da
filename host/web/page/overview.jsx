// The whole root at a glance: what needs a person, who holds each slot, what waits, and what it has cost.
import { routeOf, useKept } from "./layout.js";
import {
  Badge,
  Empty,
  Figure,
  Heading,
  Link,
  Notice,
  Paged,
  Progress,
  Section,
  Table,
  View,
} from "./parts.jsx";
import { Question } from "./question.jsx";
import { Label } from "./text.jsx";
import { RunCost } from "./usage.jsx";
import {
  cost,
  count,
  duration,
  elapsed,
  moment,
  number,
  shortId,
  statusOf,
  tokens,
  waitText,
} from "./words.js";

const HUES = 6;

export function Overview({ state }) {
  const { capacity, runs, runCounts, questions, usage } = state;
  const total = Object.values(runCounts).reduce((sum, each) => sum + each, 0);
  const held = state.toResume;
  return (
    <>
      <div class="tiles">
        <Tile
          name="Needs you"
          value={number(state.openQuestions + held)}
          alert={state.openQuestions + held > 0}
        >
          {count(state.openQuestions, "question")}, {number(held)} to resume
        </Tile>
        <Tile name="Slots in use" value={capacity ? `${capacity.used} / ${capacity.limit}` : "unknown"}>
          {count(runCounts.running ?? 0, "run")} going
        </Tile>
        <Tile name="Queued" value={number(capacity?.queued)}>
          {capacity?.queue.length
            ? `longest for ${duration(Math.max(...capacity.queue.map((lane) => lane.longestMs)))}`
            : "nothing waits for a slot"}
        </Tile>
        <Tile name="Estimated cost" value={cost(usage)}>
          {usage.requests
            ? `${tokens(usage)} tokens, in ${count(total, "run")}`
            : "no model request is recorded"}
        </Tile>
      </div>
      {questions.length > 0 && (
        <Section
          title="Questions and approvals"
          aside={
            state.openQuestions > questions.length &&
            `the oldest ${questions.length} of ${state.openQuestions}`
          }
        >
          {questions.map((each) => (
            <Question key={each.id} id={each.id} from={nameOf(runs, each.runId, each.workflow)} />
          ))}
        </Section>
      )}
      <div class="halves">
        {" "}
        <Section
          title="Runs and teams"
          aside={total > runs.length && <Link to={["runs"]}>All {number(total)}</Link>}
        >
          {runs.length ? (
            <Runs runs={runs} now={state.now} />
          ) : (
            <Empty>
              Nothing has run here yet. <Link to={["new", "run"]}>Start a workflow</Link> or{" "}
              <Link to={["new", "team"]}>a team</Link>: the model <code>rehearsal</code> needs no key and
              spends nothing.
            </Empty>
          )}
        </Section>
        <div class={capacity?.used ? "pool in-use" : "pool"}>
          {" "}
          {capacity?.cluster && <Nodes cluster={capacity.cluster} />}
          {capacity && <Slots state={state} />}
          {capacity && <Queue state={state} />}
        </div>
      </div>{" "}
    </>
  );
}

const Tile = ({ name, value, alert, children }) => (
  <div class={alert ? "tile alert" : "tile"}>
    <span class="dim">{name}</span>
    <strong class={value === "unknown" ? "dim" : ""}>{value}</strong>
    <span class="dim">{children}</span>
  </div>
);

/** A name that several runs share is followed by the run's id. */
function nameOf(runs, id, name = runs.find((run) => run.runId === id)?.displayName) {
  if (!name) return shortId(id);
  return runs.some((run) => run.displayName === name && run.runId !== id) ? `${name} ${shortId(id)}` : name;
}

function holderRoute({ runId, taskId, seat, member }) {
  if (seat === "task") return ["task", runId, taskId];
  return seat === "leaf"
    ? ["work", runId, taskId.replace(/^work:/, "")]
    : ["member", runId, member ?? "lead"];
}

function Slots({ state: { capacity, runs } }) {
  const holders = capacity.holders.filter((each) => each.seat !== "lead");
  const owners = [...new Set(holders.map((each) => each.runId))].sort();
  holders.sort((a, b) => a.runId.localeCompare(b.runId) || b.heldMs - a.heldMs);
  const hue = (runId) => `hue-${owners.indexOf(runId) % HUES}`;
  const free = Math.min(capacity.limit - holders.length, 200);
  return (
    <Section
      title="Slots"
      aside={`leads take turns apart: ${capacity.leads} of ${capacity.leadLimit} in use`}
    >
      <ul class="slots">
        {holders.map((each) => (
          <li key={each.runId + each.taskId} class={hue(each.runId)}>
            <Link
              to={holderRoute(each)}
              title={`${each.name ?? each.taskId}, of ${nameOf(runs, each.runId)}${
                capacity.cluster
                  ? `, on ${each.node ? nodeName(each.node, each.nodeAddress) : "the host"}`
                  : ""
              }`}
            >
              <Label text={each.name ?? each.taskId} />
              <small>
                {each.seat === "task" ? "" : `${each.seat} · `}
                {duration(each.heldMs)}
              </small>
            </Link>
          </li>
        ))}
        {Array.from({ length: free }, () => (
          <li class="free">free</li>
        ))}
      </ul>
      <ul class="legend">
        {owners.map((id) => (
          <li key={id}>
            <i class={hue(id)} /> {nameOf(runs, id)}: {holders.filter((each) => each.runId === id).length}
          </li>
        ))}
      </ul>
    </Section>
  );
}

const nodeName = (id, address) => address || id.slice(0, 8);

function Nodes({ cluster: { address, nodes, workersLost, gone } }) {
  return (
    <Section
      title="Nodes"
      aside={`Ray (${address})${workersLost ? `, ${count(workersLost, "worker")} lost` : ""}`}
    >
      {gone && <Notice tone="bad">The cluster is gone: {gone}</Notice>}
      {nodes.length > 0 && (
        <Table heads={["Node", "State", "Workers ready#", "Tasks#"]}>
          {nodes.map((node) => (
            <tr key={node.id}>
              <td>
                {nodeName(node.id, node.address)} <small class="dim">{node.id.slice(0, 8)}</small>
                {node.problem && <div class="why failures">{node.problem}</div>}
              </td>
              <td>
                <Badge state={node.state} />
              </td>
              <Figure>
                {node.readyWorkers} of {node.totalWorkers}
              </Figure>
              <Figure>{number(node.tasks)}</Figure>
            </tr>
          ))}
        </Table>
      )}
      {!nodes.length && !gone && <Empty>No node has a worker now.</Empty>}
    </Section>
  );
}

function Queue({ state: { capacity, runs, scopeHolders } }) {
  return (
    <Section title="Queue" aside={capacity.queue.length > 1 && "in the order of their turns"}>
      {capacity.queue.length ? (
        <Table heads={["Whose", "Why it waits", "Waiting#", "Longest#"]}>
          {capacity.queue.map((lane) => (
            <tr>
              <td>
                <Link to={lane.member ? ["member", lane.runId, lane.member] : ["run", lane.runId]}>
                  {nameOf(runs, lane.runId)}
                  {lane.member && ` › ${lane.member}`}
                </Link>
              </td>
              <td>{lane.reason}</td>
              <Figure>{number(lane.count)}</Figure>
              <Figure>{duration(lane.longestMs)}</Figure>
            </tr>
          ))}
        </Table>
      ) : (
        <Empty>Nothing waits for a slot.</Empty>
      )}
      {scopeHolders.length > 0 && (
        <details>
          <summary>Who holds write scopes</summary>
          <Table heads={["Holder", "Files"]}>
            {scopeHolders.map((each) => (
              <tr>
                <td>
                  {nameOf(runs, each.runId)} › {each.taskId}
                </td>
                <td class="mono">{each.paths.join(", ")}</td>
              </tr>
            ))}
          </Table>
        </details>
      )}
    </Section>
  );
}

const Runs = ({ runs, now }) => (
  <div class="runs">
    <Table heads={["Name", "Status", "Progress", "Cost#", "Time#"]}>
      {runs.map((run) => (
        <tr key={run.runId}>
          <td>
            <Link class="strong" to={routeOf(run)}>
              {run.displayName}
            </Link>
            <small class="dim">
              {shortId(run.runId)} · {moment(run.startedAt)}
              {run.teamId && [
                " · for ",
                <Link to={["work", run.teamId, run.workId]}>{run.workId}</Link>,
                ", and part of its team's cost",
              ]}
            </small>
            {run.waitReason && <div class="why">{waitText(run)}</div>}
            {run.error && <div class="why failures">{run.error}</div>}
          </td>
          <td>
            <Badge state={statusOf(run)} /> {run.rehearsal && <Badge state="rehearsal" />}
          </td>
          <td>
            <Progress counts={run.process.counts} />
          </td>
          <RunCost run={run} />
          <Figure>{elapsed(run, now)}</Figure>
        </tr>
      ))}
    </Table>
  </div>
);

export function AllRuns({ now }) {
  const [kind, setKind] = useKept("status", "");
  return (
    <View>
      <Heading title="All runs and teams">
        <select aria-label="Status" value={kind} onChange={(e) => setKind(e.target.value)}>
          <option value="">Any status</option>
          {["running", "paused", "interrupted", "completed", "failed", "stopped", "denied"].map((each) => (
            <option>{each}</option>
          ))}
        </select>
      </Heading>
      <Paged
        key={kind}
        parts={["state", "detail"]}
        parameters={{ section: "runs", kind, page_size: 50 }}
        empty="There is no such run."
      >
        {(runs) => <Runs runs={runs} now={now} />}
      </Paged>
    </View>
  );
}
