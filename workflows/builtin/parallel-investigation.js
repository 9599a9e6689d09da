// One investigator for each target, then a synthesis. A target that was not examined stays in the result.

const TARGETS = ["structure and control flow", "failure modes and edge cases", "tests and what they miss"];
const RUBRIC = "Answer the question, conclusion first. Keep the citations, and point out where findings disagree.";
const MOST_AGENTS = 8;

async function run(wf, args) {
  const question = (args.question ?? args.request ?? "").trim();
  if (!question) throw new Error("parallel-investigation needs a `question` or `request` that is not blank.");
  const { maxAgents = MOST_AGENTS, maxConcurrency = 4 } = args;
  if (maxAgents < 2) throw new Error("`maxAgents` must be at least 2: an investigator and the synthesis.");
  if (maxConcurrency < 1) throw new Error("`maxConcurrency` must be at least 1.");
  const targets = args.targets?.length ? args.targets : TARGETS;
  if (targets.some((target) => !target.trim())) throw new Error("No entry of `targets` may be blank.");
  const room = Math.min(maxAgents, MOST_AGENTS) - 1;

  const investigate = (angle) => async () => {
    // Unlike runAgent, wait gives a failed task's result too, and so its error.
    const { taskId } = await wf.spawnAgent({
      name: angle,
      modelHint: "balanced",
      prompt: `Investigate the question below. Others cover the rest, so keep to this target: ${angle}
Read the sources yourself. In your finding, cite the file and line behind each claim, keep what you saw apart
from what you infer, and say what you could not check.

Question:
${question}`,
      outputSchema: { type: "object", properties: { finding: { type: "string" } }, required: ["finding"] },
    });
    const { status, structured, error } = await wf.wait(taskId);
    const text = status === "completed" ? structured.finding : `No finding: ${error?.message ?? error ?? status}`;
    return { angle, status, text };
  };
  const results = await wf.phase("investigate", () =>
    wf.parallel(targets.slice(0, room).map(investigate), { concurrency: maxConcurrency }),
  );
  const findings = targets.map((angle, i) => {
    if (i >= room) return { angle, status: "skipped", text: `No finding: there is room for ${room} targets.` };
    return results[i] ?? { angle, status: "failed", text: "No finding: its agent could not start." };
  });
  const completed = findings.filter(({ status }) => status === "completed");
  if (!completed.length) return { synthesis: "No answer: every investigator failed.", findings, degraded: true };

  const { text } = await wf.phase("synthesize", () =>
    wf.synthesize({
      inputs: { question, findings },
      rubric: `${args.rubric?.trim() || RUBRIC}\nName each target that is not completed as not examined.`,
    }),
  );
  if (!text.trim()) return { synthesis: "No answer: the synthesis failed.", findings, degraded: true };
  return { synthesis: text, findings, degraded: completed.length < findings.length };
}
