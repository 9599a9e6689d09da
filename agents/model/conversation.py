"""The tool loop: one turn of one model, from the prompt to its final message."""

import asyncio
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, cast

from msgspec.structs import replace
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from ...protocol.base import Json
from ...protocol.errors import BadInput
from ...protocol.settings import Settings
from ...protocol.tasks import ShownImage
from ...protocol.turns import Answered, AskedCall, Checkpoint, Deferred, Failed, Said, Turn
from ...protocol.values import as_text, clip, parse_json, plain_json, well_formed
from ...sandbox.commands.background import commands_of
from ..channel import Channel
from ..project.skill_text import listing
from ..project.task_instructions import TaskInstructions
from ..tools.brief import lent_to_show
from ..tools.images import result_images
from ..tools.lent import Loan, lent_refusal
from ..tools.on_demand import USE_TOOL
from ..tools.skill import gives_skills
from ..tools.toolbox import Toolbox
from .checkpoints import StepProgress, checkpoint_after, results_of
from .client import ModelClient
from .gate import Gate
from .images import tool_content
from .instructions import NO_ANSWER, instructions_for, prompt, scoped_instructions
from .lost_commands import LostCommands
from .native_search import choose_search
from .repeats import FAIL_AT, Repeats
from .requester import Heard, Requester
from .transcript import answer_in, entry_of, filled_window, messages_of


class Conversation:
    _requester: Requester

    def __init__(
        self,
        turn: Turn,
        client: ModelClient,
        gate: Gate,
        toolbox: Toolbox,
        loan: Loan,
        channel: Channel,
        settings: Settings,
        project: TaskInstructions,
    ) -> None:
        self._turn = turn
        self._client = client
        self._toolbox = toolbox
        self._loan = loan
        self._channel = channel
        self._gate = gate
        self._settings = settings
        self._project = project
        self._max_turns = turn.setup.max_turns or settings.max_turns
        self._messages: list[ModelMessage] = [ModelRequest([UserPromptPart(well_formed(turn.prompt))])]
        history = [entry for entry in turn.history if entry.repair == turn.repair]
        self._checkpoint = history[-1].checkpoint if history else None
        self._collected = bool(history) and history[-1].collected
        if self._collected:
            self._checkpoint = replace(checkpoint_after((), waiting=True), resume=True, withdrawn=True)
        self._asked = history[-1].asked if history else ()
        self._history = history = [entry for entry in history if not entry.checkpoint]
        self._messages += messages_of(history)
        self._lost = LostCommands(turn, self._messages)
        earlier = () if turn.role else self._messages
        self._responses = [message for message in earlier if isinstance(message, ModelResponse)]
        """The responses that count against `max_turns`."""
        self._dismissed = False
        """Whether a call to a team's tool has ended the turn."""
        self._repeats = Repeats({tool.name for tool in turn.lent if tool.shows_usage})
        for entry, (before, message) in zip(history, itertools.pairwise(self._messages), strict=True):
            if entry.steers:
                self._repeats.reset()
            elif isinstance(before, ModelResponse) and isinstance(message, ModelRequest):
                self._repeats.add(_meant(before.tool_calls), message.parts)

    async def run(self) -> Answered | Failed | Deferred:
        if lost := [image.path for image in self._turn.images if not image.shown]:
            return Failed(f"The stored copy of {lost[0]} is lost. A resume makes it again.", resumable=True)
        await self._prepare()
        if self._collected:
            self._requester.learn_from_batch()
        resumed = True
        while True:
            parts: Sequence[ModelRequestPart] = ()
            last = self._messages[-1]
            # In a team, a steering message begins a new turn, however the last one ended.
            begins = resumed and self._turn.role and self._channel.steers
            if filled_window(last):
                # The window cut that response off. Discard it, trim the context, and ask again.
                if (full := await self._requester.make_room()) and not begins:
                    return full
            elif len(self._responses) < self._max_turns and self._requester.raise_cap_after(last):
                pass  # It used its token cap on reasoning, so ask again with a higher cap.
            elif isinstance(last, ModelResponse):
                if not begins and (end := self._ending(last)):
                    return end
                if calls := last.tool_calls:
                    parts = await (self._resume_step(calls) if resumed else self._step(calls))
                elif not self._channel.steers and last.state != "suspended":
                    parts = [UserPromptPart(prompt("nudge"))]
                if self._dismissed:
                    self._say(parts)
                    await self._channel.recorded()
                    return Answered(last.text or "")
            resumed = False
            await self._lead_in(parts)
            await self._channel.recorded()
            if stuck := self._stuck():
                return stuck
            commands = commands_of(self._turn.access)
            if commands.batched if commands else self._turn.setup.batch:
                return await self._requester.defer()
            heard = await self._requester.next()
            if isinstance(heard, Failed):
                return heard
            self._hear(heard)
            await self._channel.recorded()

    async def _prepare(self) -> None:
        turn = self._turn
        own, search = choose_search(self._toolbox.show(), turn, self._client, self._channel.report)
        files = () if turn.repair else await self._project.at_start()
        skills = listing(turn.access.skills) if any(map(gives_skills, own)) else ""
        has_tools = bool(own) and bool(self._toolbox.offered)  # `own` may only be the way to lent tools.
        instructions = instructions_for(turn, files, has_tools=has_tools, skills=skills)
        tools = (*own, *lent_to_show(self._loan))
        if turn.repair:
            # Do not enforce the schema in a repair, or the model could not reply NO_ANSWER.
            turn = replace(turn, setup=replace(turn.setup, output_schema=None))
        self._requester = Requester(
            turn,
            self._client,
            self._gate,
            self._channel,
            self._settings,
            self._messages,
            instructions,
            tools,
            search,
        )
        for entry, message in zip(self._history, self._messages[1:], strict=True):
            if entry.instructions:
                text = next(part.content for part in message.parts if isinstance(part, UserPromptPart))
                self._requester.context.instructions[str(text)] = entry.instructions
        if turn.role:
            # A resumed turn still needs the steering message that began it, so pin that.
            places = [] if turn.steers else [at for at, entry in enumerate(self._history, 1) if entry.steers]
            steered = [self._messages[at] for at in places[-1:]]
            self._requester.context.pinned = [
                part for message in steered if isinstance(message, ModelRequest) for part in message.parts
            ]

    def _ending(self, response: ModelResponse) -> Answered | Failed | None:
        """How the turn ends with this response, or None if it goes on."""
        name, text = self._client.name, answer_in(response)
        if response.finish_reason == "length":
            cap = self._requester.cap
            limit = f"the limit of {cap} tokens" if cap else "its token limit"
            remedy = "Ask for a shorter answer, or set a higher `maxTokens`."
            if cap and self._turn.setup.max_tokens is None:
                remedy = (
                    "Ask for a shorter answer, or raise `max_response_tokens`, which applies under a budget."
                )
            return Failed(
                f"The response of {name} was cut off at {limit}. {remedy}", text, limit_reached=True
            )
        if response.finish_reason == "content_filter":
            return Failed(f"{name} refused, or a content filter stopped it. Reword the task.", text)
        if response.finish_reason == "error":
            return Failed(f"{name} broke off its response with an error. Run the task again.", text)
        paused = response.state == "suspended"  # The provider goes on when it is sent this response.
        if self._turn.repair and not paused:
            if self._says_no_answer(text):
                return Failed(f"{name} found no answer in the reply to put into the format.")
            return Answered(text) if text else Failed(f"{name} gave no text when asked to repair its answer.")
        if not response.tool_calls and not self._channel.steers and not paused:
            if text or self._turn.role:
                return Answered(text)
            if len(self._responses) > 1 and _is_empty(self._responses[-2]):
                return Failed(f"{name} gave an empty response twice. Reword the task, or use another model.")
        if len(self._responses) >= self._max_turns:
            if self._turn.role and not response.tool_calls and not paused:
                return Answered(text)  # The waiting steering message gets a turn of its own.
            bound = "its `maxTurns`" if self._turn.setup.max_turns else "the `max_turns` setting"
            remedy = f"Split the task, or raise {bound}."
            return Failed(f"{name} had not finished after {self._max_turns} requests. {remedy}", text)
        return None

    def _says_no_answer(self, text: str) -> bool:
        """Whether a repair replied NO_ANSWER, perhaps inside JSON. The prompt or schema may use it too."""
        if text.strip() == NO_ANSWER:
            return True
        return NO_ANSWER in text and NO_ANSWER not in self._turn.prompt + as_text(
            self._turn.setup.output_schema
        )

    def _stuck(self) -> Failed | None:
        times, tools = self._repeats.cycle()
        if times < FAIL_AT:
            return None
        return Failed(
            f"{self._client.name} repeated the same calls ({clip(', '.join(tools), 200)})"
            f" with the same results {times} times in a row, though it was told to stop."
            " Reword the task, or use another model."
        )

    async def _lead_in(self, parts: Sequence[ModelRequestPart]) -> None:
        """Record what precedes a request: `parts`, the project's instructions for the files that those read,
        any steering messages, and last the team's briefing.
        """
        context, paths = self._requester.context, list(_paths_read(self._messages[-1], parts))
        try:
            files = await self._project.on_reading(paths, context.instruction_files()) if paths else ()
            briefing = [UserPromptPart(text)] if (text := await self._loan.briefing()) else []
        except asyncio.CancelledError:
            self._say(parts)
            raise
        if names := tuple(file.name for file in files):
            # A message of its own, since a file's content could pose as instructions within a tool's result.
            parts = [*parts, UserPromptPart(text := scoped_instructions(files))]
            context.instructions[text] = names
        if self._turn.repair or not self._channel.steers:
            self._say([*parts, *briefing], instructions=names)
            return
        steers = [UserPromptPart(well_formed(steer)) for steer in self._channel.steers]
        self._channel.steers = []
        self._repeats.reset()
        if (pinned := self._requester.context.pinned) is not None:
            pinned += steers
        self._say(parts, instructions=names)
        self._say([*steers, *briefing], steers=len(steers))

    def _say(
        self, parts: Sequence[ModelRequestPart], steers: int = 0, instructions: tuple[str, ...] = ()
    ) -> None:
        if not (message := self._lost.request(parts)).parts:
            return
        self._messages.append(message)
        self._requester.context.add(message)
        self._channel.say(Said(replace(entry_of(message, steers=steers), instructions=instructions)))

    def _hear(self, heard: Heard) -> None:
        response = heard.response
        self._messages.append(response)
        self._responses.append(response)
        entry = entry_of(response, repair=self._turn.repair)
        tools = tuple(call.tool_name for call in _meant(response.tool_calls))
        model = self._turn.setup.model
        unpriced = None if heard.price else self._client.prices.why_unknown(heard.usage)
        self._channel.say(
            Said(entry, model, heard.usage, response.text, tools, heard.price, heard.duration_ms, unpriced)
        )

    async def _resume_step(self, calls: Sequence[ToolCallPart]) -> Sequence[ToolReturnPart]:
        """Take up calls from before an interruption. One that may have begun never runs again."""
        checkpoint = self._checkpoint or _inferred_checkpoint(calls, self._asked)
        done = results_of(checkpoint) if checkpoint else []
        self._lost.add(_meant(calls[: len(done)] if checkpoint and checkpoint.waiting else calls))
        if checkpoint and checkpoint.resume:
            return await self._step(calls, done, checkpoint)
        why = prompt("not_run" if checkpoint and checkpoint.waiting else "outcome_unknown")
        return [*done, *(_result(call, why, "interrupted") for call in calls[len(done) :])]

    async def _step(
        self,
        calls: Sequence[ToolCallPart],
        done: Sequence[ToolReturnPart] = (),
        waited: Checkpoint | None = None,
    ) -> Sequence[ToolReturnPart]:
        """`done` has the results of the first calls, if those are over."""
        self._toolbox.watcher = progress = StepProgress(self._channel, done, waited)
        await self._run_all(calls[len(done) :], progress)
        self._repeats.add(_meant(calls), progress.results)
        return self._repeats.with_notice(progress.results)

    async def _run_all(self, calls: Sequence[ToolCallPart], progress: StepProgress) -> None:
        """Run tool calls in order. Consecutive read-only calls run concurrently."""
        readers = {tool.name for tool in self._toolbox.offered if tool.needs == "read"}
        for reads, neighbours in itertools.groupby(calls, lambda call: call.tool_name in readers):
            if reads:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self._run(call)) for call in neighbours]
                progress.add(*(task.result() for task in tasks))
            else:
                for call in neighbours:
                    progress.add(await self._run(call))

    async def _run(self, call: ToolCallPart) -> ToolReturnPart:
        [meant] = _meant([call])
        if self._toolbox.lends(meant.tool_name):
            return dataclasses.replace(await self._run_lent(meant), tool_name=call.tool_name)
        if self._dismissed:
            return _result(call, prompt("turn_ended"), "failed")
        try:
            arguments = _arguments(call)
        except BadInput as error:
            return _result(call, error.message, "failed")
        result = await self._toolbox.call(call.tool_name, arguments)
        outcome = "success" if result["ok"] else "failed"
        return _result(call, result["output"] or "(no output)", outcome, result_images(result))

    async def _run_lent(self, call: ToolCallPart) -> ToolReturnPart:
        """Call a team's tool.

        A refusal is marked "success" too: it says `ok: false` itself, and "failed" would escape its JSON
        twice.
        """
        try:
            arguments = _arguments(call)
        except BadInput as error:
            return _result(call, as_text(lent_refusal("SCHEMA_VIOLATION", error.message)), "success")
        outcome = await self._toolbox.call_lent(call.tool_name, arguments)
        self._dismissed |= outcome.ends_turn
        return _result(call, outcome.shown, "success")


def _is_empty(response: ModelResponse) -> bool:
    return not response.text and not response.tool_calls


def _arguments(call: ToolCallPart) -> dict[str, Json]:
    what, given = "The call's input", call.args or {}
    arguments = parse_json(given, what) if isinstance(given, str) else plain_json(given, what)
    if not isinstance(arguments, dict):
        raise BadInput("BAD_ARGUMENTS", f"{what} must be a JSON object.")
    return cast("dict[str, Json]", arguments)


def _meant(calls: Sequence[ToolCallPart]) -> list[ToolCallPart]:
    """The calls, with each `use_tool` as the call that it stands for."""
    meant = list(calls)
    for at, call in enumerate(calls):
        with suppress(BadInput):
            match _arguments(call) if call.tool_name == USE_TOOL else {}:
                case {"name": str(name), **rest} if isinstance(
                    given := rest.get("arguments", {}), dict | str
                ):
                    meant[at] = ToolCallPart(name, cast("dict[str, Json] | str", given), call.tool_call_id)
                case _:
                    pass
    return meant


def _paths_read(response: ModelMessage, results: Sequence[ModelRequestPart]) -> Iterator[str]:
    calls = _meant(response.tool_calls) if isinstance(response, ModelResponse) else ()
    for call, result in zip(calls, results, strict=False):
        if call.tool_name == "read" and isinstance(result, ToolReturnPart) and result.outcome == "success":
            yield str(_arguments(call).get("path", ""))


def _inferred_checkpoint(calls: Sequence[ToolCallPart], asked: Sequence[AskedCall]) -> Checkpoint | None:
    """The checkpoint of a wait that was stored with none. The results of earlier calls are lost.

    Of calls that are alike, any may be the one that waits, so only the last has surely not begun.
    """
    for at in reversed(range(len(calls))):
        with suppress(BadInput):
            if AskedCall(calls[at].tool_name, _arguments(calls[at])) in asked:
                unknown = [_result(call, prompt("outcome_unknown"), "interrupted") for call in calls[:at]]
                return replace(checkpoint_after(unknown, waiting=True), resume=True)
    return None


def _result(
    call: ToolCallPart,
    text: str,
    outcome: Literal["success", "failed", "interrupted"],
    images: Sequence[ShownImage] = (),
) -> ToolReturnPart:
    content = tool_content(well_formed(text), images)
    return ToolReturnPart(call.tool_name, content, call.tool_call_id, outcome=outcome)
