// One agent answers, a second tries to refute it, and only what survives is kept.

async function run(wf, args) {
  const request = args.request.trim();
  if (!request) throw new Error("adversarial-verification needs a `request` that is not blank.");

  const candidate = await wf.phase("propose", () =>
    wf.runAgent({
      name: "candidate",
      modelHint: "deep",
      prompt: `Answer this request. Another agent will try to refute you, so number your claims, give the
evidence for each (file and line, where there is one), and state what you assume.

Request:
${request}`,
    }),
  );
  if (!candidate) return "No answer: the candidate failed, so there was nothing to verify.";

  const attack = await wf.phase("verify", () =>
    wf.runAgent({
      name: "verifier",
      modelHint: "deep",
      prompt: `Try to refute the answer below. Check its evidence at the source, and look for counter-examples,
hidden assumptions and cases that it leaves out. Mark each claim as upheld, refuted or unchecked, and say
what you saw. Do not invent an objection to a claim that holds.

Request:
${request}

Answer:
${candidate.finalText}`,
    }),
  );

  const { text } = await wf.phase("synthesize", () =>
    wf.synthesize({
      inputs: { request, answer: candidate.finalText, verification: attack?.finalText ?? null },
      rubric: attack
        ? "Answer the request with the claims that were upheld. Correct the refuted ones, and mark the unchecked."
        : "The verifier failed. Give the answer, and present none of its claims as checked.",
    }),
  );
  if (!text.trim()) throw new Error("The synthesis gave no answer. `resume --redo synthesis` asks it again.");
  return attack ? { text } : { text: `UNVERIFIED: the verifier failed.\n\n${text}`, failed: ["verifier"] };
}
