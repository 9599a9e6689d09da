// One agent looks at the request from each angle, all at once, and their reports become one answer.

const BRIEFS = new Map([
  ["scope", "Establish what is involved: the parts, their boundaries, and what lies outside the request."],
  ["evidence", "Collect the facts that bear on it, those against the obvious answer too."],
  ["risk", "Find what could go wrong: how likely it is, how bad, and how anyone would notice."],
  ["recommendation", "Say what should be done, why, and what the next best option is."],
]);
const MOST_ANGLES = 5; // With the synthesis, the manifest's maxAgents.

async function run(wf, args) {
  const request = (args.request ?? args.question ?? "").trim();
  if (!request) throw new Error("fan-out-and-synthesize needs a `request` or `question` that is not blank.");
  const angles = args.angles?.length ? args.angles : [...BRIEFS.keys()];
  if (angles.length > MOST_ANGLES || angles.some((angle) => !angle.trim()))
    throw new Error(`\`angles\` takes at most ${MOST_ANGLES} entries, none of them blank.`);

  const results = await wf.phase("fan-out", () =>
    wf.parallel(
      angles.map((angle) => () =>
        wf.runAgent({
          name: angle,
          modelHint: angle === "risk" ? "deep" : "balanced",
          prompt: `Several agents study this request, each from one angle. Keep to yours: ${angle}.
${BRIEFS.get(angle) ?? "Report what that angle shows and the others would miss."}
Cite the file and line behind each claim about the workspace, and say what you could not check.

Request:
${request}`,
        }),
      ),
    ),
  );
  const failed = angles.filter((_, i) => !results[i]);
  const reports = results.flatMap((result, i) => (result ? [{ angle: angles[i], report: result.finalText }] : []));
  if (!reports.length) return "No answer: the agent of every angle failed.";

  const { text } = await wf.phase("synthesize", () =>
    wf.synthesize({
      inputs: { request, reports, failedAngles: failed },
      rubric:
        "Answer the request, conclusion first. Keep the citations. Where reports disagree, say which has the " +
        "better evidence. Name each failed angle as not examined.",
    }),
  );
  if (!text.trim()) throw new Error("The synthesis gave no answer. `resume --redo synthesis` asks it again.");
  return failed.length ? { text, failed } : { text };
}
