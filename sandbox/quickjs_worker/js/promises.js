// What the engine must know of promises, and QuickJS has no hook for: whether anything waits on one,
// and which `wf.phase` the code that waits is in.
//
// `await` and `then` both read a promise's `constructor` first, so a getter there sees them all.
"use strict";

(function ({ getPrototypeOf, isFatal, isOutOfMemory, list, pinned, unbound }) {
  const NativePromise = Promise;
  const nativeThen = unbound(Promise.prototype.then);
  const withResolvers = Promise.withResolvers.bind(Promise);
  const eachOfMap = unbound(Map.prototype.forEach);
  const enqueue = queueMicrotask;

  /** For how many `await`s of plain values in a row a phase's code is told apart from its neighbours'. */
  const PLAIN_AWAITS = 8;

  const unobserved = pinned(new WeakSet());
  const fatalRejections = list();
  /** The error of each other rejected promise that nothing has waited on so far, oldest first. */
  const lost = pinned(new Map());
  let keepingLost = true;

  function newContext(value) {
    const context = { value, enter: () => void (current = context) };
    return context;
  }

  let current = newContext(undefined);
  let tracking = false;
  let attaching = false;

  /** As `then`, but it does not count as waiting on the promise. */
  function listen(promise, onValue, onError) {
    attaching = true;
    try {
      nativeThen(promise, onValue, onError);
    } finally {
      attaching = false;
    }
  }

  Object.defineProperty(Promise, Symbol.species, { configurable: false });
  Object.defineProperty(Promise.prototype, "constructor", {
    configurable: false,
    get() {
      if (attaching) return NativePromise;
      if (unobserved.delete(this)) lost.delete(this);
      // Reactions run in the order attached, so this one runs just before the waiting code goes on.
      if (tracking && this !== NativePromise.prototype) listen(this, current.enter, current.enter);
      return NativePromise;
    },
    set(_ignored) {},
  });

  /** Jobs run first in, first out: those queued from now on, and those they queue, follow this mark. */
  function mark(context, rounds) {
    enqueue(() => {
      current = context;
      if (rounds > 1) mark(context, rounds - 1);
    });
  }

  /** Run `body` so that `contextValue()` is `value` in it, and in all that it goes on to do. */
  function within(value, body) {
    const outer = current;
    current = newContext(value);
    // `await null` reads no `constructor`, so its jobs are fenced in by marks.
    mark(current, PLAIN_AWAITS);
    try {
      return body();
    } finally {
      current = outer;
      mark(outer, PLAIN_AWAITS);
    }
  }

  /** A promise to hand to the script, with its `resolve`. Reject it through `fail`. */
  function defer() {
    const deferred = withResolvers();
    unobserved.add(deferred.promise);
    return deferred;
  }

  function fail(deferred, error) {
    const { promise, reject } = deferred;
    if (isFatal(error) && unobserved.has(promise))
      fatalRejections[fatalRejections.length] = { promise, error };
    else keepIfLost(promise, error);
    reject(error);
  }

  function keepIfLost(promise, error) {
    if (keepingLost && unobserved.has(promise)) lost.set(promise, error);
  }

  /** Watch a new promise for a rejection that nothing handles, and give it back. */
  function follow(promise) {
    // A subclass has its own `constructor`, so waiting on it would go unseen.
    if (getPrototypeOf(promise) !== NativePromise.prototype) return promise;
    unobserved.add(promise);
    listen(promise, undefined, (error) => keepIfLost(promise, error));
    return promise;
  }

  function takeLost() {
    const errors = list();
    eachOfMap(lost, (error, promise) => {
      errors[errors.length] = error;
      lost.delete(promise);
    });
    return errors;
  }

  /** The first fatal error since the last look that nothing has awaited or caught, if there is one. */
  function takeUnhandled() {
    let found;
    for (let i = 0; i < fatalRejections.length && found === undefined; i++) {
      if (unobserved.has(fatalRejections[i].promise)) found = fatalRejections[i].error;
    }
    fatalRejections.length = 0;
    return found;
  }

  /** Make a function that returns a promise reject, as an async one would, where it throws. */
  const rejecting = (start) => (a, b) => {
    try {
      return start(a, b);
    } catch (error) {
      return rejection(error);
    }
  };

  function rejection(error) {
    // Thrown at once, or a loop that does not await would go on against a full heap.
    if (isOutOfMemory(error)) throw error;
    const deferred = defer();
    fail(deferred, error);
    return deferred.promise;
  }

  /** Wrap an async function, so that a fatal error in it is noticed even if nothing awaits it. */
  const watched = (start) => (a, b) => {
    const deferred = defer();
    nativeThen(start(a, b), deferred.resolve, (error) => fail(deferred, error));
    return deferred.promise;
  };

  return {
    contextValue: () => current.value,
    defer,
    fail,
    follow,
    ignoreNewRejections: () => void (keepingLost = false),
    rejecting,
    rejection,
    takeLost,
    takeUnhandled,
    trackContexts: () => void (tracking = true),
    watched,
    within,
  };
});
