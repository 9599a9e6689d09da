"""A bounded pool of script processes. An idle script gives up its process, and is replayed when needed."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress

from ...protocol.ports import Engine, Script
from ...protocol.scripts import Boot, Call, Delivery, Fault, ScriptGone, ScriptReport, Step
from .run_ahead import RunAhead

PATIENCE_SECONDS = 1.0
"""An idle script is evicted once it has been idle this long, or another has waited this long."""
_LOOKS = 10
_BATCH = 64
_REREAD_SECONDS = 0.05
# A script with many replies costs more to replay, so each reply makes it count as more recently active.
_SECONDS_A_REPLY = 0.001


class Workers:
    """The `Engine` port. Any thread may call it, and one lock guards it and its scripts."""

    def __init__(
        self,
        engine: Engine,
        loop: asyncio.AbstractEventLoop,
        most: int,
        recall: Callable[[str], list[Delivery]],
    ) -> None:
        """`recall` reads all that a run has delivered to its script from the store."""
        self.engine = engine
        self.loop = loop
        self.recall = recall
        self.lock = threading.RLock()
        self.holding: set[_Pooled] = set()
        self.waiting: dict[_Pooled, float] = {}
        """Since when, the oldest first."""
        self._most = most
        self._look_due = False

    def start(self, boot: Boot, report: Callable[[ScriptReport], None]) -> Script:
        script = _Pooled(self, boot, report)
        with self.lock:
            self.want(script)
        return script

    def want(self, script: "_Pooled") -> None:
        if script in self.holding:
            return
        if script.aborted:
            # Go to the front: an aborted script has only a moment to see the stop.
            self.waiting = {script: -math.inf} | {k: v for k, v in self.waiting.items() if k is not script}
        else:
            self.waiting.setdefault(script, time.monotonic())
        self.share_out()

    def share_out(self) -> None:
        while self.waiting and len(self.holding) < self._most:
            script = next(iter(self.waiting))
            del self.waiting[script]
            self.holding.add(script)
            script.wake()
        if self.waiting and not self._look_due:
            self._look_due = True
            with suppress(RuntimeError):  # The host has closed.
                self.loop.call_soon_threadsafe(self._make_room)

    def _make_room(self) -> None:
        with self.lock:
            long_ago = time.monotonic() - PATIENCE_SECONDS
            quiet = [script for script in self.holding if script.is_quiet]
            quiet.sort(key=lambda script: script.quiet_since + _SECONDS_A_REPLY * (script.heard or 0))
            leaving = sum(script.leaving for script in self.holding)
            for since, script in zip(list(self.waiting.values())[leaving:], quiet, strict=False):
                if min(since, script.quiet_since) <= long_ago:
                    script.fall_asleep()
            self._look_due = bool(self.waiting)
            if self._look_due:
                self.loop.call_later(PATIENCE_SECONDS / _LOOKS, self._make_room)


class _Pooled:
    """A `Script` whose process may be evicted and restarted without its run noticing."""

    def __init__(self, workers: Workers, boot: Boot, report: Callable[[ScriptReport], None]) -> None:
        self._workers = workers
        self._boot = boot
        self._report = report
        self._script: Script | None = None
        self._unanswered: deque[Sequence[Delivery] | Fault] = deque()
        """The requests whose steps its run has not had. A new process gets them again."""
        self._ahead = RunAhead(boot.successors or {})
        self._owed = self._to_swallow = 0
        """Steps that its process has yet to report, and how many of those are replays to discard."""
        self._last_call: Call | None = None
        self._last_replayed: Call | None = None
        self.aborted = self._closed = self._gone = False
        self._failure: ScriptGone | None = None
        self.heard: int | None = None
        """How many replies it has taken. None before its first step."""
        self.quiet_since = 0.0
        self.leaving = False

    @property
    def is_quiet(self) -> bool:
        return self._script is not None and not (self._owed or self.leaving or self.aborted or self._closed)

    def deliver(self, deliveries: Sequence[Delivery]) -> None:
        for batch in _batches(deliveries):
            self._ask(batch)

    def abort(self, fault: Fault) -> None:
        self.aborted = True
        self._ask(fault)

    def close(self) -> None:
        with self._workers.lock:
            self._closed = True
            if self._script:
                self._script.close()
            elif self not in self._workers.holding:
                self._end(ScriptGone())

    def _ask(self, request: Sequence[Delivery] | Fault) -> None:
        with self._workers.lock:
            if self._closed or self._gone:
                return
            ahead = self._ahead
            self._unanswered.append(request)
            if ahead.unconfirmed:
                if isinstance(request, Fault) or not ahead.confirms(request):
                    self.fall_asleep()
                    return
                if ahead.held:
                    self._pass_on(ahead.held.popleft())
            elif self._script is None or self.leaving:
                self._workers.want(self)
                return
            else:
                self._send(request)
                if isinstance(request, Fault):
                    return
                ahead.sent(request)
            for guess in () if self.aborted else ahead.guesses():
                self._send((guess,))

    def _send(self, request: Sequence[Delivery] | Fault) -> None:
        assert self._script
        self._owed += 1
        if isinstance(request, Fault):
            self._script.abort(request)
        else:
            self._script.deliver(request)

    def fall_asleep(self) -> None:
        assert self._script
        if self._ahead.unconfirmed:
            self._ahead.give_up()
        self.leaving = True
        self._script.close()

    def wake(self) -> None:
        workers = self._workers
        if not self.heard:
            self._begin(())
        else:
            reading = asyncio.to_thread(workers.recall, self._boot.stream)
            asyncio.run_coroutine_threadsafe(reading, workers.loop).add_done_callback(self._recalled)

    def _recalled(self, read: Future[list[Delivery]]) -> None:
        with self._workers.lock:
            if self._closed or read.cancelled():
                self._end(ScriptGone())
            elif error := read.exception():
                self._end(
                    ScriptGone(f"{self._boot.source.file}: its replies could not be read again: {error}")
                )
            elif len(read.result()) < (self.heard or 0):
                # Reused results reach a script ahead of their commit, which is on its way.
                loop = self._workers.loop
                loop.call_soon_threadsafe(loop.call_later, _REREAD_SECONDS, self.wake)
            else:
                self._begin(read.result()[: self.heard])

    def _begin(self, delivered: Sequence[Delivery]) -> None:
        self._owed, self._last_replayed = 1, None
        batches = _batches(delivered)
        self._to_swallow = 0 if self.heard is None else 1 + len(batches)
        self._script = self._workers.engine.start(self._boot, self._reported)
        for request in (*batches, *self._unanswered):
            self._send(request)

    def _reported(self, report: ScriptReport) -> None:
        with self._workers.lock:
            if isinstance(report, Step):
                if not self.leaving:
                    self._stepped(report)
            elif (self.leaving or self._ahead.unconfirmed) and not (self._closed or self._failure):
                # A wrong guess may have ended it.
                if self._ahead.unconfirmed:
                    self._ahead.give_up()
                self._script, self.leaving = None, False
                self._workers.holding.discard(self)
                if self._unanswered:
                    self._workers.want(self)
                self._workers.share_out()
            else:
                self._end(self._failure or report)

    def _stepped(self, step: Step) -> None:
        self._owed -= 1
        self.quiet_since = time.monotonic()
        if self._to_swallow:
            self._to_swallow -= 1
            self._last_replayed = _last_call(step) or self._last_replayed
            if not self._to_swallow and self._last_replayed != self._last_call and self._script:
                self._failure = ScriptGone("Its replay ended on another call.", diverged=True)
                self._script.close()
        elif self._ahead.unconfirmed and not self._unanswered:
            self._ahead.held.append(step)
        elif not self._failure:
            self._pass_on(step)

    def _pass_on(self, step: Step) -> None:
        if self.heard is not None and self._unanswered:
            self._unanswered.popleft()
        self.heard, self._last_call = step.delivered, _last_call(step) or self._last_call
        self._report(step)

    def _end(self, gone: ScriptGone) -> None:
        workers = self._workers
        workers.holding.discard(self)
        workers.waiting.pop(self, None)
        self._script = None
        if not self._gone:
            self._gone = True
            self._report(gone)
        workers.share_out()


def _last_call(step: Step) -> Call | None:
    return next((each for each in reversed(step.outputs) if isinstance(each, Call)), None)


def _batches(deliveries: Sequence[Delivery]) -> list[Sequence[Delivery]]:
    """Split deliveries, since a long replay in one step could exceed the limit on a step's output."""
    return [deliveries[at : at + _BATCH] for at in range(0, len(deliveries), _BATCH)]
