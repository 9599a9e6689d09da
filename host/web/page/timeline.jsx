// A bar for each task, which shows when it waited and when it ran.
import { useKept } from "./layout.js";
import { Badge, Empty, Link, Loaded, Pager, SearchBox } from "./parts.jsx";
import { at, useRead } from "./server.js";
import { Label } from "./text.jsx";
import { clock, duration, number, toneOf } from "./words.js";

const nameOf = (status) => (status === "clean" ? "completed" : status);
const STATUSES = ["running", "waiting", "clean", "unverified", "replayed", "failed", "stopped"];

export function Timeline({ id, phases = [] }) {
  const [wanted, setWanted] = useKept("tasks", { page: 1 });
  const read = useRead(at(["runs", id, "tasks"], wanted));
  const narrow = (change) => setWanted({ ...wanted, ...change, page: 1 });
  return (
    <>
      {phases.length > 0 && (
        <div class="phases" role="group" aria-label="Phases">
          {phases.map(({ name, status, detail, counts }) => (
            <button
              key={name}
              aria-pressed={wanted.phase === name}
              onClick={() => narrow({ phase: wanted.phase === name ? null : name })}
            >
              <span class="name">{name}</span>
              <Badge state={detail ?? status} />
              <small class="dim">
                {Object.entries(counts)
                  .map(([state, n]) => `${number(n)} ${state}`)
                  .join(", ") || (status === "completed" ? "no task" : "no task has started")}
              </small>
            </button>
          ))}
        </div>
      )}
      <div class="filters">
        <SearchBox label="Find a task" hint="Task name or id" text={wanted.q} narrow={narrow} />
        <div class="segments" role="group" aria-label="Status">
          {[undefined, ...STATUSES].map((status) => (
            <button aria-pressed={wanted.status === status} onClick={() => narrow({ status })}>
              {status && <i class={`key ${status === "waiting" ? "waiting" : toneOf(nameOf(status))}`} />}
              {nameOf(status) ?? "all"}
            </button>
          ))}
        </div>
      </div>
      <Loaded read={read}>
        {(page) => (
          <>
            {page.items.length ? (
              <Bars id={id} page={page} />
            ) : (
              <Empty>
                {wanted.status || wanted.phase || wanted.q
                  ? "No task matches."
                  : "No task has been asked for."}
              </Empty>
            )}
            <Pager page={page} go={(n) => setWanted({ ...wanted, page: n })} />
          </>
        )}
      </Loaded>
    </>
  );
}

export const timeAtWork = ({ spans }, until) =>
  spans.reduce((sum, span) => sum + (span.kind === "running" ? (span.end ?? until) - span.start : 0), 0);

function Bars({ id, page: { items, until } }) {
  const from = Math.min(...items.map((task) => task.spans[0]?.start ?? task.endedAt));
  const to = Math.max(from + 1, ...items.map((task) => task.endedAt ?? until));
  const share = (ms) => `${(100 * ms) / (to - from)}%`;
  return (
    <div class="timeline">
      <div class="axis dim" aria-hidden="true">
        <span>{clock(from)}</span>
        <span>+{duration((to - from) / 2)}</span>
        <span>+{duration(to - from)}</span>
      </div>
      <ol>
        {items.map((task) => (
          <li key={task.taskId} data-status={task.detail ?? task.status}>
            <span class="name">
              <Label text={task.name}>
                {task.started ? <Link to={["task", id, task.taskId]}>{task.name}</Link> : task.name}
              </Label>
            </span>
            <Badge state={task.detail ?? (task.kept && task.status === "replayed" ? "kept" : task.status)} />
            <span class="lane">
              {task.spans.map(({ kind, start, end }) => (
                <i
                  class={
                    kind === "running"
                      ? toneOf(task.status === "waiting" ? "running" : (task.detail ?? task.status))
                      : "waiting"
                  }
                  title={`${kind} for ${duration((end ?? until) - start)}`}
                  style={{ left: share(start - from), width: share((end ?? until) - start) }}
                />
              ))}
              {task.status === "replayed" && (
                <i
                  class="reused"
                  title="An earlier run's result"
                  style={{ left: share(task.endedAt - from) }}
                />
              )}
            </span>
            <span class="figure dim">
              {task.started && task.status !== "replayed" && duration(timeAtWork(task, until))}
            </span>
            {task.note && (
              <span class={task.status === "failed" ? "why failures" : "why"} title={task.note}>
                {task.status === "waiting" ? `Waits for ${task.note}` : task.note}
              </span>
            )}
          </li>
        ))}
      </ol>
    </div>
  );
}
