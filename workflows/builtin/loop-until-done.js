// Search in rounds, each seeing what the earlier ones found, until one finds nothing new.

const MOST_ROUNDS = 4;
const DONE = "NO_NEW_FINDINGS";
// On a line of its own, so that "I cannot say NO_NEW_FINDINGS yet" does not end the search.
const SAYS_DONE = new RegExp(`^\\W*${DONE}\\W*$`, "m");

async function run(wf, args) {
  const request = args.request.trim();
  if (!request) throw new Error("loop-until-done needs a `request` that is not blank.");

  const reports = [];
  const failed = [];
  let finished = false;
  for (let round = 1; round <= MOST_ROUNDS && !finished && !failed.length; round++) {
    const result = await wf.phase("search", () =>
      wf.runAgent({
        name: `round ${round}`,
        modelHint: "balanced",
        prompt: `This is round ${round} of a search. Look where the earlier rounds did not. Report only what is new
or corrects them, with file and line, and say where you looked. If a real search turns up nothing new, end
with ${DONE} on a line of its own.

Request:
${request}

Earlier rounds:
${reports.map((report, i) => `## Round ${i + 1}\n${report}`).join("\n\n") || "None."}`,
      }),
    );
    if (result) {
      reports.push(result.finalText);
      finished = SAYS_DONE.test(result.finalText);
    } else failed.push(`round ${round}`);
  }
  if (!reports.length) return "No answer: the first round failed.";

  const cut = failed.length ? `${failed[0]} failed` : `round ${MOST_ROUNDS}, the last, still found more`;
  const { text } = await wf.phase("synthesize", () =>
    wf.synthesize({
      inputs: { request, reports, ending: finished ? "the last round found nothing new" : cut },
      rubric: "List each finding once with its evidence, the most important first. Apply later rounds' corrections.",
    }),
  );
  if (!text.trim()) throw new Error("The synthesis gave no answer. `resume --redo synthesis` asks it again.");
  const answer = { text: finished ? text : `INCOMPLETE: ${cut}.\n\n${text}` };
  return failed.length ? { ...answer, failed } : answer;
}
