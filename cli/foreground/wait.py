"""Staying with a run to its end: its host, the signals that interrupt it, and the exit status."""

import os
import signal
from collections.abc import Generator
from contextlib import contextmanager, suppress
from types import FrameType

from ...host.join_or_host import JoinOrHost
from ...protocol.control import Steering, TakeUp
from ...protocol.errors import CallboardError, HostGone
from ...protocol.fold import TERMINAL
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader
from ..render.summary import limit_flag, result_text, status_of, summary
from ..render.text import command_for, count, say, say_json, short_id
from .ask import Prompter
from .follow import EventPrinter

_TICK_SECONDS = 0.2
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def attend(joiner: JoinOrHost, run_id: str, *, ours: bool, since: int, as_json: bool) -> int:
    """Give the exit status. A run that is not `ours` is only watched: a signal leaves it going."""
    reader, failure = Reader(joiner.host.root), None
    with _caught_signals() as caught, EventPrinter(reader, run_id, since) as follower:
        try:
            final = _see_through(joiner, run_id, ours, follower, caught)
        except CallboardError as error:
            failure = error
            if joiner.own:
                joiner.own.close()
            final = reader.snapshot(run_id)
    status = report(final, reader, as_json)
    if failure:
        say(f"Error: {failure}", err=True)
    if final.status not in TERMINAL:
        status = 128 + caught[0] if caught else 4 if final.paused_for and not failure else 1
    if ours and status_of(final) not in ("completed", "denied"):
        say(_way_on(final, command_for(reader.root)), err=True)
    if joiner.own and not (caught or failure):
        hand_over(joiner)
    return status


def report(final: Snapshot, reader: Reader, as_json: bool) -> int:
    say(summary(final, reader), err=True)
    with suppress(BrokenPipeError):
        if as_json:
            say_json(final.to_json())
        elif final.status == "completed":
            say(result_text(final))
    return {"completed": 0, "partial": 3}.get(status_of(final), 1)


def _see_through(
    joiner: JoinOrHost, run_id: str, ours: bool, follower: EventPrinter, caught: list[int]
) -> Snapshot:
    prompter = Prompter(joiner, follower)
    run = joiner.host.get(run_id)
    while True:
        try:
            final = run.wait(_TICK_SECONDS)
        except TimeoutError:
            if caught and not ours:
                return run.snapshot()
            if caught and joiner.own:
                joiner.own.close()
            elif caught:
                with suppress(HostGone):
                    joiner.host.request(Steering(run_id, "interrupt", "Its command was interrupted."))
            elif not prompter.attend():
                follower.redraw()
            continue
        if final.status in TERMINAL or final.paused_for or caught or not ours or joiner.own:
            return final
        if not joiner.request(TakeUp(run_id)):
            return joiner.host.get(run_id).snapshot()
        follower.show(f"Its host is gone; the run goes on in {'this' if joiner.own else 'another'} process.")
        run = joiner.host.get(run_id)


def hand_over(joiner: JoinOrHost) -> None:
    """Runs that joined this process finish their requests, and go on in their own."""
    if not joiner.own:
        return
    if others := [actor for actor in joiner.own.actors() if actor.kind in ("Run", "Team")]:
        say(f"Handing {count(len(others), 'joined run')} over, once their requests have ended…", err=True)
    with suppress(KeyboardInterrupt):
        joiner.own.drain()


def _way_on(run: Snapshot, program: str) -> str:
    name, lines = short_id(run.run_id), []
    if run.paused_for == "stalled":
        lines = [
            f"See why: {program} team show {name}",
            f"Say what to do: {program} team instruct {name} TEXT",
        ]
    more = f" {limit_flag(run)} MORE" if run.paused_for == "budget" else ""
    when = " once the provider takes requests again" if run.paused_for == "quota" else ""
    return "\n".join([*lines, f"To go on{when}, reusing what is finished: {program} resume {name}{more}"])


@contextmanager
def _caught_signals() -> Generator[list[int]]:
    caught: list[int] = []

    def note(number: int, _frame: FrameType | None) -> None:
        if caught and number == signal.SIGINT:
            # As safe as a kill, which loses nothing that has finished.
            os._exit(128 + number)
        caught.append(number)

    # Under nohup a hang-up is ignored, and stays so.
    wanted = [n for n in _SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    before = [signal.signal(number, note) for number in wanted]
    try:
        yield caught
    finally:
        for number, handler in zip(wanted, before, strict=True):
            signal.signal(number, handler)
