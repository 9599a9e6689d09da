// One run: its phases and timeline, result, script, args, log and artifacts.
import { useState } from "preact/hooks";
import { Log } from "./log.jsx";
import { Empty, Link, Loaded, LongText, MessageBox, Tabs, View } from "./parts.jsx";
import { Results } from "./results.jsx";
import { at, useRead } from "./server.js";
import { Standing } from "./standing.jsx";
import { Team } from "./team.jsx";
import { Timeline } from "./timeline.jsx";
import { Usage } from "./usage.jsx";
import { isOver } from "./words.js";

export function Run({ id, tab }) {
  const read = useRead(at(["runs", id]));
  if (read.data?.run.goal !== undefined) return <Team id={id} tab={tab} />;
  tab ??= "timeline";
  const box = read.data && (
    <MessageBox
      to={Object.entries(read.data.active)}
      nobody="No task is running to take a message"
      post={(task, text) => [at(["runs", read.data.run.runId, "tasks", task, "send"]), { text }]}
    />
  );
  return (
    <View box={box}>
      <Loaded read={read}>
        {(detail) => (
          <>
            <Standing detail={detail} />
            <Tabs
              base={["run", id]}
              current={tab}
              tabs={[
                ["timeline", "Timeline"],
                ["results", "Task results"],
                ["result", "Result"],
                ["script", "Script"],
                ["args", "Args"],
                ["log", "Log", detail.logLines],
                ["artifacts", "Artifacts", detail.artifacts.length],
                ["cost", "Cost"],
              ]}
            />
            <Tab key={tab} tab={tab} id={detail.run.runId} detail={detail} />
          </>
        )}
      </Loaded>
    </View>
  );
}

function Tab({ tab, id, detail }) {
  switch (tab) {
    case "result":
      return (
        <LongText
          key={detail.run.status}
          parts={["runs", id, tab]}
          absent={isOver(detail.run) ? "It ended without a result." : "It has no result yet."}
        />
      );
    case "results":
      return <Results id={id} phases={detail.phases} />;
    case "script":
      return <LongText parts={["runs", id, tab]} numbered />;
    case "args":
      return <LongText parts={["runs", id, tab]} absent="It was started with no args." />;
    case "log":
      return <Log id={id} />;
    case "artifacts":
      return detail.artifacts.length ? (
        detail.artifacts.map((name) => <Artifact key={name} id={id} name={name} />)
      ) : (
        <Empty>The script has written no artifact.</Empty>
      );
    case "cost":
      return (
        <>
          {detail.run.resumedFromRunId && (
            <p class="dim">
              This lists only this run's requests. See also{" "}
              <Link to={["run", detail.run.resumedFromRunId, "cost"]}>the run that it resumes</Link>.
            </p>
          )}
          <Usage
            head="Model"
            rows={Object.entries(detail.run.cost.byModel ?? {}).map(([name, spend]) => ({ name, ...spend }))}
          />
        </>
      );
    default:
      return <Timeline id={id} phases={detail.phases} />;
  }
}

function Artifact({ id, name }) {
  const [open, setOpen] = useState(false);
  return (
    <details class="card" onToggle={(e) => setOpen(e.target.open)}>
      <summary>{name}</summary>
      {open && <LongText parts={["runs", id, "artifacts", name]} />}
    </details>
  );
}
