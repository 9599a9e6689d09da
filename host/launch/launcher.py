"""Turning a request into a live run. All is checked first, so that bad input starts nothing."""

import dataclasses
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from pathlib import Path
from typing import get_args

from msgspec import UNSET
from msgspec.structs import replace

from ...actors.core.memo import Memo
from ...actors.core.opening import Opening
from ...actors.core.replay import Replay
from ...actors.routing.route import NO_MODEL, Roster, refuse_unmetered
from ...agents.project.agent_types import find_agent_type
from ...agents.project.definitions import load_agent_types
from ...protocol.catalog import Shelf
from ...protocol.control import ForkRun, Rerun, Resumed, ResumeRun, Start, StartTeam, Terms
from ...protocol.errors import BadInput, Refusal, suggest
from ...protocol.launch import TEAM_OPTIONS, Launch, new_run_id, options_of, with_options
from ...protocol.messages import Resume, Supersede
from ...protocol.provider_keys import learn_keys, without_keys
from ...protocol.run_state import TERMINAL, use_of_run
from ...protocol.settings import Secrets
from ...protocol.tasks import Setup
from ...protocol.turns import Access
from ...sandbox.git import worktrees
from ...sandbox.git.recording import may_be_in_git
from ...storage.reader import Reader, unless_deleted
from ...workflows.preflight import preflight, with_defaults, with_text_as_args
from ..live.actor_system import ActorSystem
from ..live.runs import LiveRuns
from ..project.deny_rules import load_deny_rules
from ..project.hooks import hooks_warning
from ..project.inputs import workspace_at
from ..project.settings import Project, settings_source
from ..project.skills import clear_copies, skills_of
from ..scripts.loader import LoadedScript
from .correction import plan_correction
from .fork import make_files, plan_fork, with_own_checkout
from .history import inherited_replies
from .limits import refuse_too_low
from .named_types import vet_named_types
from .resume import newest_of, plan_resume, same_work, wanted_launch
from .review import WORKFLOW, base_of
from .run_plugins import plugins_of
from .team_workflows import TeamWorkflows, refuse_if_owned
from .teams import cast_roles, goal_source, inheritance

_MOST_WARNINGS = 20
# A script that spells out `provider:model` for its tasks needs no default.
_NO_TOOLS = re.compile(r"""\btools['"]?\s*[:=]\s*[\[(]\s*[\])]""")
_SETS_BATCH = re.compile(r"""\bbatch['"]?\s*[:=]\s*[Ff]alse\b""")
_NAMES_A_MODEL = re.compile(r"""\bprovider\s*[:=]|\bmodel\s*[:=]\s*['"`][\w/-]+:""")


class Launcher:
    def __init__(self, system: ActorSystem, runs: LiveRuns, project: Project) -> None:
        self._system = system
        self._loader = system.loader
        self._runs = runs
        self._project = project
        self._settings = project.settings
        self._workspace = project.workspace
        self._reader = Reader(system.loader.root)
        clear_copies(system.loader.root)
        # Held from a run's lookup to its first commit, so that two callers cannot both start it.
        self.once = threading.Lock()
        self._workflows = TeamWorkflows(system, runs, self._settings, self._prepare, self.once)

    def start(self, request: Start | StartTeam, guest: bool) -> str:
        """Start a run. A `guest` is another process, whose run does not inherit the host's permissions."""
        if request.key is None:
            return self._start(request, guest)
        with self.once:
            return self._reader.run_of_key(request.key) or self._start(request, guest)

    def _start(self, request: Start | StartTeam, guest: bool) -> str:
        terms, workspace = request.terms, self._workspace_of(request.workspace)
        base = base_of(request)
        project = self._project.for_run(workspace, base, bool(terms.options.get("untrusted")))
        options = options_of(project.settings)
        if guest:
            options = replace(options, permissions="read", allow=(), web=False)
            if terms.options.get("model"):
                # The host's default agent and tiers must not silently override the guest's model.
                options = replace(options, default_agent=None, tiers={})
        if isinstance(request, StartTeam):
            options = replace(options, batch=False)
        if guest or not isinstance(request, StartTeam):
            options = replace(options, checks=(), isolated=False)
        options = with_options(options, terms.options)
        if isinstance(request, StartTeam):
            script = goal_source(request.goal)
        elif request.function is not None:
            if guest or request.function not in self._loader.functions.offered:
                raise BadInput("BAD_CALL", "Only a host's own program can start a function, with start().")
            script = self._loader.find(request.function, workspace)
        elif request.target is None:
            script = self._loader.read(request.source or "", manifest=request.manifest)
        else:
            script = self._loader.find(request.target, workspace)
        launch = Launch(
            run_id=new_run_id(),
            source=script.source,
            origin=script.origin,
            workspace=str(workspace),
            options=options,
            args=terms.args,
            catalog_name=script.name,
            key=request.key,
            generated=request.generated,
            cast=request.cast if isinstance(request, StartTeam) else None,
            check_outcome=request.check_outcome if isinstance(request, Start) else "silent",
            base=base,
            task_controls=True,
            later_tools=True,
        )
        return self._open(self._prepare(with_defaults(launch, terms.options), script, terms, project=project))

    def rerun(self, request: Rerun, guest: bool) -> str:
        target, terms, workspace = request.target, request.terms, self._workspace_of(request.workspace)
        names = self._loader.resolver.catalog(workspace).names()
        if target == "last" or target not in names:
            try:
                earlier = self._reader.launch(self._reader.find(target))
            except BadInput as error:
                if error.code != "UNKNOWN_RUN" or target == "last":
                    raise
                hint = suggest(target, names) or " `callboard list` shows the names."
                raise BadInput(error.code, f"{error.message} No workflow has that name.{hint}") from None
            refuse_if_owned(self._reader.brief(earlier.run_id), "Rerun")
            script = self._loader.read_stored(earlier)
        elif earlier := last_launch_of(self._reader, target, workspace):
            script = self._loader.find(target, workspace)
        else:
            return self._start(Start(terms, target, workspace=str(workspace)), guest)
        self._reader.refuse_uncertain_workspace(earlier.run_id)
        base = earlier.base and (base_of(Start(terms, WORKFLOW)) or earlier.base)
        untrusted = with_options(earlier.options, terms.options).untrusted
        project = self._project.for_run(workspace_at(earlier.workspace), base, untrusted)
        stored = replace(earlier.options, model=earlier.options.model or project.settings.model)
        launch = Launch(
            run_id=new_run_id(),
            source=script.source,
            origin=script.origin,
            workspace=str(workspace_at(earlier.workspace)),
            options=with_options(stored, terms.options),
            args=earlier.args if terms.args is UNSET else terms.args,
            catalog_name=script.name,
            source_run_id=earlier.run_id,
            generated=earlier.generated,
            needs_approval=earlier.needs_approval,
            cast=earlier.cast,
            moves=earlier.moves,
            plugin=earlier.plugin,
            base=base,
            task_controls=True,
            later_tools=True,
        )
        if script.name:
            launch = with_defaults(launch, terms.options)
        return self._open(self._prepare(launch, script, terms, project=project))

    def resume(self, request: ResumeRun) -> Resumed:
        refuse_if_owned(self._reader.brief(self._reader.find(request.run_id)), "Resume")
        self._let_pause_settle(newest_of(self._reader, self._reader.find(request.run_id)))
        with self.once:
            last = newest_of(self._reader, self._reader.find(request.run_id))
            if self._runs.is_live(last):
                return self._resume_live(request, last)
            plan = plan_resume(self._reader, self._loader, self._settings, request)
            if plan.how != "complete":
                refuse_too_low(self._reader, self._settings, request, last, plan.launch)
                left_open = not plan.replay and self._reader.brief(last).status not in TERMINAL
                close_old = (
                    (lambda: self._runs.amend(last, Supersede(plan.launch.run_id))) if left_open else None
                )
                self._open(
                    self._prepare(plan.launch, plan.found, request.terms, plan.memo, plan.replay, close_old)
                )
            return Resumed(plan.launch.run_id, plan.how)

    def fork(self, request: ForkRun) -> Resumed:
        refuse_if_owned(self._reader.brief(self._reader.find(request.run_id)), "Rerun")
        # The lock also keeps the original from being deleted meanwhile.
        with self.once:
            if request.key is not None and (known := self._reader.run_of_key(request.key)):
                return Resumed(known, "running")
            plan = plan_fork(self._reader, self._loader, self._settings, request)
            make = partial(make_files, self._reader, self._loader, plan.launch)
            return Resumed(
                self._open(self._prepare(plan.launch, plan.found, request.terms, plan.memo, None, make)),
                "forked",
            )

    def _resume_live(self, request: ResumeRun, run_id: str) -> Resumed:
        wanted, _ = wanted_launch(self._reader, self._loader, request, live=True)
        running = self._reader.launch(run_id)
        changed = with_options(running.options, request.terms.options) != running.options
        if changed or request.redo or request.only or not same_work(wanted, running):
            raise BadInput("RUN_IS_LIVE", f"{run_id} is still going, so it cannot be changed. Stop it first.")
        return Resumed(run_id, "lifted" if self._runs.ask(run_id, Resume) else "running")

    def _let_pause_settle(self, run_id: str) -> None:
        """If the run has paused itself, wait for its actor to exit. It then resumes from the store."""
        if (watch := self._runs.watches.get(run_id)) and self._reader.brief(run_id).paused_for:
            wait([watch.over])

    def take_up(self, run_id: str, lift: bool = False) -> bool:
        """Resume, unchanged, a run with no actor; `lift` also ends a pause. Returns whether it is live."""
        self._let_pause_settle(run_id)
        with self.once:
            if self._runs.is_live(run_id):
                return True
            brief = self._reader.brief(run_id)
            if brief.status in TERMINAL or brief.team_id or newest_of(self._reader, run_id) != run_id:
                return False
            if brief.paused_for and not lift:
                return False
            if brief.error is not None:
                # It was ending when its host died, so any amendment just ends it.
                self._runs.amend(run_id, Supersede(run_id))
                return False
            plan = plan_resume(
                self._reader, self._loader, self._settings, ResumeRun(Terms({}), run_id, stored=True)
            )
            by = plan.launch.approvals_by
            attended = None if by == "approver" and self._runs.has_approver else by is not None
            self._open(
                self._prepare(
                    plan.launch, plan.found, Terms({}, attended=attended), plan.memo, plan.replay, lift=lift
                )
            )
            return True

    def _open(self, opening: Opening) -> str:
        self._runs.start(opening, self._workflows)
        return opening.launch.run_id

    def _prepare(
        self,
        launch: Launch,
        script: LoadedScript,
        terms: Terms,
        memo: Memo | None = None,
        replay: Replay | None = None,
        just_before: Callable[[], object] | None = None,
        lift: bool = True,
        project: Project | None = None,
    ) -> Opening:
        if not launch.cast and (name := next(filter(terms.options.get, TEAM_OPTIONS), None)):
            raise BadInput(
                "BAD_CALL", f"`{name}` is for teams. A workflow's script asks for its checks and worktrees."
            )
        if self._settings.untrusted and not launch.options.untrusted:
            launch = replace(
                launch, options=with_options(launch.options, terms.options | {"untrusted": True})
            )
        workspace = Path(launch.workspace)
        project = project or self._project.for_run(workspace, launch.base, launch.options.untrusted)
        settings, servers = project.shared_with(self._project, launch)
        functions, options = self._system.function_names, launch.options
        if (
            missing := [name for name in launch.functions if name not in functions]
        ) and not options.rehearsal:
            raise BadInput(
                "MISSING_AGENTS",
                f"This run needs the function agents {', '.join(missing)}. Resume it in the program that has"
                " them, with runtime.resume(run_id) or Runtime(resume=True).",
            )
        with settings_source(workspace, launch.base) as (folder, base):
            unread: list[str] = []
            plugins = plugins_of(launch, folder, unread.append)
            types, unloaded = load_agent_types(
                str(folder), controls=launch.task_controls, plugins=plugins, script=launch.source.text
            )
            unloaded += unread
            deny = load_deny_rules(folder)
            warnings = [*hooks_warning(folder, plugins.own and plugins.own.root), *unloaded]
            if launch.base and launch.generated:
                # A model chose the base, and must not gain access to files by picking one with older rules.
                deny = (*deny, *load_deny_rules(workspace))
                secrets, hosts = settings.secrets, self._settings.secrets
                allowed = tuple(each for each in secrets.allow if each in hosts.allow)
                secrets = Secrets((*secrets.deny, *hosts.deny), allowed)
                settings = replace(settings, secrets=secrets, web=self._settings.web)
            access = Access(
                str(folder), "read", secrets=settings.secrets, deny=deny, data_root=str(self._loader.root)
            )
            skills, readable, types, skipped = skills_of(launch, access, plugins.every, types)
        warnings += skipped
        warnings += [
            f"The MCP server '{name}' is left out: the host did not start with this run's settings."
            for name in project.servers
            if name not in servers
        ]
        default = options.default_agent
        roster = Roster(
            functions,
            types,
            tuple(settings.acp),
            self._system.tool_names,
            servers,
            settings.free_agents,
            plugin_root=plugins.own and plugins.own.root,
            later_tools=launch.later_tools,
            skills=skills,
            readable=readable,
        )
        if not replay:
            learn_keys(os.environ)
            source, args = without_keys((launch.source, launch.args))
            launch = with_text_as_args(replace(launch, source=source, args=args))
            self._loader.check(preflight(launch, roster, settings, self._loader.checker))
            warnings += vet_named_types(launch, script, roster, self._loader, unloaded)
        own = (*functions, *settings.acp)
        if default and default not in own and not find_agent_type(types, default):
            known = [*own, *types]
            message = f"default_agent is '{default}', which is not an agent here.{suggest(default, known)}"
            raise BadInput("UNKNOWN_AGENT", f"{message} Known: {', '.join(known)}.")
        text = repr(launch.cast) if launch.cast else f"{launch.source.text} {launch.args}"
        named = [name for name in own if name == default or _quoted(name, text)]
        if script.starts_agents and not options.rehearsal:
            self._vet_agents(launch, roster, named)

        mode = "always" if terms.always_approve else settings.approval_mode
        python = launch.source.form == "python"
        asks = mode == "always" or (launch.generated and (python or mode != "never"))
        inherits = launch.needs_approval and (replay is not None or not self._granted_since(launch))
        # A team's approval covers the runs that belong to it.
        asks = not launch.owner and (inherits or (asks and not replay))
        needs_approval = asks or self._loader.grants.lacks(launch.source)
        attended = settings.attended if terms.attended is None else terms.attended
        # A person's verdict on a tool call must reach the child, whoever resumes the run.
        attended = attended or ((earlier := replay or memo) is not None and earlier.awaits_approvals)
        by_approver = terms.attended is None and self._runs.has_approver
        launch = replace(
            launch,
            functions=tuple(name for name in named if name in functions),
            tools=self._system.tool_names,
            servers=servers,
            deny=deny,
            plugin=plugins.own and plugins.own.name,
            needs_approval=needs_approval,
            approvals_by="approver" if by_approver else "person" if attended else None,
        )
        notes = [*script.warnings[:_MOST_WARNINGS], *warnings[:_MOST_WARNINGS]]
        roles = cast_roles(launch, roster, settings, notes.append) if launch.cast else {}
        if launch.cast and launch.has_own_checkout:
            self._loader.check(worktrees.vet(launch.workspace))
        for setup in roles.values():
            self._loader.check(self._system.agents[setup.kind].vet(setup))
            if setup.kind == "model" and setup.model and options.max_cost is not None:
                self._loader.check(self._system.vet_price(setup.model))
        if launch.fork and (replay or launch.ancestors):
            last = launch.run_id if replay else launch.ancestors[-1]
            launch = with_own_checkout(self._reader, self._loader, settings, launch, last)
        memo = Memo() if memo is None else memo
        own_settings = settings if launch.base or project is not self._project else None
        opening = Opening(launch, roster, tuple(notes), memo, replay, lift, terms.approved, roles)
        opening = dataclasses.replace(
            opening,
            settings=own_settings,
            base=base,
            records_files=may_be_in_git(launch.workspace),
            replies=inherited_replies(self._reader, launch),
        )
        if launch.only and not replay:
            opening = plan_correction(self._loader, opening, self._settings, script.function).opening
        if script.function:
            by_run = self._loader.functions.by_run
            by_run[launch.first_run_id] = by_run[launch.run_id] = script.function
        if just_before:
            just_before()
        if launch.cast and launch.ancestors and not replay:
            opening = dataclasses.replace(opening, inherited=inheritance(self._reader, launch))
        used = tuple(map(use_of_run, self._reader.open_workflows_of(replay.state))) if replay else ()
        return dataclasses.replace(opening, workflows=used)

    def _granted_since(self, launch: Launch) -> bool:
        """Whether the run that this one resumes, forks or reruns was a Python file that got its approval."""
        original = launch.fork.run_id if launch.fork else launch.source_run_id
        if not (earlier := launch.ancestors[-1] if launch.ancestors else original):
            return False
        source = self._reader.launch(earlier).source
        is_file = source.form == "python" and source.path is not None
        return is_file and not launch.generated and self._reader.brief(earlier).status != "denied"

    def _vet_agents(self, launch: Launch, roster: Roster, named: list[str]) -> None:
        """Fail early if the first task is sure to fail. `named` are the host's agents that the run names."""
        options, loader = launch.options, self._loader
        try:
            for name in named:
                refuse_unmetered(name, options, roster, lambda _: None)
        except Refusal as refusal:
            raise BadInput(refusal.code, refusal.message) from None
        # A run with other agents may never need a model, so the check is left to each call.
        if not (roster.functions or named):
            if options.model:
                tools = () if _NO_TOOLS.search(launch.source.text) else None
                batch = options.batch and not _SETS_BATCH.search(launch.source.text)
                loader.check(
                    self._system.agents["model"].vet(
                        Setup("model", model=options.model, tools=tools, batch=batch)
                    )
                )
            elif not options.tiers and not _NAMES_A_MODEL.search(launch.source.text):
                raise BadInput("NO_MODEL", NO_MODEL)
        if options.max_cost is not None and options.default_agent not in named:
            for model in filter(None, (options.model, *options.tiers.values())):
                loader.check(self._system.vet_price(model))

    def _workspace_of(self, given: str | None) -> Path:
        return self._workspace if given is None else workspace_at(given)


def last_launch_of(reader: Reader, name: str, workspace: Path) -> Launch | None:
    for run in reader.runs():
        with unless_deleted():
            launch = reader.launch(run.run_id) if run.source in get_args(Shelf) and not run.team_id else None
            if launch and (launch.catalog_name, launch.workspace) == (name, str(workspace)):
                return launch
    return None


def _quoted(name: str, text: str) -> bool:
    return any(f"{quote}{name}{quote}" in text for quote in "'\"`")
