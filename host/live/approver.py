"""Putting approvals to a host's own function."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from ...actors.supervisor import Forward
from ...protocol.messages import GiveAnswer
from ...protocol.questions import Question
from .actor_system import ActorSystem

log = logging.getLogger("callboard")


class Approver:
    """Calls it where function agents run, each question at once. Only `True` approves."""

    def __init__(self, function: Callable[[Question], object], system: ActorSystem) -> None:
        self._function = function
        self._system = system

    def consult(self, question: Question) -> None:
        self._system.functions.pool.submit(partial(self._decide, question))

    def _decide(self, question: Question) -> Callable[[], None]:
        try:
            verdict = self._function(question)
            if inspect.isawaitable(verdict):
                loop = self._system.functions.function_loop()
                verdict = asyncio.run_coroutine_threadsafe(_awaited(verdict), loop).result()
        except BaseException:
            log.warning("The approver raised, so %s is turned down.", question.id, exc_info=True)
            verdict = False
        answer = GiveAnswer(question.id, verdict is True, lambda _: None)
        return partial(self._system.tell, Forward(question.run_id, answer))


async def _awaited(verdict: Awaitable[object]) -> object:
    return await verdict
