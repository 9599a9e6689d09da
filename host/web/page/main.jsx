// The page's frame: its header, the signs about its connection, and its panes.
import { render } from "preact";
import { useEffect, useErrorBoundary, useState } from "preact/hooks";
import "./base.css";
import "./views.css";
import "./compare.css";
import { Compare } from "./compare.jsx";
import {
  addressOf,
  keepFocusInPanes,
  PaneContext,
  resized,
  routeOf,
  usePane,
  usePanes,
  willClose,
} from "./layout.js";
import { Member } from "./member.jsx";
import { AllRuns, Overview } from "./overview.jsx";
import { Link, Loaded, Problem, View } from "./parts.jsx";
import { Run } from "./run.jsx";
import { connect, useLink, useRead } from "./server.js";
import { NewRun, NewTeam } from "./starting.jsx";
import { Task } from "./task.jsx";
import { Team } from "./team.jsx";
import { clock, count, shortId } from "./words.js";
import { Work } from "./work.jsx";

const BEHIND_MS = 4000;
const THEMES = ["auto", "light", "dark"];

function Workbench() {
  const { panes, keys } = usePanes();
  const read = useRead("state");
  const asking = read.data?.openQuestions ?? 0;
  useEffect(() => void (document.title = asking ? `(${asking}) Callboard` : "Callboard"), [asking]);
  return (
    <>
      <PaneContext.Provider value={{ panes, index: 0 }}>
        <Header panes={panes} state={read.data} />
      </PaneContext.Provider>
      <Signs state={read.data} />
      <main class={`panes of-${panes.length}`}>
        {panes.map((route, index) => (
          <PaneContext.Provider key={keys[index]} value={{ panes, index }}>
            <section class="pane" aria-label={`Pane ${index + 1}`}>
              {panes.length > 1 && <PaneBar panes={panes} index={index} state={read.data} />}
              <Content
                key={route.slice(0, route[0] === "run" || route[0] === "team" ? 2 : 3).join("/")}
                route={route}
                read={read}
              />
            </section>
          </PaneContext.Provider>
        ))}
      </main>
    </>
  );
}

function Content({ route: [kind, id, ...rest], read }) {
  const [error] = useErrorBoundary();
  const lost = (message) => (
    <View>
      <div class="dead-end">
        <Problem error={{ message }} />
        <Link to={["overview"]}>Back to the overview</Link>
      </div>
    </View>
  );
  if (error) return lost(`This view could not be drawn: ${error.message}`);
  if (kind === "overview")
    return (
      <View>
        <Loaded read={read}>{(state) => <Overview state={state} />}</Loaded>
      </View>
    );
  if (kind === "runs") return <AllRuns now={read.data?.now ?? Date.now()} />;
  if (kind === "new") return id === "team" ? <NewTeam /> : <NewRun />;
  if (kind === "run" && id) return <Run id={id} tab={rest[0]} />;
  if (kind === "compare" && id) return <Compare b={id} a={rest[0]} />;
  if (kind === "team" && id) return <Team id={id} tab={rest[0]} />;
  if (kind === "task" && rest[0]) return <Task runId={id} id={rest[0]} tab={rest[1]} />;
  if (kind === "member" && rest[0]) return <Member team={id} name={rest[0]} />;
  if (kind === "work" && rest[0]) return <Work team={id} id={rest[0]} />;
  return lost("The address names no view.");
}

function Header({ panes, state }) {
  const { line } = useLink();
  const [theme, setTheme] = useState(() => localStorage.getItem("callboard-theme") ?? "auto");
  document.documentElement.dataset.theme = theme;
  function nextTheme() {
    const next = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    localStorage.setItem("callboard-theme", next);
    setTheme(next);
  }
  return (
    <header class="top">
      <h1>
        <Link to={["overview"]}>
          <img src="assets/icon.svg" alt="" width="22" height="22" /> Callboard
        </Link>
      </h1>
      <span class="where dim" title={state?.workspace}>
        {state?.workspace.split("/").at(-1)}
      </span>
      <span class={`line-state ${line}`}>
        {{ live: "Live", connecting: "Connecting" }[line] ?? "Offline"}
      </span>
      {state?.openQuestions > 0 && (
        <Link class="badge wary" to={["overview"]}>
          {count(state.openQuestions, "question")} for you
        </Link>
      )}
      <span class="gap" />
      <Link class="button" to={["new", "run"]}>
        New run
      </Link>
      <Link class="button" to={["new", "team"]}>
        New team
      </Link>
      <nav class="segments" aria-label="Layout">
        {[1, 2, 4].map((n) => (
          <a
            href={addressOf(resized(panes, n))}
            aria-label={count(n, "pane")}
            title={count(n, "pane")}
            aria-current={n === panes.length ? "true" : undefined}
          >
            <span class={`glyph of-${n}`}>
              {Array.from({ length: n }, () => (
                <i />
              ))}
            </span>
          </a>
        ))}
      </nav>
      <button class="theme" onClick={nextTheme}>
        Theme: {theme}
      </button>
    </header>
  );
}

function Signs({ state }) {
  const { line, since, revision, outdated } = useLink();
  const [behind, setBehind] = useState(false);
  const lags = line === "live" && state !== undefined && state.revision < revision;
  useEffect(() => {
    setBehind(false);
    if (!lags) return;
    const timer = setTimeout(() => setBehind(true), BEHIND_MS);
    return () => clearTimeout(timer);
  }, [lags, state?.revision]);
  return (
    <div class="signs" role="alert">
      {line === "lost" && (
        <p class="bad">Connection lost. This is how things stood at {clock(since)}. Trying again…</p>
      )}
      {line === "refused" && (
        <p class="bad">
          The server no longer takes this page's token.{" "}
          <button onClick={() => location.reload()}>Enter the token</button>
        </p>
      )}
      {outdated && (
        <p class="wary">
          The server has a newer version of this page.{" "}
          <button onClick={() => location.reload()}>Reload</button>
        </p>
      )}
      {behind && (
        <p class="wary">
          This page is behind: it shows revision {state.revision}, and the server is at {revision}.
        </p>
      )}
      {line === "live" && state?.capacity === null && (
        <p class="wary">No host holds the data root, so nothing runs.</p>
      )}
    </div>
  );
}

function PaneBar({ panes, index, state }) {
  const { go } = usePane();
  const [kind, id] = panes[index];
  const runs = state?.runs ?? [];
  const bound = ["overview", "runs", "new"].includes(kind) ? "" : id;
  function bind(runId) {
    const run = runs.find((each) => each.runId === runId);
    go(run ? routeOf(run) : ["overview"]);
  }
  return (
    <div class="pane-bar">
      <select aria-label="Shown in this pane" value={bound} onChange={(e) => bind(e.target.value)}>
        <option value="">Overview</option>
        {bound && !runs.some((run) => run.runId === bound) && <option value={bound}>{shortId(bound)}</option>}
        {runs.map((run) => (
          <option key={run.runId} value={run.runId}>
            {run.displayName} · {shortId(run.runId)}
          </option>
        ))}
      </select>
      <a
        class="close"
        href={addressOf(panes.filter((_, i) => i !== index))}
        onClick={() => willClose(index)}
        aria-label="Close this pane"
        title="Close this pane. Its work goes on."
      >
        ×
      </a>
    </div>
  );
}

// From here on a cookie holds the token, so an address can be shared without it.
history.replaceState(null, "", location.pathname + location.hash);
connect();
keepFocusInPanes();
render(<Workbench />, document.body);
