"""Passes approval questions to the function given as `Runtime(approver=…)`."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from ...protocol.messages import Forward, GiveAnswer
from ...protocol.questions import Question
from .actor_system import ActorSystem

log = logging.getLogger("callboard")


class Approver:
    """Calls the function on the agent functions' threads, concurrently. Only `True` approves."""

    def __init__(self, function: Callable[[Question], object], system: ActorSystem) -> None:
        self._function = function
        self._system = system

    def consult(self, question: Question) -> None:
        self._system.functions.threads.pool.submit(partial(self._decide, question))

    def _decide(self, question: Question) -> Callable[[], None]:
        try:
            decision = self._function(question)
            if inspect.isawaitable(decision):
                loop = self._system.functions.threads.loop()
                decision = asyncio.run_coroutine_threadsafe(_awaited(decision), loop).result()
        except BaseException:
            log.warning("The approver raised, so %s is turned down.", question.id, exc_info=True)
            decision = False
        answer = GiveAnswer(question.id, decision is True, lambda _: None)
        return partial(self._system.tell, Forward(question.run_id, answer))


async def _awaited(decision: Awaitable[object]) -> object:
    return await decision
