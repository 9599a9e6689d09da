"""Waits in the foreground for a run to end: handles signals and a dead host, and gives the exit status."""

import os
import shlex
import signal
from collections.abc import Generator
from contextlib import contextmanager, suppress
from types import FrameType

from ...host.join_or_host import JoinOrHost
from ...protocol.control import Steering
from ...protocol.errors import CallboardError, HostGone
from ...protocol.run_state import TERMINAL
from ...protocol.views.review import review_of
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader
from ..group import quiet_asked, ray_asked, slots_asked
from ..render.review_formats import format_asked, say_review
from ..render.summary import next_step_text, result_text, status_of, summary
from ..render.text import command_for, count, say, say_json
from .ask import Prompter
from .follow import EventPrinter

GATE_FAILED = 5
"""The exit status of a review with a finding as severe as its `--fail-on`."""
_TICK_SECONDS = 0.2
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def attend(host: JoinOrHost, run_id: str, *, ours: bool, since: int, as_json: bool) -> int:
    """Wait for the run, and return the exit status. A signal does not interrupt a run that is not `ours`."""
    reader, failure = Reader(host.root), None
    with _caught_signals() as caught, EventPrinter(reader, run_id, since, quiet_asked()) as printer:
        try:
            final = _wait_for_end(host, run_id, ours, printer, caught)
        except CallboardError as error:
            failure = error
            if host.own:
                host.own.close()
            final = reader.snapshot(run_id)
    status = report(final, reader, as_json)
    if failure:
        say(f"Error: {failure}", err=True)
    if final.status not in TERMINAL:
        status = 128 + caught[0] if caught else 4 if final.paused_for and not failure else 1
    if ours and (advice := next_step_text(final, command_for(reader.root), _cluster_flags())):
        say(advice, err=True)
    if host.own and not (caught or failure):
        hand_over(host)
    return status


def _cluster_flags() -> str:
    ray, slots = ray_asked(), slots_asked()
    if not ray:
        return " --no-ray" if ray is False else ""
    return f" --ray {shlex.quote(ray)}{f' --slots {slots}' if slots else ''}"


def report(final: Snapshot, reader: Reader, as_json: bool) -> int:
    say(summary(final, reader), err=True)
    with suppress(BrokenPipeError):
        if as_json:
            say_json(final.to_json())
        elif form := format_asked():
            say_review(final, form)
        elif final.status == "completed":
            say(result_text(final))
    return exit_status(final)


def exit_status(final: Snapshot) -> int:
    if (review := review_of(final)) and review.blocking:
        return GATE_FAILED
    return {"completed": 0, "partial": 3}.get(status_of(final), 1)


def _wait_for_end(
    host: JoinOrHost, run_id: str, ours: bool, printer: EventPrinter, caught: list[int]
) -> Snapshot:
    prompter = Prompter(host, printer)
    run = host.get(run_id)
    while True:
        try:
            final = run.wait(_TICK_SECONDS)
        except TimeoutError:
            if caught and not ours:
                return run.snapshot()
            if caught and host.own:
                host.own.close()
            elif caught:
                with suppress(HostGone):
                    host.current.request(Steering(run_id, "interrupt", "Its command was interrupted."))
            elif not prompter.attend():
                printer.redraw()
            continue
        if final.status in TERMINAL or final.paused_for or caught or not ours or host.own:
            return final
        if not host.take_over(run_id):
            return host.get(run_id).snapshot()
        printer.show(f"Its host is gone; the run goes on in {'this' if host.own else 'another'} process.")
        run = host.get(run_id)


def hand_over(host: JoinOrHost) -> None:
    """Before this host exits, drain the runs of other commands, which then resume in their own process."""
    if not host.own:
        return
    if others := [actor for actor in host.own.actors() if actor.kind in ("Run", "Team")]:
        say(f"Handing {count(len(others), 'joined run')} over, once their requests have ended…", err=True)
    with suppress(KeyboardInterrupt):
        host.own.drain()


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
