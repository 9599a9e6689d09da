// A quick classifier decides what kind of work a request is, and a worker briefed for that kind does it.

const APPROACHES = {
  explain: "Explain how it works. Follow the real code or documents from the entry point, in order.",
  diagnose: "Find the cause. List the likely causes, test each against the evidence, and name the one that is left.",
  review: "Look for defects. Give each one's place, what triggers it and what it breaks, the worst first.",
  plan: "Plan the change. Give the steps in order, the files that each touches, and how to tell that it worked.",
  research: "Gather the facts, compare the options that they allow, and recommend one.",
};

async function run(wf, args) {
  const request = (args.request ?? args.question ?? "").trim();
  if (!request) throw new Error("classify-and-act needs a `request` or `question` that is not blank.");

  const classified = await wf.phase("classify", () =>
    wf.runAgent({
      name: "classifier",
      modelHint: "fast",
      prompt: `Choose the kind of work that best serves this request. Do not do the work.

${Object.entries(APPROACHES).map(([kind, approach]) => `- ${kind}: ${approach}`).join("\n")}

Request:
${request}`,
      outputSchema: {
        type: "object",
        properties: { kind: { type: "string", enum: Object.keys(APPROACHES) }, reason: { type: "string" } },
        required: ["kind", "reason"],
      },
    }),
  );
  if (!classified) return "No answer: the classifier failed, so no work was done.";
  const { kind, reason } = classified.structured;

  const worked = await wf.phase("act", () =>
    wf.runAgent({
      name: `worker: ${kind}`,
      modelHint: "balanced",
      prompt: `${APPROACHES[kind]}
Cite the file and line behind each claim about the workspace, and say what you could not check.

Request:
${request}`,
    }),
  );
  if (!worked) return `No answer: the request was classified as "${kind}", but the worker failed.`;

  const { text } = await wf.phase("synthesize", () =>
    wf.synthesize({
      inputs: { request, kind, reason, work: worked.finalText },
      rubric: "Answer the request from the work, conclusion first. Keep its citations and its doubts.",
    }),
  );
  if (!text.trim()) throw new Error("The synthesis gave no answer. `resume --redo synthesis` asks it again.");
  return { text };
}
