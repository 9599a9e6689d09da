"""What the calling model may ask of a host. Every request that starts or drives a run passes here."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...protocol import control as c
from ...protocol.base import PERMISSIONS, Json
from ...protocol.errors import BadInput, suggest
from ...protocol.settings import with_settings
from ...protocol.values import clip
from ...protocol.views.next_step import LIMIT_FLAGS, RaiseLimit
from ...storage.reader import is_internal
from ...workflows.catalog import Catalog
from ..api.client import Client
from ..join_or_host import JoinOrHost
from ..launch.resume import newest_of
from ..project.inputs import load_settings, workspace_at
from .auto_resume import AutoResumer

_IMPOSED = ("permissions", "allow", "max_agents", "max_tokens", "max_cost", "max_members")
SEND_AGAIN = (
    "It is one step in the writing of a workflow, which only the server or command that began it can finish."
    " If that has ended, send the request again: run_workflow(request), or 'revise'."
)


class McpPolicy(Client):
    """The host API given to the model, limited to the options that the user started the server with."""

    def __init__(self, root: Path, workspace: Path, flags: Mapping[str, object]) -> None:
        super().__init__(root)
        self.reader = self._reader
        self.workspace = workspace_at(workspace)
        trust = {"untrusted": flags.get("untrusted")}
        self.settings = with_settings(load_settings(self.workspace, trust), flags, "callboard mcp")
        self.catalog = Catalog(root, self.workspace)
        self.host = JoinOrHost(root, self.workspace, slots=flags.get("slots"), ray=flags.get("ray"), **trust)
        """The host without this policy's limits, for passing on the person's own answers."""
        self.resumer = AutoResumer(self.reader, self.host, lambda run_id: self.excess(run_id) is None)
        imposed = {name: getattr(self.settings, name) for name in _IMPOSED}
        imposed |= {name: flags.get(name) for name in ("model", "batch")}
        imposed["web"] = self.settings.web.enabled
        self.options: dict[str, Json] = {name: value for name, value in imposed.items() if value is not None}
        usual = root == (self.workspace / ".callboard").resolve()
        self.command = "callboard" if usual else f"callboard --root {shlex.quote(str(root))}"
        """How the person calls this program from the workspace."""

    def request(self, request: c.Request) -> Any:
        match request:
            case c.Start() | c.StartTeam():
                python = isinstance(request, c.Start) and self._is_python(request.target)
                options = self.options if isinstance(request, c.Start) else self.options | {"batch": False}
                terms = self._terms(request.terms, options, python)
                return self._begin(replace(request, terms=terms, generated=True))
            case c.Rerun():
                return self._begin(self._rerun(request))
            case c.ForkRun():
                return self._fork(request)
            case c.ResumeRun():
                return self._resume(request)
            case c.OrderTeam(run_id):
                self._refuse_excess(run_id, "team instruct")
                self._refuse_unapproved(run_id)
            case c.Steering(run_id, "resume"):
                self._refuse_to_lift(run_id)
                if lifted := self.host.request(request):
                    self.resumer.mark(run_id)
                return lifted
            case c.GetSnapshot() | c.AwaitEnd():
                # Looking at a run never makes this process the host.
                return self.host.current.request(request)
            case c.AnswerQuestion():
                raise BadInput("NOT_ALLOWED", "Only the person answers a run's questions.")
            case _:
                pass
        return self.host.request(request)

    def _terms(self, asked: c.Terms, options: dict[str, Json], python: bool) -> c.Terms:
        approve = self.settings.approval_mode != "never"
        # `always_approve` holds for a person's own script too, and whatever the mode of a joined host.
        attended = approve or python or self.settings.attended
        return c.Terms(options, asked.args, approved=False, attended=attended, always_approve=approve)

    def _begin(self, request: c.Start | c.StartTeam | c.Rerun) -> str:
        self.resumer.mark(run_id := self.host.request(request))
        return run_id

    def start_authoring(self, request: c.Start, approved: bool) -> str:
        """Start an authoring script. It is not auto-resumed, since no later server would use its result."""
        terms = self._terms(request.terms, request.terms.options, python=False)
        if approved:
            terms = replace(terms, approved=True, attended=False)
        return self.host.request(replace(request, terms=terms, generated=True))

    def is_authoring(self, run_id: str) -> bool:
        return is_internal(self.reader.brief(run_id))

    def refuse_authoring(self, run_id: str) -> None:
        if self.is_authoring(run_id):
            raise BadInput("AUTHORING_RUN", f"{run_id} is of no use by itself. {SEND_AGAIN}")

    def run_named(self, target: str) -> str:
        """Find a run's id. The error also suggests workflows, since `target` could have meant one."""
        try:
            return self.reader.find(target)
        except BadInput as error:
            if error.code != "UNKNOWN_RUN":
                raise
            raise BadInput(
                "NO_SUCH_SCRIPT",
                f"There is no workflow or run '{clip(target, 100)}'.{suggest(target, self.catalog.names())}"
                " workflow_list and workflow_manage(action='runs') list them.",
            ) from None

    def _is_python(self, name: str | None) -> bool:
        file = self.catalog.names().get(name or "")
        return file is not None and file.path.suffix == ".py"

    def _rerun(self, request: c.Rerun) -> c.Rerun:
        target = request.target
        if target != "last" and target in self.catalog.names():
            return c.Rerun(self._terms(request.terms, self.options, self._is_python(target)), target)
        earlier = self.reader.launch(self.run_named(target))
        self.refuse_authoring(earlier.run_id)
        if earlier.workspace != str(self.workspace):
            raise self._beyond(earlier.run_id, f"works in {earlier.workspace}", "rerun")
        python = earlier.source.form == "python"
        return c.Rerun(self._terms(request.terms, self.options, python), earlier.run_id)

    def _resume(self, request: c.ResumeRun) -> c.Resumed:
        run_id = newest_of(self.reader, self.reader.find(request.run_id))
        self._refuse_to_lift(run_id)
        terms = self._terms(request.terms, {}, self.reader.launch(run_id).source.form == "python")
        request = replace(request, terms=terms, run_id=run_id, script=None, stored=True)
        resumed: c.Resumed = self.host.request(request)
        if resumed.how not in ("running", "complete"):
            self.resumer.mark(resumed.run_id)
        return resumed

    def _fork(self, request: c.ForkRun) -> c.Resumed:
        """A fork inherits its original's terms, and would get past its spending limit as a resume would."""
        run_id = self.reader.find(request.run_id)
        self._refuse_to_lift(run_id, "fork")
        terms = self._terms(request.terms, {}, self.reader.launch(run_id).source.form == "python")
        forked: c.Resumed = self.host.request(
            replace(request, terms=terms, run_id=run_id, script=None, stored=True)
        )
        self.resumer.mark(forked.run_id)
        return forked

    def excess(self, run_id: str) -> str | None:
        """How a stored run exceeds this server's permissions or limits, if it does."""
        launch, ours = self.reader.launch(run_id), self.settings
        theirs = launch.options
        if launch.workspace != str(self.workspace):
            return f"works in {launch.workspace}"
        if PERMISSIONS.index(theirs.permissions) > PERMISSIONS.index(ours.permissions):
            return f"has the permission '{theirs.permissions}'"
        if ours.permissions != "shell" and (more := [e for e in theirs.allow if e not in ours.allow]):
            return f"may run the commands {', '.join(map(repr, more))}"
        if ours.permissions != "shell" and (more := [e for e in theirs.checks if e not in ours.checks]):
            return f"runs the checks {', '.join(repr(shlex.join(each)) for each in more)}"
        if theirs.web and not ours.web.enabled:
            return "may use the web"
        for name in ("max_agents", "max_tokens", "max_cost"):
            limit, ceiling = getattr(theirs, name), getattr(ours, name)
            if ceiling is not None and (limit is None or limit > ceiling):
                return f"has {'no' if limit is None else 'a higher'} {name}"
        return None

    def _refuse_excess(self, run_id: str, command: str) -> None:
        if excess := self.excess(run_id):
            raise self._beyond(run_id, excess, command)

    def _refuse_unapproved(self, run_id: str) -> None:
        """Refuse orders to a team that awaits approval: they would add to the goal that the user saw."""
        if any(question.kind == "run" for question in self.reader.state(run_id).questions.values()):
            raise BadInput(
                "NOT_APPROVED",
                f"The person has not approved {run_id}, so nothing was sent. workflow_manage(action='wait')"
                " asks them. To change the goal, stop the team and start another.",
            )

    def _refuse_to_lift(self, run_id: str, command: str = "resume") -> None:
        self.refuse_authoring(run_id)
        self._refuse_excess(run_id, command)
        if self.reader.brief(run_id).paused_for == "budget":
            raise BadInput("BUDGET_REACHED", f"{run_id} has reached its limit. {self.how_to_raise(run_id)}")

    def how_to_raise(self, run_id: str) -> str:
        step = self.reader.brief(run_id).next_step
        flag = LIMIT_FLAGS[step.limit] if isinstance(step, RaiseLimit) else "a higher limit"
        return f"Only the person can raise it: `{self.command} resume {run_id}` with {flag}."

    def _beyond(self, run_id: str, excess: str, command: str) -> BadInput:
        return BadInput(
            "BEYOND_MANDATE",
            f"{run_id} {excess}, which this server was not given. Ask the person to use"
            f" `{self.command} {command} {run_id}`.",
        )
