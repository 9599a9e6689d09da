// The script's side of the bridge: calls and notes wait in an outbox, and deliveries settle the calls.
"use strict";

(function (engine) {
  const { defer, fail, freeze, here, join, keys, list, own, quote, slice, workflowError } = engine;
  const CALL = '{"type":"call","id":';
  const CHUNK_CHARS = 256 * 1024;

  const pending = { __proto__: null };
  const outbox = list();
  let taken = 0;
  let calls = 0;
  let waiting = 0;
  let delivered = 0;
  let total = null;
  let spent = 0;
  let reserved = 0;

  /**
   * Ask the host. `payload` is JSON text. `shape`, if given, makes the script's value of the reply's,
   * and gets null for a fault that is not fatal. `ignored` has the quoted names of unknown options.
   */
  function call(op, payload, phase, shape, ignored) {
    const id = calls + 1;
    const warned = ignored === undefined || ignored.length === 0 ? "" : ',"ignored":[' + join(ignored, ",") + "]";
    const tail = warned + ',"after":' + delivered + (phase === undefined ? "}" : ',"phase":' + quote(phase) + "}");
    const deferred = defer();
    // A script may catch a full heap here, so nothing is counted until all is in place.
    pending[id] = { deferred, shape, site: here() };
    outbox[outbox.length] = CALL + id + ',"op":"' + op + '","payload":' + payload + tail;
    calls = id;
    waiting++;
    return deferred.promise;
  }

  /** Emit an event. Its `fields` are JSON text with no braces. */
  function note(type, fields) {
    outbox[outbox.length] = '{"type":"' + type + '",' + fields + "}";
  }

  function setBudget(figures) {
    total = own(figures, "total") ?? null;
    spent = own(figures, "spent") ?? 0;
    reserved = own(figures, "reserved") ?? 0;
  }

  const budget = freeze({
    get total() {
      return total;
    },
    spent: freeze(() => spent),
    remaining: freeze(() =>
      total === null ? Infinity : total > spent + reserved ? total - spent - reserved : 0,
    ),
  });

  const errorOf = (fault, site) =>
    workflowError(fault.code, fault.message, own(fault, "fatal") === true, site);

  /** Gives false if no such call is pending. */
  function settle(delivery) {
    const request = pending[delivery.call];
    if (request === undefined) return false;
    delete pending[delivery.call];
    waiting--;
    delivered++;
    setBudget(delivery.budget);
    const { deferred, shape, site } = request;
    const fault = own(delivery, "fault");
    const value = own(delivery, "value") ?? null;
    if (fault === undefined) deferred.resolve(shape === undefined ? value : shape(value));
    else if (shape !== undefined && own(fault, "fatal") !== true) deferred.resolve(shape(null));
    else fail(deferred, errorOf(fault, site));
    return true;
  }

  function abortCalls(fault) {
    const ids = keys(pending);
    for (let i = 0; i < ids.length; i++) {
      const { deferred, site } = pending[ids[i]];
      delete pending[ids[i]];
      // Not through `fail`: the host knows why it aborts.
      deferred.reject(errorOf(fault, site));
    }
    waiting = 0;
  }

  /** The next outputs with commas between, or "". In chunks, so that they are never held twice. */
  function takeOutputs() {
    if (outbox.length === 0) return "";
    const chunk = list();
    for (let size = 0; taken < outbox.length && size < CHUNK_CHARS; taken++) {
      size += (chunk[chunk.length] = outbox[taken]).length;
      outbox[taken] = undefined;
    }
    if (taken === outbox.length) outbox.length = taken = 0;
    return join(chunk, ",");
  }

  /** The first few notes in the outbox, which show how far a runaway came. */
  function firstNotes(limit) {
    const notes = list();
    for (let i = taken; i < outbox.length && notes.length < limit; i++) {
      const output = outbox[i];
      if (output.length < CHUNK_CHARS && slice(output, 0, CALL.length) !== CALL) notes[notes.length] = output;
    }
    return join(notes, ",");
  }

  return {
    abortCalls,
    budget,
    call,
    deliveredCount: () => delivered,
    firstNotes,
    note,
    pendingCount: () => waiting,
    setBudget,
    settle,
    takeOutputs,
  };
});
