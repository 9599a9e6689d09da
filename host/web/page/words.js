// Numbers and states in words. What is not known reads "unknown", never 0.

export const number = (value) => (value == null ? "unknown" : value.toLocaleString("en"));
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const shortId = (id) => id.slice(0, 12);
export const clock = (time) => new Date(time).toLocaleTimeString([], { hour12: false });
export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const commandOf = (argv) =>
  argv.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : JSON.stringify(word))).join(" ");
export const isOver = (run) => ["completed", "failed", "stopped", "denied"].includes(run.status);
export const statusOf = (run) => (run.outcome?.status === "partial" ? "partial" : run.status);
export const stateOf = (work) => work.status;

const LIMITS = { maxTokens: "token limit", maxCost: "cost limit", maxAgents: "agent limit" };

export function waitText({ status, pausedFor, nextStep, waitReason, batch, teamId }) {
  // A batch run's reason names the limit that would do.
  if (nextStep?.action === "raise-limit" && !batch) return `Waiting: a higher ${LIMITS[nextStep.limit]}.`;
  if (status === "paused" && !pausedFor) return `Paused by ${teamId ? "its team" : "a person"}.`;
  return `Waiting: ${waitReason}`;
}

export function duration(ms) {
  const seconds = Math.max(0, ms) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
}

export function elapsed(run, now) {
  const going = run.status === "running" || run.status === "paused";
  return duration(going ? now - run.startedAt : run.cost.wallClockDurationMs);
}

export function money(amount, currency) {
  const digits = amount > 0 && amount < 0.1 ? 4 : 2;
  const figure = amount > 0 && amount < 0.0001 ? "<0.0001" : amount.toFixed(digits);
  return currency === "USD" ? `$${figure}` : `${figure} ${currency}`;
}

/** Of one spend, or the sum of several. Currencies are never added to each other. */
export function cost(...spends) {
  const sums = new Map();
  for (const spend of spends) {
    for (const [currency, amount] of Object.entries(spend.estimate ?? spend.cost ?? {}))
      sums.set(currency, (sums.get(currency) ?? 0) + amount);
  }
  if (!sums.size) return "unknown";
  const known = [...sums].map(([currency, amount]) => money(amount, currency)).join(" + ");
  return spends.some((spend) => spend.unpricedRequests) ? `${known} + unknown` : known;
}

export const runCost = (run) =>
  run.rehearsal || run.cost.nothingSpent ? "none" : cost(...Object.values(run.cost.byModel ?? {}));

export function tokens(spend) {
  const known = number(spend.usage?.totalTokens);
  return spend.usage && spend.unmeasuredRequests ? `${known} + unknown` : known;
}

const TONES = {
  busy: ["running", "executing", "in progress", "in a turn", "in_progress"],
  good: ["ready", "completed", "accepted", "verified", "passed"],
  wary: [
    "paused",
    "silent",
    "leaving",
    "partial",
    "interrupted",
    "blocked",
    "stale",
    "unfinished",
    "rehearsal",
    "rehearsed",
    "unverified",
    "completed_unverified",
  ],
  claim: ["produced"],
  bad: ["refused", "failed", "denied", "rejected", "invalidated", "timeout", "spawn-error"],
  reused: ["replayed", "kept"],
};
const LABELS = {
  completed_unverified: "unverified",
  executing: "in progress",
  in_progress: "in progress",
  "spawn-error": "could not start",
  timeout: "timed out",
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "calm";
export const labelOf = (state) => LABELS[state] ?? state;
