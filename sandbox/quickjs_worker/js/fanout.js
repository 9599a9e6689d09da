// `parallel` and `pipeline`.
"use strict";

(function (engine) {
  const { arrayFrom, defer, errorFields, exhaustion, fail, here, isArray, isFatal, isObject } = engine;
  const { isOutOfMemory, isSafeInteger, list, misuse, note, rejection } = engine;
  const { iterator } = Symbol;

  /** A copy, since the script may change its list while the items are on their way. */
  function itemsOf(value, rule) {
    if (isArray(value)) {
      const items = list();
      for (let i = 0; i < value.length; i++) items[i] = value[i];
      return items;
    }
    if (isObject(value) && typeof value[iterator] === "function") return arrayFrom(value);
    if (typeof value === "string") throw misuse(rule + " (split or parse a string first)", value);
    throw misuse(
      isObject(value) && typeof value.then === "function" ? rule + " (missing await?)" : rule,
      value,
    );
  }

  /** Take each item through the stages, at most `width` items at a time. */
  function advance(items, stages, width, file) {
    const site = here();
    const deferred = defer();
    const results = [];
    for (let i = 0; i < items.length; i++) results[i] = null;
    let lanes = width < items.length ? width : items.length;
    let next = lanes;

    async function lane(index) {
      for (; index < items.length; index = next++) {
        try {
          let value = items[index];
          for (let i = 0; i < stages.length; i++) {
            const stage = stages[i];
            value = await stage(value, items[index], index);
          }
          results[index] = value;
        } catch (error) {
          try {
            if (isOutOfMemory(error)) throw error;
            if (isFatal(error)) {
              next = items.length;
              return fail(deferred, error);
            }
            note("item-dropped", errorFields(error, file, site));
          } catch (worse) {
            // Only a full heap or stack gets here, so no function can be called.
            if (!exhaustion.happened) exhaustion.error = worse;
            exhaustion.happened = true;
            next = items.length;
            return;
          }
        }
      }
      if (--lanes === 0) deferred.resolve(results);
    }

    if (lanes === 0) deferred.resolve(results);
    for (let i = 0, count = lanes; i < count; i++) lane(i);
    return deferred.promise;
  }

  const START = [(thunk) => (typeof thunk === "function" ? thunk() : thunk)];

  function parallel(given, options, takesPromises, file) {
    const thunks = itemsOf(given, "parallel() needs an array of functions");
    for (let i = 0; i < thunks.length; i++) {
      const thunk = thunks[i];
      if (typeof thunk === "function") continue;
      if (takesPromises && isObject(thunk) && typeof thunk.then === "function") continue;
      throw misuse("parallel() needs a function, such as () => …, at index " + i, thunk);
    }
    if (options !== undefined && options !== null && (!isObject(options) || isArray(options))) {
      throw misuse("parallel() takes {concurrency} after its array", options);
    }
    const concurrency = options?.concurrency;
    if (concurrency !== undefined && !(isSafeInteger(concurrency) && concurrency > 0)) {
      throw misuse("The concurrency of parallel() must be a whole number above 0", concurrency);
    }
    return advance(thunks, START, concurrency ?? Infinity, file);
  }

  /** The `pipeline` of the script in `file`. */
  const pipelineFor = (file) =>
    function pipeline(given, ...stages) {
      try {
        const items = itemsOf(given, "pipeline() needs an array of items");
        for (let i = 0; i < stages.length; i++) {
          if (typeof stages[i] !== "function") {
            throw misuse("Stage " + (i + 1) + " of pipeline() must be a function", stages[i]);
          }
        }
        return advance(items, stages, Infinity, file);
      } catch (error) {
        return rejection(error);
      }
    };

  return { parallel, pipelineFor };
});
