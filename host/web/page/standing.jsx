// The top of a run's or a team's view: where it stands, why it waits, and its controls.
import { useRef, useState } from "preact/hooks";
import { routeOf, usePane } from "./layout.js";
import { Cut } from "./log.jsx";
import { Button, Facts, Heading, Link, List, Notice, Problem, Progress } from "./parts.jsx";
import { Question } from "./question.jsx";
import { at, useAct } from "./server.js";
import { spendFacts } from "./usage.jsx";
import {
  count,
  duration,
  elapsed,
  isOver,
  moment,
  money,
  number,
  shortId,
  statusOf,
  waitText,
} from "./words.js";

export function Standing({ detail }) {
  const { run, usage, successor } = detail;
  const missing = (run.missing ?? []).map((each) => each.message);
  const warnings = detail.warnings.filter((line) => !missing.includes(line));
  const { act, busy, error } = useAct();
  const { go } = usePane();
  const [kind] = routeOf(run);
  const steer = (action, body) => act(at(["runs", run.runId, action]), body);
  const asked = useRef();
  async function resume(body) {
    asked.current = body;
    const resumed = await steer("resume", body);
    if (resumed && resumed.runId !== run.runId) go([kind, resumed.runId]);
  }
  const step = successor ? undefined : run.nextStep;
  const resumable = run.status !== "running" && step !== undefined && step.action !== "merge";
  const advice = adviceOn(step, shortId(run.runId));
  const origin = run.resumedFromRunId ?? run.forkedFromRunId ?? run.sourceRunId;
  const other = (id) => id && <Link to={[kind, id]}>{shortId(id)}</Link>;
  return (
    <>
      <Heading title={run.displayName} state={statusOf(run)} rehearsal={run.rehearsal}>
        {kind === "run" && (
          <Link class="button" to={["compare", run.runId, ...(origin ? [origin] : [])]}>
            Compare
          </Link>
        )}
        {!run.teamId && (run.status === "running" || (resumable && step.action !== "raise-limit")) && (
          <button
            class={resumable ? "primary" : ""}
            aria-disabled={busy}
            title={
              resumable ? undefined : "Start no more tasks. Those that are running still finish and spend."
            }
            onClick={() => busy || (resumable ? resume({}) : steer("pause"))}
          >
            {resumable ? "Resume" : "Pause"}
          </button>
        )}
        {!isOver(run) && (
          <Button sure="Cancel its agents?" disabled={busy} onClick={() => steer("stop")}>
            Stop
          </Button>
        )}
      </Heading>
      <Problem
        error={
          error?.code === "SCRIPT_CHANGED" ? { message: "Its script has changed since it started." } : error
        }
      />
      {error?.code === "SCRIPT_CHANGED" && (
        <div class="controls">
          <button onClick={() => resume({ ...asked.current, script: "edited" })}>
            Resume with the edited script
          </button>
          <button onClick={() => resume({ ...asked.current, script: "stored" })}>
            Resume with the stored one
          </button>
        </div>
      )}
      {run.waitReason && (
        <Notice tone={run.status === "paused" || run.openQuestions ? "wary" : "calm"}>{waitText(run)}</Notice>
      )}
      {run.status === "paused" && !run.pausedFor && run.activeAgents > 0 && (
        <Notice>
          Nothing new starts, but running tasks still finish and spend: {number(run.activeAgents)} now. Stop
          cancels them.
        </Notice>
      )}
      {run.teamId && (
        <Notice tone="calm">
          It does the work <Link to={["work", run.teamId, run.workId]}>{run.workId}</Link> for the team{" "}
          <Link to={["team", run.teamId]}>{shortId(run.teamId)}</Link>. It spends from that team's budget, and
          pauses and resumes with it.
        </Notice>
      )}
      {run.status === "interrupted" && !successor && !run.teamId && (
        <Notice>Its host closed or died. Resuming it repeats no finished work.</Notice>
      )}
      {run.batches && !successor && <OpenBatches run={run} now={detail.now} />}
      {run.error && (
        <Notice tone={run.status === "failed" ? "bad" : "calm"}>
          <Cut
            size={detail.errorSize > [...run.error].length && detail.errorSize}
            parts={["runs", run.runId, "error"]}
          >
            {run.error}
          </Cut>
        </Notice>
      )}
      {step?.action === "raise-limit" && <HigherLimits run={run} resume={resume} busy={busy} />}
      {advice && <Notice>{advice}</Notice>}
      {missing.map((line) => (
        <Notice key={line}>{line}</Notice>
      ))}
      {detail.questions.map((id) => (
        <Question key={id} id={id} />
      ))}
      <Facts
        facts={{
          [kind === "team" ? "Accepted" : "Tasks"]: <Progress counts={run.process.counts} />,
          ...spendFacts(run, usage, detail.currency),
          "Cost limit": run.maxCost && money(run.maxCost, detail.currency),
          "Token limit": run.maxTokens && number(run.maxTokens),
          Time: elapsed(run, detail.now),
          Started: moment(run.startedAt),
          Model: run.model,
          Permissions: run.permissions,
          Id: <span title={run.runId}>{shortId(run.runId)}</span>,
          Resumes: other(run.resumedFromRunId),
          "Forked from": run.forkedFromRunId && (
            <>
              {other(run.forkedFromRunId)}
              {run.forkedBefore && `, before ${run.forkedBefore}`}
            </>
          ),
          "Goes on as": other(successor),
        }}
      />
      {warnings.length > 0 && (
        <details class="warnings">
          <summary>{count(warnings.length, "warning")}</summary>
          <List items={warnings} />
        </details>
      )}
    </>
  );
}

const LISTED_BATCHES = 10;

const OpenBatches = ({ run: { batches, status }, now }) => (
  <Notice tone={status === "running" ? "calm" : "wary"}>
    {batches.slice(0, LISTED_BATCHES).map(({ id, model, requests, since }) => (
      <div>
        {id ? `Batch ${id}` : "An unconfirmed batch"}: {count(requests, "request")} to {model}, since{" "}
        {moment(since)} ({duration(now - since)})
      </div>
    ))}
    {batches.length > LISTED_BATCHES && <div>and {number(batches.length - LISTED_BATCHES)} more</div>}
    {status !== "running" && (
      <div>Open batches go on at the provider. Resuming collects them without paying again.</div>
    )}
  </Notice>
);

/** The next step in words, where no control or question on the page already shows it. */
function adviceOn(step, id) {
  switch (step?.action) {
    case "await-provider":
      return "Resume it once its provider takes requests again.";
    case "instruct":
      return "Tell the team what to do in the message box, then resume it.";
    case "grant":
      return `Some tools were refused. To allow them: callboard resume ${id} --permissions ${step.permissions}`;
    case "merge":
      return `Its changes wait in worktrees: callboard diff ${id}, then callboard merge ${id}`;
  }
}

const LIMITS = { maxCost: "Cost limit", maxTokens: "Token limit", maxAgents: "Agent limit" };

/** The server refuses a limit that is not higher, since only it knows them all. */
function HigherLimits({ run, resume, busy }) {
  const [slip, setSlip] = useState();
  const reached = run.nextStep.limit;
  function submit(event) {
    event.preventDefault();
    const given = [...new FormData(event.target)].filter(([name, text]) => text || name === reached);
    const message = given.map(([name, text]) => faultOfLimit(name, text)).find(Boolean);
    setSlip(message && { message });
    if (!message && !busy) resume(Object.fromEntries(given.map(([name, text]) => [name, Number(text)])));
  }
  return (
    <>
      <form class="controls" noValidate onSubmit={submit}>
        {Object.entries(LIMITS).map(
          ([name, label]) =>
            (run[name] || name === reached) && (
              <label key={name}>
                {label}{" "}
                <input
                  name={name}
                  type="number"
                  min="0"
                  step={name === "maxCost" ? "any" : 1}
                  placeholder={run[name]}
                />
              </label>
            ),
        )}
        <button class="primary" aria-disabled={busy}>
          Resume
        </button>
      </form>
      <Problem error={slip} />
    </>
  );
}

function faultOfLimit(name, text) {
  const limit = LIMITS[name].toLowerCase();
  if (!(Number(text) > 0)) return `Enter a higher ${limit} to resume.`;
  if (name !== "maxCost" && !Number.isInteger(Number(text))) return `The ${limit} must be a whole number.`;
}
