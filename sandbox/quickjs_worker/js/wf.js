// The `wf` object of a script that defines `run(wf, args)`.
"use strict";

(function (engine) {
  const { call, contextValue, encode, encodeFields, freeze, isObject, isText, keys, mark, misuse } = engine;
  const { note, parse, quote, rejecting, sharedMembers, stringify, succeeded, watched, within } = engine;

  const orNull = (result) => (succeeded(result) ? result : null);

  function deepFreeze(value) {
    if (!isObject(value) && typeof value !== "function") return value;
    const names = keys(value);
    for (let i = 0; i < names.length; i++) deepFreeze(value[names[i]]);
    return freeze(value);
  }

  /** `args` is the script's to change; `wf.args` is `sameArgs`, a copy, frozen. */
  function wfForm(script, args, sameArgs) {
    function phaseNow() {
      const phase = contextValue();
      return phase?.script === script ? phase.name : script.outerPhase;
    }

    const request = (op, fields) => call(op, encodeFields(fields, "wf." + op + "()"), phaseNow());
    const launch = (op, task, shape) =>
      call(op, encode(task, "The task of wf." + op + "()") ?? "null", phaseNow(), shape);

    async function phase(name, body) {
      if (!isText(name)) throw misuse("wf.phase() needs a name", name);
      if (typeof body !== "function") throw misuse("wf.phase() needs a function after its name", body);
      mark("phase-started", name);
      let failed = true;
      try {
        const value = await within({ script, name }, body);
        failed = false;
        return value;
      } finally {
        mark("phase-completed", name, failed);
      }
    }

    async function synthesize(options) {
      if (!isObject(options) || !isText(options.rubric))
        throw misuse("wf.synthesize() needs {inputs, rubric}", options);
      const { inputs, rubric } = options;
      const data = encode(inputs, "The inputs of wf.synthesize()");
      if (data === undefined) throw misuse("wf.synthesize() needs inputs that are JSON data", inputs);
      const material = typeof inputs === "string" ? inputs : stringify(parse(data), null, 2);
      const prompt =
        "Synthesize the inputs into one answer that follows the rubric.\n\nRubric:\n" +
        rubric +
        "\n\nInputs:\n" +
        material;
      const task = encode(
        { name: "synthesis", readOnly: true, modelHint: "deep", prompt },
        "The task of wf.synthesize()",
      );
      note("synthesis-started", '"rubric":' + quote(rubric));
      const result = await call("runAgent", task, phaseNow());
      note("synthesis-completed", '"taskId":' + quote(result.taskId));
      return { text: result.finalText };
    }

    function wait(taskId, options) {
      if (options !== undefined && options !== null && !isObject(options)) {
        throw misuse("wf.wait() takes {timeoutMs} after the task's id", options);
      }
      return request("wait", { taskId, timeoutMs: options?.timeoutMs });
    }

    const snapshot = rejecting((taskId) => request("snapshot", { taskId }));
    const wf = deepFreeze({
      ...sharedMembers(script, phaseNow, false),
      args: sameArgs,
      artifact: rejecting((name, value) => request("artifact", { name, value })),
      output: snapshot,
      phase: watched(phase),
      runAgent: rejecting((task) => launch("runAgent", task, orNull)),
      runId: script.runId,
      send: rejecting((taskId, content) => request("send", { taskId, content })),
      snapshot,
      spawnAgent: rejecting((task) => launch("spawnAgent", task, undefined)),
      stop: rejecting((taskId, reason) => request("stop", { taskId, reason })),
      synthesize: watched(synthesize),
      wait: rejecting(wait),
    });
    return { globals: { __proto__: null, wf, args }, finish() {} };
  }

  return { wfForm };
});
