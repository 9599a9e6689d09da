// The functions that the worker calls. Each takes and gives text; a report is one line of JSON.
"use strict";

(function (engine) {
  const { abortCalls, deliveredCount, describe, escapedStack, exhaustion, fileThatThrew, firstNotes } =
    engine;
  const { isOutOfMemory, isStackOverflow, join, locate, own, parse, pendingCount, quote, runOuter } = engine;
  const { ignoreNewRejections, reportUnhandled, setBudget, settle, stackOf, takeLost, takeOutputs } = engine;
  const { errorFields, takeUnhandled } = engine;
  const NOTES_OF_A_RUNAWAY = 100;

  let file;
  let finished = false;
  /** The `ended` of the next step, as JSON text. */
  let ending;
  /** Why the script cannot go on, if no limit is the cause. */
  let broken;
  /** Whether it was given a reply to a call that it did not make. */
  let diverged = false;

  /** The binding cannot return a string made with `+`, which may be a rope; `join` gives a flat one. */
  const flat = (text) => join([text], "");
  const threw = (error) => '{"type":"Threw",' + errorFields(error, fileThatThrew(error) ?? file) + "}";

  async function main(boot, argsText) {
    try {
      try {
        const result = await runOuter(boot.source, argsText, boot.runId);
        const unhandled = takeUnhandled();
        ending = unhandled === undefined ? '{"type":"Returned","value":' + result + "}" : threw(unhandled);
      } catch (error) {
        takeUnhandled();
        if (isOutOfMemory(error)) throw error;
        ending = threw(error);
      }
    } catch (worse) {
      if (!exhaustion.happened) exhaustion.error = worse;
      exhaustion.happened = true;
    }
    finished = true;
  }

  const entries = {
    boot(text) {
      const boot = parse(text);
      file = boot.source.file;
      setBudget(boot.budget);
      main(boot, own(boot, "argsText"));
    },

    deliver(text) {
      const delivery = parse(text);
      if (settle(delivery)) return;
      diverged = true;
      broken = file + " has no pending call " + delivery.call + " to answer.";
    },

    abort(text) {
      // What the abort rejects is not the script's fault, nor is what it had no time to handle.
      ignoreNewRejections();
      if (!finished) takeLost();
      abortCalls(parse(text));
    },

    /** No job is left. With no call pending either, nothing can handle a rejection any more. */
    quiet() {
      if (pendingCount() === 0 && !exhaustion.happened) reportUnhandled(file);
    },

    /** After a stretch: "memory" or "broken" if the script must end, "idle" if nothing can wake it. */
    state() {
      if (exhaustion.happened) {
        if (!isStackOverflow(exhaustion.error)) return "memory";
        broken = describe(exhaustion.error, file);
      }
      if (finished && broken === undefined) {
        const unhandled = takeUnhandled();
        if (unhandled !== undefined && ending !== undefined) ending = threw(unhandled);
        else if (unhandled !== undefined) broken = describe(unhandled, file);
      }
      if (broken !== undefined) return "broken";
      return finished || pendingCount() > 0 ? "" : "idle";
    },

    outputs: takeOutputs,

    step(aborted) {
      const ended = ending === undefined ? "" : ',"ended":' + ending;
      ending = undefined;
      return flat('{"type":"Step","delivered":' + deliveredCount() + ended + ',"aborted":' + aborted + "}");
    },

    gone: () => flat('{"type":"ScriptGone","reason":' + quote(broken) + ',"diverged":' + diverged + "}"),

    /** `escaped` says whether an exception reached the worker. */
    overrun(limit, escaped) {
      const { place, trace } = locate(escaped ? escapedStack() : stackOf(exhaustion.error), "");
      const where = '","place":' + quote(place) + ',"trace":' + quote(trace);
      const progress =
        ',"delivered":' + deliveredCount() + ',"notes":[' + firstNotes(NOTES_OF_A_RUNAWAY) + "]}";
      return flat('{"type":"Overrun","limit":"' + limit + where + progress);
    },
  };

  return { entry: (name) => entries[name] };
});
