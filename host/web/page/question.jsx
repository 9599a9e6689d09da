// A question or an approval, answered in place. All that is to be approved is shown.
import { useState } from "preact/hooks";
import { Fields, valueOf } from "./fields.jsx";
import { useKept } from "./layout.js";
import { Code, Link, Problem } from "./parts.jsx";
import { at, useAct, useRead } from "./server.js";
import { asText, clock, moment } from "./words.js";

const KINDS = { ask: "Question", tool: "Approve a tool call", run: "Approve a run" };
const TEXT = { type: "string" };

export function Question({ id, from }) {
  const [whole, setWhole] = useState(false);
  const { data: question, error: unread } = useRead(at(["questions", id]), !whole);
  const [draft, setDraft] = useKept(`answer to ${id}`);
  const [slip, setSlip] = useState();
  const { act, busy, error } = useAct();
  if (!question) return unread?.code === "UNKNOWN_QUESTION" ? null : <Problem error={unread} />;
  if (!whole) setWhole(true);
  const answer = (value) => act(at(["questions", id, "answer"]), { value });
  const schema = question.schema ?? TEXT;
  function submit(event) {
    event.preventDefault();
    try {
      setSlip();
      answer(valueOf(schema, draft, "The answer", true));
    } catch (problem) {
      setSlip(problem);
    }
  }
  const details = {
    ...question.arguments,
    ...(question.source === undefined ? {} : { source: question.source }),
    ...(question.default === undefined ? {} : { default: question.default }),
  };
  const yesOrNo = question.kind !== "ask" || schema.type === "boolean";
  const [yes, no] = question.kind === "ask" ? ["Yes", "No"] : ["Approve", "Deny"];
  return (
    <article class="card question" aria-label={`${KINDS[question.kind]} ${id}`}>
      <p class="dim">
        <b>{KINDS[question.kind]}</b>
        {from && [" from ", <Link to={["run", question.runId]}>{from}</Link>]}
        {question.taskId && [
          " › ",
          <Link to={["task", question.runId, question.taskId]}>{question.taskId}</Link>,
        ]}{" "}
        · {clock(question.askedAt)}
      </p>
      <p class="prose">{question.text}</p>
      {question.deadline && (
        <p class="dim">
          With no answer by {moment(question.deadline)}, it{" "}
          {question.default === undefined ? "times out" : "takes the default"}.
        </p>
      )}
      {Object.entries(details).map(([name, value]) => (
        <div class="detail">
          <span class="dim">{name}</span>
          <Code>{spelledOut(asText(value))}</Code>
        </div>
      ))}
      <Problem error={slip ?? error} />
      {yesOrNo ? (
        <div class="controls">
          <button class="primary" disabled={busy} onClick={() => answer(true)}>
            {yes}
          </button>
          <button disabled={busy} onClick={() => answer(false)}>
            {no}
          </button>
        </div>
      ) : (
        <form class="form" onSubmit={submit}>
          <Fields schema={schema} label="Your answer" draft={draft} change={setDraft} required />
          <button class="primary" disabled={busy}>
            Answer
          </button>
        </form>
      )}
    </article>
  );
}

/** Characters that hide or reorder text must not disguise what is approved. */
const spelledOut = (text) =>
  text.replace(
    /[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069]/g,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
