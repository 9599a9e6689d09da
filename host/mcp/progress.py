"""Follows a run during a tool call: asks the user its questions, and sends the client its progress."""

import asyncio
import time
from collections.abc import Callable

from ...protocol.base import Json
from ...protocol.control import AnswerQuestion
from ...protocol.errors import BadInput
from ...protocol.questions import Question
from ...protocol.run_state import open_questions
from ...protocol.views.batches import batch_phrases
from ...protocol.views.snapshot import Snapshot
from . import results
from .author_tool import Drafter
from .elicitation import Person
from .policy import SEND_AGAIN, McpPolicy
from .question_text import wording

_LOOK_SECONDS = 0.05
_RECHECK_SECONDS = 0.25
_HEARTBEAT_SECONDS = 5
_STILL_WRITING = "A model is writing it. workflow_manage(action='wait') on this runId leads to what it wrote."
_WRITES = "This run begins the writing of a workflow. Up to three more read-only runs follow, unasked.\n"


class ProgressReporter:
    """Only reads, so a wait that is cancelled or times out does not affect the run."""

    def __init__(self, policy: McpPolicy, drafter: Drafter) -> None:
        self._policy = policy
        self._reader = policy.reader
        self._drafter = drafter

    async def follow(
        self,
        person: Person,
        begin: Callable[[], str],
        wait: bool,
        *,
        for_answers: bool = False,
        offset: int = 0,
    ) -> str:
        """Follow a run and report on it. `begin` returns its id, and is called in the first round only.

        A question that the user does not answer here ends the wait. With `for_answers` the wait continues,
        since they may answer it elsewhere.
        """
        run_id = person.run_id or await asyncio.to_thread(begin)
        if await asyncio.to_thread(self._is_stray, run_id):
            return results.page(await asyncio.to_thread(self.account, run_id), offset)
        deadline, progress = person.deadline if wait else 0, _Progress(person)
        put_aside = False
        while True:
            person.run_id = run_id
            drafting = self._drafter.drafting_of(run_id)
            if drafting and drafting.sequel.done():
                if not isinstance(sequel := drafting.sequel.result(), str):
                    again = f"Call workflow_manage(action='wait', target='{run_id}')"
                    return results.page(sequel, offset, again)
                run_id = sequel
                continue
            run = await asyncio.to_thread(self._reader.brief, drafting.run_ids[-1] if drafting else run_id)
            if run.open_questions and not put_aside:
                if await self._put_question(person, run.run_id):
                    continue
                if not for_answers:
                    break
                put_aside = True
            elif put_aside and not run.open_questions:
                put_aside = False
            if time.monotonic() >= deadline or not (drafting or await asyncio.to_thread(self._is_going, run)):
                break
            await progress.tell(run)
            await asyncio.sleep(_LOOK_SECONDS)
        told = await asyncio.to_thread(self.account, run.run_id)
        if drafting and run.status != "denied":
            asked = {key: told[key] for key in ("questions", "next") if "questions" in told}
            told = {"runId": run_id, "status": "writing", "next": _STILL_WRITING} | asked
        return results.page(told, offset)

    def account(self, run_id: str) -> dict[str, Json]:
        run = self._policy.get(run_id).snapshot()
        if self._is_stray(run_id):
            return results.row(run) | {"next": SEND_AGAIN}
        if self._drafter.drafting_of(run_id) and not (run.questions or run.status == "denied"):
            # Its result is a scout's notes or an unchecked draft, and not what was asked for.
            return results.row(run) | {"next": _STILL_WRITING}
        return results.account(run, self._policy)

    def _is_stray(self, run_id: str) -> bool:
        """Whether it is an authoring run that this server did not start."""
        return not self._drafter.drafting_of(run_id) and self._policy.is_authoring(run_id)

    def _is_going(self, run: Snapshot) -> bool:
        if run.status == "interrupted":
            return self._policy.resumer.will_resume(run.run_id)
        return run.status == "running"

    def _is_open(self, question: Question) -> bool:
        return question.id in self._reader.state(question.run_id).questions

    async def _put_question(self, person: Person, run_id: str) -> bool:
        """Ask the user the run's oldest question. Returns False if it stays open."""
        state = await asyncio.to_thread(self._reader.state, run_id)
        if (question := next(iter(open_questions(state)), None)) is None:
            return False
        launch = await asyncio.to_thread(self._reader.launch, question.run_id)
        message = wording(question, launch, self._policy.settings.cost_currency)
        if question.kind == "run" and self._drafter.drafting_of(question.run_id):
            message = _WRITES + message
        typed = question.kind == "ask"
        asking = asyncio.create_task((person.answers if typed else person.approves)(message))
        try:
            while not (await asyncio.wait([asking], timeout=_RECHECK_SECONDS))[0]:
                if not await asyncio.to_thread(self._is_open, question):
                    return True
        finally:
            asking.cancel()
        if (answer := asking.result()) is None:
            return False
        try:
            await asyncio.to_thread(self._policy.host.request, AnswerQuestion(question.id, answer, typed))
        except BadInput as error:
            # An unknown one was answered elsewhere in the meantime.
            if error.code != "UNKNOWN_QUESTION":
                again = f"workflow_manage(action='wait', target='{run_id}') asks the person again."
                raise BadInput(error.code, f"{error.message} {again}") from None
        return True


class _Progress:
    """Sends progress notifications. MCP's value must increase and no total is known, so it is a counter."""

    def __init__(self, person: Person) -> None:
        self._context = person.context
        self._count = 0
        self._message = ""
        self._at = 0.0

    async def tell(self, run: Snapshot) -> None:
        counts = run.process.counts
        done = counts.total - counts.pending - counts.running
        message = f"{run.run_id}: {done} of {counts.total} ended, {counts.running} running"
        if run.batches:
            message += f", waiting for {', '.join(batch_phrases(run.batches))}"
        if phase := results.row(run).get("phase"):
            message += f" ({phase})"
        if message != self._message or time.monotonic() - self._at > _HEARTBEAT_SECONDS:
            self._count, self._message, self._at = self._count + 1, message, time.monotonic()
            await self._context.report_progress(self._count, None, message)
