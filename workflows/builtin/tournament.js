// Three agents solve the same request in different spirits, and a judge picks the winner.

const ENTRANTS = [
  { name: "conservative", modelHint: "balanced", spirit: "Use proven means, and change as little as you can." },
  { name: "inventive", modelHint: "balanced", spirit: "Look for a new approach that does clearly better." },
  { name: "risk-first", modelHint: "deep", spirit: "Start from the worst ways to fail, and rule them out." },
];

async function run(wf, args) {
  const request = args.request.trim();
  if (!request) throw new Error("tournament needs a `request` that is not blank.");

  const results = await wf.phase("compete", () =>
    wf.parallel(
      ENTRANTS.map(({ name, modelHint, spirit }) => () =>
        wf.runAgent({
          name,
          modelHint,
          prompt: `Give one complete solution to this request. ${spirit}
It will be judged against others on correctness, then risk, then cost. Give your evidence, and state its
weak points yourself.

Request:
${request}`,
        }),
      ),
    ),
  );
  const failed = ENTRANTS.filter((_, i) => !results[i]).map(({ name }) => name);
  const entries = results.filter(Boolean).map(({ name, finalText }) => ({ name, solution: finalText }));
  if (!entries.length) return "No answer: every entrant failed.";

  const { text } = await wf.phase("judge", () =>
    wf.synthesize({
      inputs: { request, entries, failedEntrants: failed },
      rubric:
        "Judge the entries on correctness, then risk, then cost; length and confidence count for nothing. Name " +
        "one winner, give its solution in full, and say why each other lost. An entrant that failed did not " +
        "lose: name it as absent.",
    }),
  );
  if (!text.trim()) throw new Error("The judge gave no answer. `resume --redo synthesis` asks it again.");
  return failed.length ? { text, failed } : { text };
}
