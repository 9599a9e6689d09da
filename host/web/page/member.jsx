// One member, or the lead: its missions, works, inbox, findings, errors and cost.
import { useKept } from "./layout.js";
import {
  Button,
  Empty,
  Facts,
  Heading,
  Link,
  Loaded,
  MessageBox,
  Notice,
  Pager,
  Problem,
  Section,
  View,
} from "./parts.jsx";
import { at, useAct, useRead } from "./server.js";
import { Errors, Findings, Leaves, Missions, Wait } from "./team.jsx";
import { cost, isOver, number, tokens } from "./words.js";

const senderOf = ({ by = "runtime" }) =>
  by === "runtime" ? "Callboard" : by === "user" ? "a person" : by.replace(/^work:/, "the leaf of ");

export function Member({ team, name }) {
  const [page, setPage] = useKept("works", 1);
  const read = useRead(at(["teams", team, "members", name], { page }));
  const run = useRead(at(["runs", team])).data?.run;
  const { act, busy, error } = useAct();
  const open = run && !isOver(run);
  const steer = (action) => act(at(["teams", team, "member"]), { member: name, action });
  const box = read.data && (
    <MessageBox
      to={open ? [[name, name]] : []}
      nobody="The team has ended"
      post={(to, text) => [at(["teams", team, "instruct"]), { to, text }]}
    />
  );
  return (
    <View box={box}>
      <Loaded read={read}>
        {({ member, missions, works }) => {
          const held = member.paused || member.phase === "failed" || member.phase === "stopped";
          return (
            <>
              <Heading
                trail={[[["team", team], run?.displayName ?? "Team"]]}
                title={name}
                state={member.status}
                rehearsal={run?.rehearsal}
              >
                {member.taskId && (
                  <Link class="button" to={["task", team, member.taskId]}>
                    Conversation
                  </Link>
                )}
                {open && member.inTurn && (
                  <button
                    disabled={busy}
                    onClick={() => act(at(["teams", team, "interrupt"]), { scope: "turn", member: name })}
                  >
                    Stop turn
                  </button>
                )}
                {open && (
                  <button onClick={() => steer(held ? "resume" : "pause")}>
                    {held ? "Resume" : "Pause"}
                  </button>
                )}
                {open && name !== "lead" && member.phase !== "stopped" && (
                  <Button sure="Stop it and its leaves?" onClick={() => steer("stop")}>
                    Stop
                  </Button>
                )}
              </Heading>
              <Problem error={error} />
              {member.reason && <Notice tone="bad">{member.reason}</Notice>}
              {member.wait && (
                <Notice tone="calm">
                  <Wait team={team} wait={member.wait} />
                </Notice>
              )}
              <p class="prose">{member.description}</p>
              <Facts
                facts={{
                  Turns: number(member.turns),
                  "Its own cost": cost(member.ownSpend),
                  "Its leaves' cost": cost(member.leafSpend),
                  Tokens: tokens(member.spend),
                  "May write": member.writeScopes?.join(", "),
                }}
              />
              {name !== "lead" && (
                <>
                  <Section title="Missions">
                    <Missions id={team} missions={missions} />
                  </Section>
                  <Section title="Work">
                    {works.total ? (
                      <div class="tree">
                        <Leaves id={team} works={works.items} />
                      </div>
                    ) : (
                      <Empty>It has planned no work.</Empty>
                    )}
                    <Pager page={works} go={setPage} />
                  </Section>
                  <Section title="Findings">
                    <Findings team={team} owner={name} />
                  </Section>
                  <Section title="Errors">
                    <Errors team={team} owner={name} />
                  </Section>
                </>
              )}
              <Section title="Inbox" aside={`${number(member.unread)} unread; the latest first`}>
                {member.inbox.length ? (
                  <ol class="log">
                    {member.inbox.toReversed().map((letter) => (
                      <li>
                        <span class="dim">{senderOf(letter)}</span>
                        <span class="dim">{letter.topic}</span>
                        <div class="prose">{letter.shown ?? letter.text}</div>
                      </li>
                    ))}
                  </ol>
                ) : (
                  <Empty>Nobody has written to it.</Empty>
                )}
              </Section>
            </>
          );
        }}
      </Loaded>
    </View>
  );
}
