"""Prompts for a run's questions at the terminal. They can be answered from elsewhere too."""

import os
import select
import sys
import termios

import click

from ...host.join_or_host import JoinOrHost
from ...protocol.control import AnswerQuestion
from ...protocol.errors import BadInput, HostGone
from ...protocol.questions import Question
from ..render.summary import question_text
from ..render.text import say
from .follow import EventPrinter


def at_a_terminal() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    try:
        # Reading from the background would suspend the process, and with it every run that it hosts.
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return True


class Prompter:
    def __init__(self, host: JoinOrHost, printer: EventPrinter) -> None:
        self._host = host
        self._printer = printer
        self._shown: Question | None = None
        self._answered: set[str] = set()
        self._ended = False

    def attend(self) -> bool:
        """Show a question or read its answer, without blocking. Returns whether a prompt is showing."""
        open = [each for each in self._printer.questions() if each.id not in self._answered]
        if not open or self._ended or not at_a_terminal():
            self._shown = None
            return False
        # What is typed belongs to the question that was on the screen, even if that one has gone since.
        if self._shown and select.select([sys.stdin], [], [], 0)[0]:
            self._take(self._shown, os.read(sys.stdin.fileno(), 65_536))
        elif self._shown != open[0]:
            self._printer.clear()
            say(f"\n{question_text(open[0])}", err=True)
            self._prompt(open[0])
        return True

    def _prompt(self, question: Question) -> None:
        self._shown = question
        # What was typed before the question was on the screen must not answer it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        click.echo("Answer: " if question.kind == "ask" else "Approve? [y/n] ", nl=False, err=True)

    def _take(self, question: Question, typed: bytes) -> None:
        self._ended = not typed
        try:
            if text := typed.decode(errors="replace").strip():
                self._host.current.request(AnswerQuestion(question.id, text, typed=True))
                self._answered.add(question.id)
                self._shown = None
                return
        except (BadInput, HostGone) as error:
            say(str(error), err=True)
        self._prompt(question)
