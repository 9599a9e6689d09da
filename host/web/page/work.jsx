// One work: its plan, its attempts, what was claimed, and the evidence and verdicts on it.
import { Evidence } from "./evidence.jsx";
import {
  Badge,
  Button,
  Empty,
  Facts,
  Figure,
  Heading,
  Link,
  List,
  Loaded,
  MessageBox,
  Notice,
  Problem,
  Progress,
  Section,
  Table,
  View,
} from "./parts.jsx";
import { at, useAct, useRead } from "./server.js";
import { CheckChanges, Wait } from "./team.jsx";
import {
  asText,
  clock,
  commandOf,
  cost,
  duration,
  isOver,
  shortId,
  stateOf,
  statusOf,
  tokens,
  waitText,
} from "./words.js";

const AUTHORISED = { authorized: "yes", consumed: "yes", cancelled: "withdrawn" };

const stranded = ({ blocks }) => (blocks ? ` Without it, ${blocks.join(", ")} cannot start.` : "");

export function Work({ team, id }) {
  const read = useRead(at(["teams", team, "works", id]));
  const run = useRead(at(["runs", team])).data?.run;
  const { act, busy, error } = useAct();
  const interrupt = (scope) => act(at(["teams", team, "interrupt"]), { scope, workId: id });
  const work = read.data;
  const open = work && run && !isOver(run);
  const runId = work?.attempts.findLast((each) => each.runId)?.runId;
  const inWorkflow = work?.attempts.at(-1)?.runId && work.attempts.at(-1).endedAt === null;
  const hasLeaf =
    open &&
    !inWorkflow &&
    (work.attempts.at(-1)?.endedAt === null || (work.state === "rejected" && work.attempts.length > 0));
  const to = open ? [hasLeaf && ["leaf", "its leaf"], ["owner", work.owner]].filter(Boolean) : [];
  const post = (whom, text) =>
    whom === "leaf"
      ? [at(["teams", team, "continue"]), { workId: id, text }]
      : [at(["teams", team, "instruct"]), { to: work.owner, text: `About '${id}': ${text}` }];
  return (
    <View box={work && <MessageBox to={to} nobody="The team has ended" post={post} />}>
      <Loaded read={read}>
        {() => (
          <>
            <Heading
              trail={[
                [["team", team], run?.displayName ?? "Team"],
                [["member", team, work.owner], work.owner],
              ]}
              title={work.title}
              state={stateOf(work)}
              rehearsal={run?.rehearsal}
            >
              {work.canContinue && (
                <button
                  disabled={busy}
                  onClick={() => act(at(["teams", team, "continue"]), { workId: id, text: "Go on." })}
                >
                  Continue
                </button>
              )}
              {open && run.status !== "interrupted" && work.state === "executing" && !work.canContinue && (
                <button disabled={busy} onClick={() => interrupt("turn")}>
                  {inWorkflow ? "Hold workflow" : "Stop turn"}
                </button>
              )}
              {open && !["accepted", "unverified", "cancelled"].includes(stateOf(work)) && (
                <Button
                  sure={`Give it up for good?${stranded(work)}`}
                  disabled={busy}
                  onClick={() => interrupt("work")}
                >
                  Cancel work
                </Button>
              )}
            </Heading>
            <Problem error={error} />
            {work.stale.length > 0 && (
              <Notice>Its evidence is stale: {work.stale.join(", ")} changed after it was accepted.</Notice>
            )}
            <CheckChanges team={team} changes={work.checkChanges} />
            {work.wait && (
              <Notice tone="calm">
                <Wait team={team} wait={work.wait} />
              </Notice>
            )}
            <Facts
              facts={{
                Id: id,
                Mission: work.missionId,
                "Plan revision": work.planRevision,
                Authorised:
                  work.plan.execution === "self" ? null : (AUTHORISED[work.intent?.state] ?? "not yet"),
                "Estimated cost": work.attempts.length ? cost(work.spend) : "none",
                Tokens: work.attempts.length ? tokens(work.spend) : "none",
              }}
            />
            {runId && <WorkflowRun key={runId} id={runId} />}
            <Plan team={team} work={work} />
            <Section title="Receipt" aside="a claim, and no evidence">
              {work.receipt ? <Receipt receipt={work.receipt} /> : <Empty>Nothing has been reported.</Empty>}
            </Section>
            <Section title="Evidence" aside="checks that the host ran, the latest first">
              {run?.rehearsal ? (
                <Empty>In a rehearsal no check runs, and acceptance proves nothing.</Empty>
              ) : work.runs.length ? (
                work.runs.toReversed().map((each) => <Check key={each.evidence.id} run={each} work={work} />)
              ) : (
                <Empty>No check has been run.</Empty>
              )}
            </Section>
            <Section title="Verdicts">
              {work.verdicts.length ? (
                work.verdicts.toReversed().map((verdict) => (
                  <p class="prose">
                    <Badge state={verdict.outcome} /> by {verdict.by}
                    {verdict.runIds && !run?.rehearsal && `, on ${verdict.runIds.join(", ")}`}
                    {verdict.scope && !run?.rehearsal && ` (${verdict.scope} evidence)`}. {verdict.note}
                  </p>
                ))
              ) : (
                <Empty>It has not been judged.</Empty>
              )}
            </Section>
            <Attempts team={team} work={work} />
          </>
        )}
      </Loaded>
    </View>
  );
}

/** Only the run itself knows how far its tasks have come, and what they wait for. */
function WorkflowRun({ id }) {
  const run = useRead(at(["runs", id])).data?.run;
  return (
    run && (
      <article class="card">
        <p>
          <Link class="strong" to={["run", id]}>
            {run.displayName} {shortId(id)}
          </Link>{" "}
          <Badge state={statusOf(run)} /> <Progress counts={run.process.counts} />
        </p>
        {run.waitReason && <p class="why">{waitText(run)}</p>}
      </article>
    )
  );
}

const Plan = ({ team, work: { plan, needs, blocks } }) => (
  <article class="card">
    <p class="prose">{plan.deliverable}</p>
    {plan.workflow && (
      <div class="detail">
        <span class="dim">Workflow</span>
        <span class="mono">
          {plan.workflow} {plan.args !== undefined && asText(plan.args).slice(0, 1000)}
        </span>
      </div>
    )}
    <div class="detail">
      <span class="dim">Outputs</span>
      <span class="mono">{plan.outputs.join(", ")}</span>
    </div>
    <div class="detail">
      <span class="dim">Done when</span>
      <ol class="plain">
        {plan.acceptance.map((each) => (
          <li>{each}</li>
        ))}
      </ol>
    </div>
    {plan.checks && (
      <div class="detail">
        <span class="dim">Checks</span>
        <List
          items={plan.checks.map((each) => (
            <code>{commandOf([each.command, ...each.argv])}</code>
          ))}
        />
      </div>
    )}
    {needs && (
      <div class="detail">
        <span class="dim">Needs</span>
        <List
          items={needs.map((each) => [
            <Link to={["work", team, each.workId]}>{each.workId}</Link>,
            " ",
            <Badge state={each.status} />,
            each.met
              ? " met"
              : ` not met: it must be ${each.requires === "verified-result" ? "accepted" : "produced"}`,
            !each.met && each.version > 1 && `, at version ${each.version}`,
          ])}
        />
      </div>
    )}
    {blocks && (
      <div class="detail">
        <span class="dim">Blocks</span>
        <List
          items={blocks.map((each) => (
            <Link to={["work", team, each]}>{each}</Link>
          ))}
        />
      </div>
    )}
  </article>
);

const Receipt = ({ receipt }) => (
  <article class="card">
    <p class="prose">
      <Badge state={receipt.outcome} /> {receipt.summary}
    </p>
    {receipt.artifacts && (
      <p class="mono dim">{receipt.artifacts.map(({ path, version }) => `${path} v${version}`).join(", ")}</p>
    )}
    {receipt.unresolved && (
      <div class="detail">
        <span class="dim">Unresolved</span>
        <List items={receipt.unresolved} />
      </div>
    )}
  </article>
);

function Check({ run, work }) {
  const cited = work.state === "accepted" && work.verdicts.at(-1).runIds?.includes(run.evidence.id);
  const stale = run.planRevision !== work.planRevision || (cited && work.stale.length > 0);
  return (
    <Evidence evidence={run.evidence}>
      <p>
        Scope: <b>{run.scope}</b> · covers {run.acceptanceIndexes.length > 1 ? "criteria" : "criterion"}{" "}
        {run.acceptanceIndexes.map((index) => index + 1).join(", ")} · plan revision {run.planRevision}
        {cited && " · the acceptance rests on it"} {stale && <Badge state="stale" />}
      </p>
    </Evidence>
  );
}

const Attempts = ({ team, work }) => (
  <Section title="Attempts">
    {work.attempts.length ? (
      <Table heads={["Attempt", "State", "Detail", "Started#", "Took#"]}>
        {work.attempts.map((each, index) => (
          <tr key={each.attemptId}>
            <td>
              <Link to={each.runId ? ["run", each.runId] : ["task", team, each.taskId]}>
                Attempt {index + 1}
              </Link>
            </td>
            <td>
              <Badge state={each.endedAt ? each.state : work.status} />
            </td>
            <td>{each.detail}</td>
            <Figure>{clock(each.startedAt)}</Figure>
            <Figure>{each.endedAt && duration(each.endedAt - each.startedAt)}</Figure>
          </tr>
        ))}
      </Table>
    ) : (
      <Empty>
        {work.plan.execution === "self"
          ? "Its owner does it without a leaf."
          : `No ${work.plan.workflow ? "run" : "leaf"} has started on it.`}
      </Empty>
    )}
  </Section>
);
