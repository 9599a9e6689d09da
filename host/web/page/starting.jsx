// The forms that start a catalog workflow or a team.
import { useState } from "preact/hooks";
import { Fields, valueOf } from "./fields.jsx";
import { useKept, usePane } from "./layout.js";
import { Heading, Loaded, Problem, View } from "./parts.jsx";
import { useAct, useRead } from "./server.js";

const ANY_ARGS = { type: "string", description: "JSON or plain text" };
const GOAL = { type: "string", description: "what the team is to achieve, and how to tell that it has" };

export function NewRun() {
  const [name, setName] = useKept("workflow", "");
  const [draft, setDraft] = useKept("args");
  return (
    <Start title="Start a workflow" kind="run" clear={() => (setName(""), setDraft())}>
      {({ entries }) => {
        const usable = entries.filter((entry) => !entry.shadowedBy);
        const entry = usable.find((each) => each.name === name);
        const schema = entry?.argsSchema ?? ANY_ARGS;
        const groups = [["project"], ["personal"], ["plugin"], ["built-in", "pattern"]].map((shelves) => [
          shelves[0],
          usable.filter((each) => shelves.includes(each.source)),
        ]);
        const fields = (
          <>
            <label>
              <span>Workflow</span>
              <select required value={name} onChange={(e) => (setName(e.target.value), setDraft())}>
                <option value="">Choose from the catalog</option>
                {groups.map(
                  ([shelf, members]) =>
                    members.length > 0 && (
                      <optgroup label={shelf}>
                        {members.map((each) => (
                          <option value={each.name}>
                            {each.valid ? each.name : `${each.name} (invalid)`}
                          </option>
                        ))}
                      </optgroup>
                    ),
                )}
              </select>
            </label>
            {entry?.description && <p class="dim">{entry.description}</p>}
            {entry?.error && <Problem error={{ message: entry.error }} />}
            {entry?.valid && (
              <Fields
                key={name}
                schema={schema}
                label="Args"
                draft={draft}
                change={setDraft}
                required={schema !== ANY_ARGS}
              />
            )}
          </>
        );
        return [fields, () => ({ name, args: valueOf(schema, draft, "Args", schema !== ANY_ARGS) })];
      }}
    </Start>
  );
}

export function NewTeam() {
  const [goal, setGoal] = useKept("goal", "");
  return (
    <Start title="Start a team" kind="team" clear={() => setGoal("")}>
      {() => [<Fields schema={GOAL} label="Goal" draft={goal} change={setGoal} required />, () => ({ goal })]}
    </Start>
  );
}

/** `children` gives the form's own fields, and a function that reads them. */
function Start({ title, kind, clear, children }) {
  const read = useRead("catalog", false);
  const { go } = usePane();
  const { act, busy, error } = useAct({ once: true });
  const [slip, setSlip] = useState();
  const [typed, setTyped] = useKept("terms", {});

  async function submit(event, own) {
    event.preventDefault();
    const given = Object.fromEntries(
      [...new FormData(event.target)].map(([name, text]) => [name, text.trim() || undefined]),
    );
    const terms = {
      model: given.model,
      permissions: given.permissions,
      allow: (given.allow ?? "")
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean),
      maxCost: given.maxCost && Number(given.maxCost),
      maxTokens: given.maxTokens && Number(given.maxTokens),
      batch: given.batch && given.batch === "yes",
      checks: kind === "team" ? (given.checks ?? "").split("\n").filter((line) => line.trim()) : undefined,
      isolated: given.isolated && given.isolated === "yes",
    };
    try {
      setSlip();
      const started = await act(`${kind}s`, { ...own(), ...terms });
      if (!started) return;
      clear();
      setTyped({});
      go([kind, started.runId]);
    } catch (problem) {
      setSlip(problem);
    }
  }
  return (
    <View>
      <Heading title={title} />
      <Loaded read={read}>
        {(catalog) => {
          const [fields, own] = children(catalog);
          return (
            <form class="form card" onSubmit={(event) => submit(event, own)}>
              {fields}
              <Terms kind={kind} defaults={catalog.defaults} typed={typed} change={setTyped} />
              <Problem error={slip ?? error} />
              <button class="primary" disabled={busy}>
                {busy ? "Starting…" : "Start"}
              </button>
            </form>
          );
        }}
      </Loaded>
    </View>
  );
}

const LEVELS = { read: "read files", write: "read and write files", shell: "write, and run any command" };

const Terms = ({ kind, defaults, typed, change }) => (
  <fieldset
    class="terms"
    onInput={({ target }) => change((now) => ({ ...now, [target.name]: target.value }))}
  >
    <legend>Terms</legend>
    <label>
      <span>
        Model <small class="dim">rehearsal is free</small>
      </span>
      <input
        name="model"
        value={typed.model ?? ""}
        placeholder={defaults.model ?? "anthropic:claude-sonnet-5-5"}
        required={!defaults.model}
      />
    </label>
    <label>
      <span>Agents may</span>
      <select name="permissions" value={typed.permissions ?? defaults.permissions}>
        {Object.entries(LEVELS).map(([level, words]) => (
          <option value={level}>{words}</option>
        ))}
      </select>
    </label>
    <label>
      <span>
        Cost limit <small class="dim">{defaults.currency}</small>
      </span>
      <input
        name="maxCost"
        value={typed.maxCost ?? ""}
        type="number"
        min="0"
        step="any"
        placeholder={defaults.maxCost ?? "none"}
      />
    </label>
    <label>
      <span>Token limit</span>
      <input
        name="maxTokens"
        value={typed.maxTokens ?? ""}
        type="number"
        min="1"
        placeholder={defaults.maxTokens ?? "none"}
      />
    </label>
    {kind === "run" && (
      <label class="wide">
        <span>Send requests</span>
        <select name="batch" value={typed.batch ?? (defaults.batch ? "yes" : "no")}>
          <option value="no">directly</option>
          <option value="yes">in batches: half price, and up to a day each</option>
        </select>
      </label>
    )}
    {kind === "team" && (
      <>
        <label class="wide">
          <span>
            Your checks{" "}
            <small class="dim">one a line, such as pytest -q. They must pass before it finishes</small>
          </span>
          <textarea name="checks" rows="1" class="mono" value={typed.checks ?? defaults.checks.join("\n")} />
        </label>
        <label class="wide">
          <span>It works in</span>
          <select name="isolated" value={typed.isolated ?? (defaults.isolated ? "yes" : "no")}>
            <option value="no">your checkout</option>
            <option value="yes">a worktree of its own, for you to merge</option>
          </select>
        </label>
      </>
    )}
    <label class="wide">
      <span>
        Allowed commands <small class="dim">one a line, such as pytest *. Anything else asks you first</small>
      </span>
      <textarea name="allow" rows="1" class="mono" value={typed.allow ?? defaults.allow.join("\n")} />
    </label>
  </fieldset>
);
