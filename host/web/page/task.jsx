// One child: its live conversation, evidence, diff and usage.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Evidence } from "./evidence.jsx";
import { ForkForm } from "./fork.jsx";
import { showStartOf } from "./layout.js";
import { Cut, Happening } from "./log.jsx";
import {
  Code,
  Empty,
  Facts,
  Figure,
  Heading,
  Link,
  List,
  Loaded,
  MessageBox,
  More,
  Notice,
  Section,
  Table,
  Tabs,
  View,
} from "./parts.jsx";
import { at, useRead } from "./server.js";
import { Download } from "./text.jsx";
import { timeAtWork } from "./timeline.jsx";
import { clock, cost, duration, number, shortId, tokens } from "./words.js";

const EARLIER = 60;
const FILES = 200;
const ROLES = {
  user: "Told",
  assistant: "Agent",
  thinking: "Thinking",
  "tool-call": "Calls",
  "tool-result": "Result of",
};
const DELIVERY = {
  pending: "Pending: not read yet",
  undelivered: "Undelivered: it ended without reading this",
  unconfirmed: "Put in its inbox",
};

export function Task({ runId, id, tab = "conversation" }) {
  const [start, setStart] = useState(null);
  const [forking, setForking] = useState(false);
  const parts = ["runs", runId, "tasks", id];
  const read = useRead(at(parts, { start }));
  return (
    <View box={read.data && <Box detail={read.data} />}>
      <Loaded read={read}>
        {(detail) => {
          const { task, member, workId, events } = detail;
          const trail = [
            [[member ? "team" : "run", runId], detail.workflow],
            member && [["member", runId, member], member],
            workId && [["work", runId, workId], workId],
          ];
          const checks = events.filter((event) => event.type === "evidence-recorded");
          return (
            <>
              <Heading
                trail={trail.filter(Boolean)}
                title={task.name}
                state={task.detail ?? task.status}
                rehearsal={detail.rehearsal}
              >
                {!member && (
                  <button aria-expanded={forking} onClick={() => setForking(!forking)}>
                    Fork from here
                  </button>
                )}
              </Heading>
              {forking && <ForkForm runId={detail.runId} task={task} close={() => setForking(false)} />}
              {task.note && (
                <Notice tone={task.status === "failed" ? "bad" : "calm"}>
                  <Cut
                    size={detail.errorSize > [...task.note].length && detail.errorSize}
                    parts={[...parts, "error"]}
                  >
                    {task.status === "waiting" ? `Waits for ${task.note}.` : task.note}
                  </Cut>
                </Notice>
              )}
              {detail.replayedFrom && (
                <Notice tone="reused">
                  This result was reused, at no cost, from{" "}
                  <Link to={["task", detail.replayedFrom, task.taskId]}>{shortId(detail.replayedFrom)}</Link>.
                  {task.kept && " It was kept by name, and answers an earlier prompt or model."}
                </Notice>
              )}
              {events
                .filter((event) => event.type === "agent-lost")
                .map(({ seq, time, data }) => (
                  <Notice key={seq}>
                    It had to leave a worker at {clock(time)}: {data.reason}
                  </Notice>
                ))}
              <Facts
                facts={{
                  Agent: detail.model ?? detail.provider,
                  [task.status === "running" ? "Runs on" : "Ran on"]: detail.runsOn,
                  Phase: task.phase,
                  "At work": duration(timeAtWork(task, detail.until)),
                  "Estimated cost": detail.replayedFrom ? "none" : cost(task.usage),
                  Tokens: detail.replayedFrom ? "none" : tokens(task.usage),
                  Id: task.taskId,
                }}
              />
              <Tabs
                base={["task", runId, id]}
                current={tab}
                tabs={[
                  ["conversation", "Conversation"],
                  ["evidence", "Evidence", checks.length],
                  ["diff", "Diff"],
                  ["usage", "Usage", task.usage.requests],
                ]}
              />
              {tab === "evidence" ? (
                <Proof detail={detail} checks={checks} />
              ) : tab === "diff" ? (
                detail.hasWorktree ? (
                  <Diff key={task.status} parts={parts} live={!task.endedAt} />
                ) : (
                  <Empty>It has no worktree of its own, so its changes are not kept apart.</Empty>
                )
              ) : tab === "usage" && detail.replayedFrom ? (
                <Empty>It made no request in this run.</Empty>
              ) : tab === "usage" ? (
                <Requests
                  events={events.filter((event) => event.type === "model-request")}
                  total={task.usage.requests}
                />
              ) : (
                <Conversation parts={parts} detail={detail} asked={start} ask={setStart} />
              )}
            </>
          );
        }}
      </Loaded>
    </View>
  );
}

function Box({ detail: { runId, task, member, workId, takesMessages } }) {
  const open = member ? !task.endedAt : takesMessages;
  function post(_, text) {
    if (workId) return [at(["teams", runId, "continue"]), { workId, text }];
    return member
      ? [at(["teams", runId, "instruct"]), { to: member, text }]
      : [at(["runs", runId, "tasks", task.taskId, "send"]), { text }];
  }
  return (
    <MessageBox
      to={open ? [[task.taskId, task.name]] : []}
      nobody="It is not running, so it takes no message"
      post={post}
    />
  );
}

/** The remarks to show. The server gives the latest, but those above a reader stay where they are. */
function keepingPlace(shown, { start, conversation }) {
  const offset = start - shown.start;
  if (offset > shown.conversation.length) return shown;
  const kept = shown.conversation.slice(0, Math.max(0, offset));
  return { start: shown.start, conversation: [...kept, ...conversation.slice(Math.max(0, -offset))] };
}

/** `asked` is the first remark of the page that the reader chose, or null for the latest. */
function Conversation({ parts, detail, asked, ask }) {
  const { total, structured, takesMessages } = detail;
  const [list, shown] = [useRef(), useRef(detail)];
  // A reader who is at the end stays there as the conversation grows.
  const view = list.current?.closest(".view");
  const live = asked === null && shown.current.start + shown.current.conversation.length >= detail.start;
  const follows = live && view && view.scrollHeight - view.scrollTop - view.clientHeight < 40;
  if (follows || detail.start === asked) shown.current = detail;
  else if (asked === null) shown.current = keepingPlace(shown.current, detail);
  const { start, conversation } = shown.current;
  useLayoutEffect(() => void (follows && view.scrollTo(0, view.scrollHeight)), [total, start]);
  const later = total - start - conversation.length;
  useEffect(() => void (asked === start && !later && ask(null)), [asked, start, later]);
  const turnTo = (first) => (showStartOf(list.current), ask(first));
  return (
    <>
      {start > 0 && (
        <button onClick={() => turnTo(Math.max(0, start - EARLIER))}>Show earlier ({number(start)})</button>
      )}
      <ol class="conversation" ref={list}>
        {conversation.map((said, i) => (
          <Remark key={start + i} said={said} parts={[...parts, "remarks", start + i]} />
        ))}
        {takesMessages && !later && <li class="dim working">At work…</li>}
      </ol>
      {later > 0 && <button onClick={() => turnTo(total - later)}>Show later ({number(later)})</button>}
      {structured && !later && (
        <Section title="Validated answer">
          <Cut size={structured.next && structured.size} parts={[...parts, "answer"]}>
            <Code>{structured.text}</Code>
          </Cut>
        </Section>
      )}
    </>
  );
}

function Remark({ said: { role, text, tool, repair, size, delivery }, parts }) {
  const spoken = role === "user" || role === "assistant";
  const body = (
    <Cut size={size > [...text].length && size} parts={parts}>
      {spoken ? <p class="prose">{text}</p> : <Code>{text}</Code>}
    </Cut>
  );
  const who = (
    <b>
      {DELIVERY[delivery] ?? ROLES[role]} {tool} {repair && "(format repair)"}
    </b>
  );
  return (
    <li class={role}>
      {spoken ? (
        [who, body]
      ) : (
        <details>
          <summary>
            {who} <span class="dim mono">{text.slice(0, 200)}</span>
          </summary>
          {body}
        </details>
      )}
    </li>
  );
}

function Proof({ detail: { verification, events, workId, runId, task, replayedFrom }, checks }) {
  const others = events.filter((event) =>
    ["verification-failed", "tool-refused", "ability-missing"].includes(event.type),
  );
  if (!verification && !checks.length && !others.length)
    return workId ? (
      <Empty>
        In a team, evidence belongs to the work: see <Link to={["work", runId, workId]}>{workId}</Link>.
      </Empty>
    ) : (
      <Empty>
        {replayedFrom
          ? "Nothing was checked in this run. Its evidence, if any, is with the run that it was reused from."
          : task.status === "completed"
            ? "Nothing was checked, so its answer is only its own word."
            : "Nothing has been checked."}
      </Empty>
    );
  return (
    <>
      {verification && (
        <Notice tone={verification.ok ? "good" : "bad"}>
          {verification.ok ? "It passed its verification." : "It did not pass its verification."}
          <List items={verification.reasons} />
          {verification.changedPaths.length > 0 && <div>Changed: {verification.changedPaths.join(", ")}</div>}
        </Notice>
      )}
      {checks.map((event) => (
        <Evidence key={event.seq} evidence={event.data.evidence} />
      ))}
      <ol class="log">
        {others.map((event) => (
          <Happening key={event.seq} runId={runId} event={event} />
        ))}
      </ol>
    </>
  );
}

const lineTone = (line) =>
  /^(diff |@@|\+\+\+|---|index )/.test(line) ? "place" : { "+": "added", "-": "removed" }[line[0]];

export function Diff({ parts, live }) {
  const [offset, setOffset] = useState(0);
  const [files, setFiles] = useState(FILES);
  return (
    <Loaded read={useRead(at([...parts, "diff"], { offset }), live)}>
      {({ worktree, patch }) =>
        worktree ? (
          <>
            <Table heads={["File", "Change", "Added#", "Removed#"]}>
              {worktree.files.slice(0, files).map((file) => (
                <tr>
                  <td class="mono">{file.oldPath ? `${file.oldPath} → ${file.path}` : file.path}</td>
                  <td>{file.status}</td>
                  <Figure>{file.added ?? "binary"}</Figure>
                  <Figure>{file.removed ?? "binary"}</Figure>
                </tr>
              ))}
            </Table>
            {worktree.files.length > files && (
              <button onClick={() => setFiles(Infinity)}>
                Show all {number(worktree.files.length)} files
              </button>
            )}
            <Code>
              {patch.text.split(/(?<=\n)/).map((line) => (
                <span class={`patch ${lineTone(line) ?? ""}`}>{line}</span>
              ))}
            </Code>
            <More part={patch} offset={offset} go={setOffset}>
              <Download parts={[...parts, "diff"]} extension="diff" pick={(answer) => answer.patch} />
            </More>
            <p class="dim">
              Take it with{" "}
              <code>
                callboard merge {shortId(parts[1])} {parts[3]}
              </code>
              .
            </p>
          </>
        ) : (
          <Empty>Its worktree has no unmerged change.</Empty>
        )
      }
    </Loaded>
  );
}

const Requests = ({ events, total }) =>
  events.length ? (
    <>
      {total > events.length && (
        <p class="dim">
          The latest {number(events.length)} of {number(total)} requests. The cost above counts them all.
        </p>
      )}
      <Table heads={["At", "Model", "Input#", "Cached#", "Output#", "Took#", "Cost#"]}>
        {events.map(({ seq, time, data: { model, usage, price, durationMs } }) => (
          <tr key={seq}>
            <td>{clock(time)}</td>
            <td>{model}</td>
            <Figure>{number(usage && usage.inputTokens + usage.cacheWriteTokens)}</Figure>
            <Figure>{number(usage?.cacheReadTokens)}</Figure>
            <Figure>{number(usage?.outputTokens)}</Figure>
            <Figure>{durationMs === undefined ? "unknown" : duration(durationMs)}</Figure>
            <Figure>{cost({ cost: price && { [price.currency]: price.amount } })}</Figure>
          </tr>
        ))}
      </Table>
    </>
  ) : (
    <Empty>No model request is recorded. Functions and ACP agents report no usage.</Empty>
  );
