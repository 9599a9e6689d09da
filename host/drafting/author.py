"""Has a model write a workflow: a scout surveys the project, then an author drafts until one passes."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, cast

import msgspec
from msgspec import UNSET, structs

from ...actors.core.ledger import used_by
from ...protocol.base import Json
from ...protocol.capsule import (
    NAME_RULE,
    NO_LIMIT,
    PATTERNS,
    Capsule,
    CapsuleIntent,
    Provenance,
    read_capsule,
)
from ...protocol.catalog import Scope
from ...protocol.errors import BadInput, CallboardError
from ...protocol.launch import options_of, with_options
from ...protocol.run_state import TERMINAL
from ...protocol.settings import Settings
from ...protocol.tasks import Amount, TaskResult
from ...protocol.values import clip, well_formed
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader
from ..api.async_forms import on_a_thread
from ..api.handle import RunHandle
from ..api.host_api import HostApi, terms_of
from ..operations.catalog import Library, provenance
from ..project.inputs import load_settings, script_args, workspace_at
from ..runtime import Runtime
from .drafts import AuthoringFailed, Draft, Naming
from .rehearse import smoke, states_no_terms

ATTEMPTS = 3
MAX_REQUEST_CHARS = 100_000
_MOST_QUOTED_CHARS = 8000
_ENVELOPE = {"format": "dsh.workflow", "version": 1, "workflowApiVersion": 1, "minDshVersion": "0.1.0"}
_AUTHORS_KEYS = ("manifest", "source", "intent", "inputs", "requires")
_NEEDS_A_MODEL = (
    "Writing a workflow needs a real model, {}. Pass --model NAME, such as anthropic:claude-sonnet-5-5,"
    " or set CALLBOARD_MODEL."
)
_ONLY_PLACEHOLDERS = _NEEDS_A_MODEL.format("and a rehearsal gives only placeholders")


def guide() -> str:
    return _text("guide.md")


def author(
    host: HostApi,
    request: str,
    *,
    workspace: Path,
    name: str | None = None,
    revise: str | None = None,
    args: object = None,
    scope: Scope | None = None,
    replace: bool = False,
    on_run: Callable[[RunHandle], None] | None = None,
    **terms: Any,
) -> Draft:
    """Return a draft that passed lint and a rehearsal on `args`. Nothing is saved.

    With `revise` (a workflow's name, path or run), `request` describes the change. `scope` and `replace` say
    how the draft will be saved, so that it gets an unused name. `on_run` is called with each run as it
    starts, and may block. `terms` are those of `HostApi.start`; their limits cover all the runs together.

    Raises `BadInput` before anything is spent, and `AuthoringFailed` afterwards.
    """
    request, workspace, args = _vetted(request), workspace_at(workspace), script_args(args)
    trust = {"untrusted": terms.get("untrusted")}
    settings = host.settings if isinstance(host, Runtime) else load_settings(workspace, trust)
    runs = _Runs(host, workspace, settings, terms, on_run)
    old, origin, old_scope = (None, {}, None) if revise is None else _revised(host, workspace, revise)
    scope = scope or old_scope or "project"
    naming = Naming(host.root, workspace, scope, replace)
    if name is not None:
        naming.vet(name)
    elif old:
        name = naming.free(old.manifest.name)

    rejected: dict[str, Json] | None = None
    try:
        subject = f"\nIt is a change to a workflow: {old.manifest.description}\n" if old else ""
        survey = runs.result("scout", _prompt("scout", request=request, subject=subject))
        brief = _brief(request, str(survey), old, name, args, settings)
        repair = problems = ""
        for attempt in range(1, ATTEMPTS + 1):
            try:
                reply = runs.result("author", _prompt("author", **brief, repair=repair))
            except _Unreadable as unread:
                problems = clip(unread.problem, _MOST_QUOTED_CHARS)
                repair = _prompt("repair", draft=unread.text, problems=problems)
                rejected = rejected or (_ENVELOPE | {"source": unread.text} if unread.text.strip() else None)
                continue
            rejected = _capsule_fields(reply, old, name, naming)
            try:
                capsule = read_capsule(rejected, "The draft")
                tried = smoke(capsule, args, host.root, workspace, settings)
            except BadInput as error:
                problems = clip(error.message, _MOST_QUOTED_CHARS)
                repair = _prompt("repair", draft=_json(reply), problems=problems)
                continue
            most = min(capsule.manifest.max_agents, runs.options.max_agents)
            replaces = naming.replaces(capsule.manifest.name)
            made = provenance(**origin, replaces_workflow_name=capsule.manifest.name if replaces else None)
            return Draft(
                capsule=_signed(capsule, request, old, made),
                scope=scope,
                replaces=replaces,
                rehearsed_args=tried.args,
                rehearsed_agents=tried.agents,
                permissions=tried.permissions,
                allow=tried.allow,
                warnings=tried.warnings,
                attempts=attempt,
                run_ids=tuple(runs.ids),
                max_agents=most,
                max_concurrency=min(most, capsule.manifest.max_concurrency, settings.capacity.slots),
            )
        raise AuthoringFailed(
            "NO_VALID_DRAFT", f"None of {ATTEMPTS} drafts passed its checks. The last one:\n{problems}"
        )
    except CallboardError as error:
        if not runs.ids:
            raise
        failure = AuthoringFailed(error.code, error.message)
        failure.run_ids, failure.rejected = tuple(runs.ids), rejected
        raise failure from None


async def aauthor(
    host: HostApi, request: str, *, on_run: Callable[[RunHandle], None] | None = None, **keywords: Any
) -> Draft:
    """The async form of `author`. Cancelling it stops its runs. `on_run` is called on another thread."""
    cancelled, runs = threading.Event(), list[RunHandle]()

    def note(run: RunHandle) -> None:
        runs.append(run)
        if cancelled.is_set():
            raise CallboardError("CANCELLED", "The authoring was cancelled.")
        if on_run:
            on_run(run)

    def stop(_: object) -> None:
        cancelled.set()
        if runs:
            host.undoings.start(partial(runs[-1].stop, "The authoring that it belonged to was cancelled."))

    # It takes minutes, so other calls must not queue behind it.
    return await on_a_thread(partial(author, host, request, on_run=note, **keywords), stop)


class _Unreadable(Exception):
    """The author answered, but not with the JSON object that was asked for."""

    def __init__(self, text: str, problem: str) -> None:
        super().__init__(problem)
        self.text, self.problem = text, problem


class _Runs:
    """Runs the scout and each author attempt in turn, under one shared token and cost budget."""

    def __init__(
        self,
        host: HostApi,
        workspace: Path,
        settings: Settings,
        terms: dict[str, Any],
        on_run: Callable[[RunHandle], None] | None,
    ) -> None:
        self._host, self._workspace, self._settings, self._on_run = host, workspace, settings, on_run
        # A person waits for the draft, so `batch` and `notify` are only for the workflow's own run.
        self._terms = terms | {"permissions": "read", "allow": (), "batch": False, "notify": ()}
        self.options = with_options(options_of(settings), terms_of(**terms).options)
        if self.options.rehearsal:
            raise BadInput("NO_MODEL", _ONLY_PLACEHOLDERS)
        self._used = Amount()
        self.ids: list[str] = []

    def result(self, role: str, prompt: str) -> Json:
        # An ACP agent picks its own model, and refuses a tier.
        args = {"prompt": prompt, "tiered": self.options.default_agent not in self._settings.acp}
        terms: dict[str, Any] = self._terms | self._left()
        try:
            run = self._host.start(source=_text(f"{role}.js"), workspace=self._workspace, args=args, **terms)
        except BadInput as error:
            if error.code == "NO_MODEL":
                raise BadInput("NO_MODEL", _NEEDS_A_MODEL.format("and none is set")) from None
            raise
        self.ids.append(run.id)
        final = self._see_through(run)
        state = Reader(self._host.root).state(run.id)
        self._used += used_by(state, self._settings.cost_currency)
        if final.rehearsal:
            raise AuthoringFailed("NO_MODEL", _ONLY_PLACEHOLDERS)
        if final.paused_for == "budget":
            raise self._spent()
        if final.status != "completed":
            for task in state.tasks.values() if role == "author" and final.status == "failed" else ():
                result = task.result
                if result and self._is_bad_reply(result):
                    raise _Unreadable(result.final_text, result.error or "The reply is not a JSON object.")
            errors = (final.outcome and final.outcome.errors) or ()
            why = (errors and errors[0].message) or final.error or final.wait_reason or final.status
            raise AuthoringFailed("AGENT_FAILED", f"The {role} did not finish ({run.id}): {why}")
        return final.result

    def _see_through(self, run: RunHandle) -> Snapshot:
        final = None
        try:
            if self._on_run:
                self._on_run(run)
            return (final := run.wait())
        finally:
            # Stop it, or a later host could resume it and pay for an answer that nobody reads.
            if final is None or final.status not in TERMINAL:
                with suppress(CallboardError):
                    run.stop("The authoring that it belonged to has ended.")

    def _is_bad_reply(self, result: TaskResult) -> bool:
        """Whether the model gave a bad or empty reply, which is retried. A provider's error is not."""
        if result.status != "failed" or result.resumable:
            return False
        # Several requests mean that empty replies were retried; a refusal ends the task at the first.
        gave_up = 1 < (result.iterations or 0) < self._settings.max_turns
        return bool(result.final_text) or result.limit_reached or gave_up

    def _left(self) -> dict[str, float]:
        limits = {
            "max_tokens": (self.options.max_tokens, self._used.tokens),
            "max_cost": (self.options.max_cost, self._used.cost),
        }
        left = {key: most - used for key, (most, used) in limits.items() if most is not None}
        if any(amount <= 0 for amount in left.values()):
            raise self._spent()
        return left

    def _spent(self) -> AuthoringFailed:
        limits = {"--max-tokens": self.options.max_tokens, "--max-cost": self.options.max_cost}
        given = " or ".join(f"{flag} {most}" for flag, most in limits.items() if most is not None)
        return AuthoringFailed(
            "LIMIT_REACHED",
            f"After {self._used.tokens:,} tokens, the next request does not fit {given or 'the limit'}."
            " Try again with a higher limit.",
        )


def _vetted(request: str) -> str:
    if len(request) > MAX_REQUEST_CHARS:
        raise BadInput(
            "BAD_CALL", f"The request is over {MAX_REQUEST_CHARS:,} characters. Name files in it instead."
        )
    if not (request := well_formed(request.removeprefix("\ufeff").strip())):
        raise BadInput("BAD_CALL", "The request is empty. Say what the workflow should do.")
    return request


def _revised(host: HostApi, workspace: Path, target: str) -> tuple[Capsule, dict[str, str], Scope]:
    """Load the workflow to revise: its capsule, the revision's provenance fields, and its scope."""
    library = Library(host.root, workspace)
    old = library.load(target)
    origin = {"revision_of": old.manifest.name}
    with suppress(BadInput):
        return old, origin, "personal" if library.entries(target)[0].source == "personal" else "project"
    with suppress(BadInput):
        origin["from_run_id"] = host.get(target).id
    return old, origin, "project"


def _brief(
    request: str, survey: str, old: Capsule | None, name: str | None, args: Json, settings: Settings
) -> dict[str, object]:
    given = args is not UNSET and f"these args: {clip(_json(args), _MOST_QUOTED_CHARS)}"
    return {
        "guide": guide(),
        "request": request,
        "survey": survey,
        "revision": _prompt("revision", capsule=_json(_as_shown(old))) if old else "",
        "name_rule": NAME_RULE,
        "name": f" It must be `{name}`." if name else "",
        "max_agents": settings.max_agents,
        "slots": settings.capacity.slots,
        "patterns": ", ".join(PATTERNS),
        "args": given or "your first example, or else on `{}`",
    }


def _authors_part(fields: dict[str, Json]) -> dict[str, Json]:
    """Keep only the sections that the model may write. Provenance, in particular, is the host's."""
    return {key: fields[key] for key in _AUTHORS_KEYS if fields.get(key) is not None}


def _as_shown(old: Capsule) -> dict[str, Json]:
    """The capsule as the author sees it, without the filler limits of a plain script's manifest."""
    fields = _authors_part(msgspec.to_builtins(old))
    if states_no_terms(old.manifest):
        for key in ("readOnly", "maxAgents", "maxConcurrency"):
            del fields["manifest"][key]
    return fields


def _capsule_fields(
    reply: dict[str, Json], old: Capsule | None, name: str | None, naming: Naming
) -> dict[str, Json]:
    """Merge the reply over the original capsule, if any. Omitted keys are kept, and null removes one."""
    before: dict[str, Json] = msgspec.to_builtins(old) if old else {}
    fields = _authors_part(before | {"source": None} | reply)
    for key, section in fields.items():
        if isinstance(section, dict):
            merged: dict[str, Json] = before.get(key, {}) | section
            fields[key] = {inner: value for inner, value in merged.items() if value is not None}
    if isinstance(fields.get("manifest"), dict):
        manifest = cast("dict[str, Json]", fields["manifest"])
        if manifest.get("maxConcurrency") == NO_LIMIT and "maxAgents" in manifest:
            manifest["maxConcurrency"] = manifest["maxAgents"]
        manifest["name"] = name or naming.free(str(manifest.get("name") or ""))
    return _ENVELOPE | ({"minDshVersion": old.min_dsh_version} if old else {}) | fields


def _signed(capsule: Capsule, request: str, old: Capsule | None, made: Provenance) -> Capsule:
    first = (old.intent.original_request if old.intent else UNSET) if old else request
    intent = structs.replace(
        capsule.intent or CapsuleIntent(capsule.manifest.description), original_request=first
    )
    return structs.replace(capsule, intent=intent, provenance=made)


def _json(value: Json) -> str:
    return msgspec.json.encode(value).decode()


def _text(file: str) -> str:
    return (files("callboard.workflows") / "authoring" / file).read_text("utf-8")


def _prompt(template: str, /, **values: object) -> str:
    return Template(_text(f"{template}.md")).substitute(values)
