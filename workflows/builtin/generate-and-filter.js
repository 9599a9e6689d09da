// Four agents propose options, each with its own bias, and a stricter one ranks them.

const BIASES = {
  simplest: "Favour the least work and the fewest moving parts.",
  sturdiest: "Favour what still works under failure, load and later change.",
  reuse: "Favour what the workspace or its dependencies already offer.",
  unconventional: "Question the request's assumptions, and favour what others would overlook.",
};

async function run(wf, args) {
  const request = args.request.trim();
  if (!request) throw new Error("generate-and-filter needs a `request` that is not blank.");

  const names = Object.keys(BIASES);
  const results = await wf.phase("generate", () =>
    wf.parallel(
      names.map((name) => () =>
        wf.runAgent({
          name,
          modelHint: "balanced",
          prompt: `Propose up to three distinct options for this request. ${BIASES[name]}
For each, say concretely what it is, why it would work, and its main cost.

Request:
${request}`,
        }),
      ),
    ),
  );
  const failed = names.filter((_, i) => !results[i]);
  const proposals = results.filter(Boolean).map((result) => `## From "${result.name}"\n${result.finalText}`);
  if (!proposals.length) return "No answer: every generator failed.";

  const ranked = await wf.phase("filter", () =>
    wf.runAgent({
      name: "filter",
      modelHint: "deep",
      prompt: `Filter the options below. Merge duplicates. Drop each that misses the request or rests on a false
claim, and say why. Rank the rest by benefit against cost and risk, describing each so that it stands alone.

Request:
${request}

${proposals.join("\n\n")}`,
    }),
  );
  if (!ranked) return `No answer: the filter failed. These options are unchecked:\n\n${proposals.join("\n\n")}`;

  const { text } = await wf.phase("synthesize", () =>
    wf.synthesize({
      inputs: { request, ranking: ranked.finalText, failedGenerators: failed },
      rubric:
        "Recommend the best option, with its reason and first step. Then say when each runner-up would be " +
        "better. Name any generator that failed.",
    }),
  );
  if (!text.trim()) throw new Error("The synthesis gave no answer. `resume --redo synthesis` asks it again.");
  return failed.length ? { text, failed } : { text };
}
