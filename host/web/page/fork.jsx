// The form that forks a run before one of its tasks.
import { useState } from "preact/hooks";
import { usePane } from "./layout.js";
import { Problem } from "./parts.jsx";
import { at, useAct } from "./server.js";

export function ForkForm({ runId, task, close }) {
  const { go } = usePane();
  const { act, busy, error } = useAct({ once: true });
  const [edited, setEdited] = useState(false);
  if (error?.code === "SCRIPT_CHANGED" && !edited) setEdited(true);
  async function submit(event) {
    event.preventDefault();
    if (busy) return;
    const given = Object.fromEntries([...new FormData(event.target)].filter(([, text]) => text.trim()));
    const forked = await act(at(["runs", runId, "fork"]), {
      before: task.taskId,
      script: given.script,
      model: given.model?.trim(),
      maxCost: given.maxCost && Number(given.maxCost),
    });
    if (forked) go(["run", forked.runId]);
  }
  return (
    <form
      class="form card"
      aria-label="Fork"
      onSubmit={submit}
      onKeyDown={(e) => e.key === "Escape" && close()}
    >
      <p>
        A new run reuses what had finished before this task began, and pays for the rest again. This run and
        your files stay as they are. To try another prompt, edit the script's file first.
      </p>
      <div class="terms">
        <label>
          <span>
            Model <small class="dim">optional</small>
          </span>
          <input name="model" placeholder="as in this run" />
        </label>
        <label>
          <span>
            Cost limit <small class="dim">optional</small>
          </span>
          <input name="maxCost" type="number" min="0" step="any" placeholder="as in this run" />
        </label>
      </div>
      {edited && (
        <label class="notice wary">
          <span role="alert">The script has changed since this run started. Choose one, and fork again.</span>
          <select name="script">
            <option value="edited">Use the edited script</option>
            <option value="stored">Use the stored one</option>
          </select>
        </label>
      )}
      <Problem error={error?.code !== "SCRIPT_CHANGED" && error} />
      <div class="controls">
        <button class="primary" aria-disabled={busy}>
          {busy ? "Forking…" : "Fork"}
        </button>
        <button type="button" onClick={close}>
          Cancel
        </button>
      </div>
    </form>
  );
}
