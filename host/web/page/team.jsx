// One team: its members and leaves, work by state, dependencies, missions, findings, errors and cost.
import { useKept } from "./layout.js";
import { Gate, GateNotice } from "./gate.jsx";
import { Graph } from "./graph.jsx";
import { Log } from "./log.jsx";
import {
  Badge,
  Empty,
  Figure,
  Link,
  List,
  Loaded,
  MessageBox,
  Notice,
  Paged,
  Pager,
  Table,
  Tabs,
  View,
} from "./parts.jsx";
import { Results } from "./results.jsx";
import { at, useRead } from "./server.js";
import { Standing } from "./standing.jsx";
import { Diff } from "./task.jsx";
import { Timeline } from "./timeline.jsx";
import { Usage } from "./usage.jsx";
import { clock, commandOf, cost, count, isOver, number, stateOf, statusOf } from "./words.js";

const COLUMNS = [
  ["To do", "planned, queued, blocked or held"],
  ["In progress", "somebody is at work on it", "in progress"],
  ["Produced", "claimed, and not yet proven", "produced", "unverified"],
  ["Accepted", "proven by recorded checks", "accepted"],
  ["Set back", "rejected, stale or cancelled", "rejected", "stale", "cancelled"],
];

/** What a member or a work waits for, with a link to the approval if it is one. */
export const Wait = ({ team, wait }) => (
  <>
    Waits for {wait.reason}.{" "}
    {wait.questionId && (
      <Link to={["team", team]} onClick={() => reveal(wait.questionId)}>
        See the request
      </Link>
    )}
  </>
);

const commands = (checks) =>
  checks.map((each) => commandOf([each.command, ...each.argv])).join(", ") || "no check";

export const CheckChanges = ({ team, changes }) =>
  changes?.length > 0 && (
    <Notice>
      Checks were changed after work had begun:
      <List
        items={changes.map(({ workId, by, changed, before, after, dropped }) => (
          <>
            <Link to={["work", team, workId]}>{workId}</Link>: {by} changed its {changed.join(" and ")}
            {commands(before) !== commands(after) && (
              <>
                , from <code>{commands(before)}</code> to <code>{commands(after)}</code>
              </>
            )}
            {dropped && `, dropping "${dropped.join('", "')}"`}
          </>
        ))}
      />
    </Notice>
  );

/** The team's page lists its open approvals, and may be showing already. */
const reveal = (id) =>
  document.querySelector(`.question[aria-label$=" ${CSS.escape(id)}"]`)?.scrollIntoView();

export function Team({ id, tab = "members" }) {
  const [page, setPage] = useKept("works", 1);
  const [ofRun, ofTeam] = [useRead(at(["runs", id])), useRead(at(["teams", id], { page }))];
  const open = ofRun.data && !isOver(ofRun.data.run);
  const box = ofRun.data && ofTeam.data && (
    <MessageBox
      to={open ? ofTeam.data.members.map(({ name }) => [name, name]) : []}
      nobody="The team has ended"
      post={(to, text) => [at(["teams", id, "instruct"]), { to, text }]}
    />
  );
  return (
    <View box={box}>
      <Loaded read={ofRun}>
        {(detail) => (
          <>
            <Standing detail={detail} />
            <Loaded read={ofTeam}>
              {(team) => (
                <>
                  <p class="prose goal" tabindex="0">
                    {team.goal}
                  </p>
                  {team.summary && (
                    <Notice tone={statusOf(detail.run) === "completed" ? "good" : "calm"}>
                      {team.summary}
                    </Notice>
                  )}
                  {team.gate && <GateNotice id={id} gate={team.gate} />}
                  <CheckChanges team={id} changes={team.checkChanges} />
                  <Tabs
                    base={["team", id]}
                    current={tab}
                    tabs={[
                      ["members", "Members", team.members.length],
                      ["work", "Work", team.works.total],
                      ...(team.gate ? [["checks", "Your checks"]] : []),
                      ...(team.worktree ? [["diff", "Diff"]] : []),
                      ["graph", "Dependencies"],
                      ["missions", "Missions", team.missions.length],
                      ["findings", "Findings"],
                      ["errors", "Errors", team.errors],
                      ["cost", "Cost"],
                      ["timeline", "Timeline"],
                      ["results", "Task results"],
                      ["log", "Log", detail.logLines],
                    ]}
                  />
                  <Tab
                    key={tab}
                    tab={tab}
                    id={detail.run.runId}
                    team={team}
                    rehearsal={detail.run.rehearsal}
                  />
                  {["members", "work", "graph"].includes(tab) && <Pager page={team.works} go={setPage} />}
                </>
              )}
            </Loaded>
          </>
        )}
      </Loaded>
    </View>
  );
}

function Tab({ tab, id, team, rehearsal }) {
  switch (tab) {
    case "work":
      return <Board id={id} team={team} rehearsal={rehearsal} />;
    case "checks":
      return team.gate ? <Gate gate={team.gate} /> : <Empty>You gave this team no checks.</Empty>;
    case "diff":
      return <Diff key={team.summary} parts={["runs", id, "tasks", "checkout"]} live={!team.summary} />;
    case "graph":
      return <Graph id={id} works={team.works.items} />;
    case "missions":
      return <Missions id={id} missions={team.missions} />;
    case "findings":
      return <Findings team={id} />;
    case "errors":
      return <Errors team={id} />;
    case "cost":
      return [
        ["owner", "Member"],
        ["work", "Work"],
        ["model", "Model"],
      ].map(([kind, head]) => (
        <Paged
          key={kind}
          parts={["state", "detail"]}
          parameters={{ section: "usage", team: id, kind }}
          empty={`Nothing is recorded by ${head.toLowerCase()}.`}
        >
          {(rows) => <Usage head={head} rows={rows} />}
        </Paged>
      ));
    case "timeline":
      return <Timeline id={id} />;
    case "results":
      return <Results id={id} />;
    case "log":
      return <Log id={id} />;
    default:
      return <Tree id={id} team={team} />;
  }
}

function Tree({
  id,
  team: {
    members: [lead, ...members],
    works,
  },
}) {
  const head = (member) => (
    <div class="node">
      <Link class="strong" to={["member", id, member.name]}>
        {member.name}
      </Link>
      <Badge state={member.status} />
      <span class="why">{member.wait ? <Wait team={id} wait={member.wait} /> : member.description}</span>
      <span class="figure dim">cost {cost(member.spend)}</span>
    </div>
  );
  return (
    <div class="tree">
      {head(lead)}
      {members.length ? (
        <ul>
          {members.map((member) => (
            <li key={member.name}>
              {head(member)}
              <Leaves id={id} works={works.items.filter((work) => work.owner === member.name)} />
            </li>
          ))}
        </ul>
      ) : (
        <Empty>The lead has taken on no member yet.</Empty>
      )}
    </div>
  );
}

export const Leaves = ({ id, works }) => (
  <ul>
    {works.map((work) => (
      <li key={work.workId}>
        <div class="node">
          <Link to={["work", id, work.workId]}>{work.workId}</Link>
          <Badge state={stateOf(work)} />
          <span class="why">{work.wait ? <Wait team={id} wait={work.wait} /> : work.title}</span>
          {work.workflowRunId && (
            <Link class="figure" to={["run", work.workflowRunId]} aria-label={`The run of ${work.workId}`}>
              run ›
            </Link>
          )}
          {work.taskId && (
            <Link class="figure" to={["task", id, work.taskId]} aria-label={`The leaf of ${work.workId}`}>
              leaf ›
            </Link>
          )}
        </div>
      </li>
    ))}
  </ul>
);

function Board({ id, team: { works }, rehearsal }) {
  if (!works.total) return <Empty>No member has planned any work yet.</Empty>;
  const columnOf = (work) =>
    Math.max(
      0,
      COLUMNS.findIndex((column) => column.includes(stateOf(work))),
    );
  return (
    <div class="board">
      {COLUMNS.map(([title, meaning], index) => {
        const here = works.items.filter((work) => columnOf(work) === index);
        return (
          <section key={title} aria-label={title} class={`column-${index}`}>
            <h3>
              {title} <span class="count">{here.length}</span>
            </h3>
            <small class="dim">
              {rehearsal && index === 3 ? "rehearsed, so nothing is proven" : meaning}
            </small>
            {here.map((work) => (
              <Link key={work.workId} class="card" to={["work", id, work.workId]}>
                <b>{work.title}</b>
                <small class="dim">
                  {work.workId} · {work.owner}
                  {work.scope && !rehearsal && ` · ${work.scope} evidence`}
                </small>
                {(index === 0 || index === 4 || stateOf(work) === "unverified") && (
                  <Badge state={stateOf(work)} />
                )}
                {work.wait && <span class="why">Waits for {work.wait.reason}</span>}
              </Link>
            ))}
          </section>
        );
      })}
    </div>
  );
}

export const Missions = ({ id, missions }) =>
  missions.length ? (
    missions.map((mission) => (
      <article class="card" key={mission.missionId}>
        <p>
          <b>{mission.title}</b> <Badge state={mission.status} />{" "}
          <span class="dim">
            {mission.missionId}, of <Link to={["member", id, mission.member]}>{mission.member}</Link> ·{" "}
            {count(mission.attempts, "attempt")}
          </span>
        </p>
        <p class="prose">{mission.goal}</p>
        {[
          ["Done when", mission.acceptance],
          ["Boundaries", mission.boundaries],
          ["Inputs", mission.inputs],
        ].map(
          ([name, items]) =>
            items.length > 0 && (
              <div class="detail">
                <span class="dim">{name}</span>
                <List items={items} />
              </div>
            ),
        )}
        {mission.plans.map((plan) => (
          <div class="detail">
            <span class="dim">
              Plan {plan.planRevision}, {clock(plan.submittedAt)}
            </span>
            <span class="links">
              {plan.workIds.map((work) => (
                <Link to={["work", id, work]}>{work}</Link>
              ))}
            </span>
          </div>
        ))}
      </article>
    ))
  ) : (
    <Empty>No mission has been assigned.</Empty>
  );

export const Findings = ({ team, owner }) => (
  <Paged
    parts={["state", "detail"]}
    parameters={{ section: "findings", team, owner }}
    empty="With no work, there is nothing to find."
  >
    {(findings) => (
      <Table heads={["Work", "Finding", "What is proven, or missing", "Evidence"]}>
        {findings.map((each) => (
          <tr key={each.workId}>
            <td>
              <Link to={["work", team, each.workId]}>{each.workId}</Link>
            </td>
            <td>
              <Badge state={each.rehearsed ? "rehearsed" : each.inDoubt ? "unverified" : each.kind} />
            </td>
            <td>{each.text}</td>
            <td class="dim">{each.runIds && !each.rehearsed ? each.runIds.join(", ") : "none"}</td>
          </tr>
        ))}
      </Table>
    )}
  </Paged>
);

export const Errors = ({ team, owner }) => (
  <Paged
    parts={["state", "detail"]}
    parameters={{ section: "errors", team, owner }}
    empty="No failure has been recorded."
  >
    {(errors) => (
      <Table heads={["Where", "Error", "Times#", "Last#"]}>
        {errors.map((each) => (
          <tr key={each.fingerprint}>
            <td>
              {each.workId ? (
                <Link to={["work", team, each.workId]}>{each.workId}</Link>
              ) : (
                <Link to={["member", team, each.owner]}>{each.owner}</Link>
              )}
            </td>
            <td>
              <b>{each.title}</b>
              <div class="prose">{each.detail}</div>
              <div class="why">{each.remedy}</div>
            </td>
            <Figure>{number(each.count)}</Figure>
            <Figure>{clock(each.lastAt)}</Figure>
          </tr>
        ))}
      </Table>
    )}
  </Paged>
);
