// The globals of a script that has `export const meta`.
"use strict";

(function ({ call, encodeFields, isObject, isText, mark, misuse, own, rejecting, sharedMembers, succeeded }) {
  const asData = (result) => (succeeded(result) ? (own(result, "structured") ?? null) : null);
  const asText = (result) => (succeeded(result) ? result.finalText : null);

  function dialectForm(script, args) {
    let title;
    const phaseNow = () => title ?? script.outerPhase;

    function finish() {
      if (title !== undefined) mark("phase-completed", title);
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
      const payload = encodeFields({ prompt, options: options ?? {} }, "agent()");
      const schema = isObject(options) ? own(options, "schema") : undefined;
      return call("agent", payload, phaseNow(), schema === undefined || schema === null ? asText : asData);
    });

    return {
      globals: { __proto__: null, ...sharedMembers(script, phaseNow, true), agent, args, phase },
      finish,
    };
  }

  return { dialectForm };
});
