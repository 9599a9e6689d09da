"""One turn with an outside agent: its process, its session and its prompts."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress

from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection

from ...protocol.base import Json
from ...protocol.errors import Refusal
from ...protocol.provider_keys import hide_keys
from ...protocol.settings import AcpCommand
from ...protocol.turns import Answered, Failed, Remarked, Turn, TurnEnd
from ...protocol.values import as_text, clip, well_formed
from ...sandbox.processes.shield import see_through
from ..channel import Channel
from ..model.instructions import prompt
from .calls import LENDER, string, table, tables
from .launch import AcpLaunch, plan_launch
from .permissions import AcpPermissions
from .process import AgentProcess
from .transcript import Transcript, read_past, recap

START_SECONDS = 120.0
"""The timeout of each request before the prompt. Dozens of agents may be starting on a few cores."""
_CANCEL_SECONDS = 0.4
_AUTH_REQUIRED = RequestError.auth_required().code
_STOPS = {
    "max_tokens": "reached its token limit",
    "max_turn_requests": "reached its limit of model requests",
    "refusal": "refused the task",
    "cancelled": "cancelled its own turn",
}


class _Unfit(Exception):
    """A protocol violation by the agent. The message continues a sentence that starts with its name."""


class AcpConversation:
    _peer: Connection

    def __init__(
        self, turn: Turn, command: AcpCommand, channel: Channel, gate: AcpPermissions, servers: list[Json]
    ) -> None:
        """`servers` are the MCP servers of its session."""
        self._servers = servers
        self._turn = turn
        self._command = command
        self._channel = channel
        self._gate = gate
        self._who = f"The ACP agent '{turn.setup.agent}'"
        self._past = read_past(turn.history)
        self._transcript = Transcript(channel, gate, turn.setup, self._past)
        self._process = AgentProcess()
        self._asked = ""
        """The method of the latest request."""
        self._prompting = False
        self._may_restore = True
        self._logins: list[str] = []
        """The ids of the authentication methods that are yet to be tried."""
        self._cancelled: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> TurnEnd:
        if self._past.answer is not None and not self._channel.steers:
            return Answered(self._past.answer)
        try:
            launch = await asyncio.to_thread(plan_launch, self._turn, self._command)
        except Refusal as refusal:
            return Failed(refusal.message, fatal=refusal.code == "AGENT_NOT_FOUND")
        self._gate.sealed = launch.sealed
        if launch.warning:
            self._channel.report(Remarked(launch.warning))
        end = await see_through(self._attempt(launch), self._cancel)
        if isinstance(end, Failed) and not end.fatal and self._restoring:
            # The process failed while restoring the old session, so try again with a new one.
            self._may_restore, self._process = False, AgentProcess()
            end = await see_through(self._attempt(launch), self._cancel)
        await self._channel.recorded()
        return end

    @property
    def _restoring(self) -> bool:
        return self._asked in ("session/resume", "session/load")

    def _cancel(self) -> None:
        if not self._cancelled.done():
            self._cancelled.set_result(None)
            self._process.hurry.set()

    async def _attempt(self, launch: AcpLaunch) -> TurnEnd:
        try:
            async with self._process.running(launch), Connection(self._handle, self._process) as self._peer:
                talk = asyncio.create_task(self._talk(launch.cwd))
                await asyncio.wait([talk, self._cancelled], return_when=asyncio.FIRST_COMPLETED)
                if self._prompting and not talk.done():
                    # The agent alone can end what it started outside its process group.
                    self._gate.withdraw()
                    with suppress(ConnectionError):
                        session = {"sessionId": self._transcript.session}
                        await self._peer.send_notification("session/cancel", session)
                    await asyncio.wait([talk], timeout=_CANCEL_SECONDS)
                talk.cancel()
                return await talk
        except (RequestError, _Unfit, OSError) as error:
            return self._failure(error)

    async def _talk(self, cwd: str) -> TurnEnd:
        opening = await self._open(cwd)
        transcript = self._transcript
        while True:
            steers, self._channel.steers = self._channel.steers, list[str]()
            transcript.prompted(steers)
            await self._channel.recorded()
            state = await self._gate.loan.briefing()
            text = hide_keys(well_formed("\n\n".join(filter(None, [*opening, *steers, state]))))
            asked = {"sessionId": transcript.session, "prompt": [{"type": "text", "text": text}]}
            self._prompting = True
            try:
                reply = await self._request("session/prompt", asked, None)
            finally:
                self._prompting = False
            end = self._outcome(string(reply.get("stopReason")))
            # What a cancelled agent had said so far is no answer, whatever reason it gives.
            transcript.flush(final=isinstance(end, Answered) and not self._cancelled.done())
            await self._channel.recorded()
            if not self._channel.steers or isinstance(end, Failed) or self._cancelled.done():
                return end
            opening = list(self._schema())

    def _outcome(self, stop: str) -> TurnEnd:
        text, rejected = self._transcript.answer, self._transcript.last_rejected
        if stop != "end_turn":
            why = _STOPS.get(stop, f"stopped for the unknown reason {clip(stop, 60)!r}")
            return Failed(f"{self._who} {why}.", text, limit_reached=stop.startswith("max_"))
        if text.strip() or self._turn.role:
            return Answered(text)
        after = f", after it was denied the '{rejected}' permission" if rejected else ""
        return Failed(f"{self._who} stopped without an answer{after}.")

    async def _open(self, cwd: str) -> list[str]:
        """Restore or create a session. Return what goes before new steering messages in its prompt."""
        hello: Json = {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}}
        reply = await self._request("initialize", hello, START_SECONDS)
        if (version := reply.get("protocolVersion")) != PROTOCOL_VERSION:
            raise _Unfit(f"speaks version {clip(as_text(version), 20)} of ACP, not {PROTOCOL_VERSION}")
        # A `terminal` method needs a person. Others may open a browser, so those with a key go first.
        methods = (each for each in tables(reply.get("authMethods")) if each.get("type") != "terminal")
        ids = filter(None, (string(each.get("id")) for each in methods))
        self._logins = sorted(ids, key=lambda name: "key" not in name.lower())
        past, place = self._past, {"cwd": cwd, "mcpServers": self._servers}
        if past.session and await self._restore(past.session, table(reply.get("agentCapabilities")), place):
            self._transcript.session = past.session
            if past.answer is not None:
                return list(self._schema())
            task = self._schema() if past.ever_answered else self._briefing()
            return [prompt("acp_continue"), *task, *past.unanswered]
        reply = await self._request("session/new", place, START_SECONDS)
        self._transcript.session = string(reply.get("sessionId"))
        if not self._transcript.session:
            raise _Unfit("gave no session id")
        if not past.session:
            return list(self._briefing())
        self._channel.report(Remarked(f"{self._who} could not continue a session, so a task began afresh."))
        if self._turn.role:
            # Earlier turns are finished, so repeat only the steering messages that had no answer.
            earlier = prompt("acp_recap", text=recap(self._turn.history))
            unfinished = [prompt("acp_afresh"), *past.unanswered] if past.answer is None else []
            return [*self._briefing(), earlier, *unfinished]
        return [*self._briefing(), prompt("acp_afresh"), *past.steers]

    async def _restore(self, session: str, offers: dict[str, Json], place: dict[str, Json]) -> bool:
        ways = {
            "session/resume": table(offers.get("sessionCapabilities")).get("resume") is not None,
            "session/load": offers.get("loadSession") is True,
        }
        for method, offered in ways.items():
            if offered and self._may_restore:
                with suppress(RequestError):
                    await self._request(method, place | {"sessionId": session}, START_SECONDS)
                    return True
        return False

    def _briefing(self) -> Iterator[str]:
        setup = self._turn.setup
        if self._turn.role is None:
            yield prompt("acp_task")
        if self._gate.sealed:
            yield prompt("may_read")
        yield setup.instructions.strip()
        yield setup.preloaded
        if lent := self._gate.loan.offered:
            yield prompt("acp_lent", server=LENDER, tools=", ".join(tool.name for tool in lent))
        yield self._turn.prompt
        yield from self._schema()

    def _schema(self) -> Iterator[str]:
        """The output schema, which goes with every prompt, since an ACP agent's answer gets no repair."""
        if (schema := self._turn.setup.output_schema) is not None:
            yield prompt("schema", schema=json.dumps(schema, ensure_ascii=False))

    async def _request(self, method: str, params: Json, seconds: float | None) -> dict[str, Json]:
        """Send a request. Authenticate only if refused: an agent lists its methods even when logged in."""
        while True:
            try:
                return await self._send(method, params, seconds)
            except RequestError as error:
                if error.code != _AUTH_REQUIRED or not await self._authenticate():
                    raise

    async def _authenticate(self) -> bool:
        while self._logins and not self._cancelled.done():
            with suppress(RequestError):
                await self._send("authenticate", {"methodId": self._logins.pop(0)}, START_SECONDS)
                return True
        return False

    async def _send(self, method: str, params: Json, seconds: float | None) -> dict[str, Json]:
        self._asked = method
        try:
            async with asyncio.timeout(seconds):
                return table(await self._peer.send_request(method, params))
        except TimeoutError:
            self._process.hurry.set()
            raise _Unfit(f"did not answer `{method}` within {seconds:g} seconds") from None

    async def _handle(self, method: str, params: Json, is_notification: bool) -> Json:
        """Handle a message from the agent.

        The SDK starts a task for each one, in order. Do not await before recording it, or the order is lost.
        """
        message = table(params)
        if method == "session/request_permission":
            return {"outcome": await self._permit(message)}
        if not is_notification:
            raise RequestError.method_not_found(method)
        if self._prompting:
            self._gate.loan.busy()
        # Outside a prompt, updates are a replay; those of another session are a sub-agent's.
        ours = self._prompting and message.get("sessionId") == self._transcript.session
        if method == "session/update" and ours:
            self._transcript.take(table(message.get("update")))
        return None

    async def _permit(self, request: dict[str, Json]) -> dict[str, Json]:
        if not self._prompting or self._cancelled.done():
            return {"outcome": "cancelled"}
        call = self._transcript.call(table(request.get("toolCall")))
        self._transcript.show(call)
        options = {string(each.get("kind")): each.get("optionId") for each in tables(request.get("options"))}
        needs = call.needs
        # Never choose "allow always": it would outlast this task, and the agent would not ask again.
        call.rejected = not await self._gate.admits(call, possible="allow_once" in options)
        if call.rejected:
            self._transcript.reject(needs)
        choice = options.get("reject_once" if call.rejected else "allow_once")
        if choice is None or self._cancelled.done():
            return {"outcome": "cancelled"}
        return {"outcome": "selected", "optionId": choice}

    def _failure(self, error: Exception) -> Failed:
        process, text = self._process, self._transcript.text
        self._transcript.flush()
        fatal = self._asked != "session/prompt" and not self._restoring
        if isinstance(error, RequestError):
            said = clip(f"{error} {as_text(error.data)}" if error.data else str(error), 800).rstrip(".")
            what = f"answered `{self._asked}` with an error: {said}"
            if error.code == _AUTH_REQUIRED:
                fatal = True
                what = (
                    f"needs authentication ({said}). Log in with the program itself, or name its key's "
                    f"variable in `pass_env` under [acp.{self._turn.setup.agent}]"
                )
        elif isinstance(error, _Unfit):
            what = str(error)
        elif not isinstance(error, ConnectionError):
            what = f"could not be started: {error}"
        elif process.fault:
            what = process.fault
        else:
            code = process.exit_code
            how = f"was killed by signal {-code}" if code and code < 0 else f"exited with status {code}"
            what = f"{'closed its output' if code is None else how} before it answered `{self._asked}`"
        words = f" Its last output: {process.last_words}" if process.last_words else ""
        return Failed(well_formed(f"{self._who} {what}.{words}"), text, fatal)
