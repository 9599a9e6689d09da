// The globals of a script that has `export const meta`.
"use strict";

(function (engine) {
  const { call, encodeFields, isObject, isText, limits, mark, misuse, own, quote, rejecting } = engine;
  const { sharedMembers, succeeded } = engine;
  const asData = (result) => (succeeded(result) ? (own(result, "structured") ?? null) : null);

  function asGiven(result) {
    if (!succeeded(result)) return null;
    const data = own(result, "structured");
    return data === undefined ? result.finalText : data;
  }

  function agentPayload(prompt, options) {
    // The same text, for the commonest call. No character takes more than 6 bytes, so it fits the limit.
    if (options === undefined && typeof prompt === "string" && prompt.length * 6 + 32 < limits.valueBytes)
      return '{"prompt":' + quote(prompt) + ',"options":{}}';
    return encodeFields({ prompt, options: options ?? {} }, "agent()");
  }

  function dialectForm(script, args) {
    let title;
    const phaseNow = () => title ?? script.outerPhase;

    function finish(failed) {
      if (title !== undefined) mark("phase-completed", title, failed);
      title = undefined;
    }

    function phase(next, body) {
      if (!isText(next)) throw misuse("phase() needs a title", next);
      if (next !== title) {
        finish();
        mark("phase-started", next);
        title = next;
      }
      // Written as in the other form; ignoring the function would skip its work without a word.
      return typeof body === "function" ? body() : undefined;
    }

    const agent = rejecting((prompt, options) => {
      const payload = agentPayload(prompt, options);
      const schema = isObject(options) ? (own(options, "schema") ?? own(options, "outputSchema")) : null;
      return call("agent", payload, phaseNow(), schema === undefined || schema === null ? asGiven : asData);
    });

    return {
      globals: { __proto__: null, ...sharedMembers(script, phaseNow, true), agent, args, phase },
      finish,
    };
  }

  return { dialectForm };
});
