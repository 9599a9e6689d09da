"""Checks the agent types that a script names in literals, before its first task is paid for."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec

from ...actors.routing.route import Roster, is_known_type, unknown_type_error
from ...protocol.errors import BadInput, CallboardError
from ...protocol.launch import Launch
from ...protocol.scripts import WOULD_FAIL, Mention
from ...sandbox.checker.pool import LINT_SECONDS
from ..scripts.loader import LoadedScript, ScriptLoader

_MOST_SHOWN = 10


def vet_named_types(
    launch: Launch, script: LoadedScript, roster: Roster, loader: ScriptLoader, skipped: list[str]
) -> list[str]:
    """Refuse unknown types, and give warnings for those that the script might finish without.

    `skipped` tells of the files that could not be loaded, which may be the cause.
    """
    mentions = list(_mentions(launch, script, loader))
    if any(optional and not is_known_type(each.text, roster) for _, each, optional in mentions):
        # Args that are too much for the checker only leave the warnings as they are.
        with suppress(BadInput):
            mentions = _mentions(launch, _given_args(launch, script, loader), loader)
    errors: dict[str, str] = {}
    warnings: dict[str, str] = {}
    for file, mention, optional in mentions:
        found = warnings if optional or not launch.later_tools else errors
        if len(found) < _MOST_SHOWN and not is_known_type(mention.text, roster):
            reason = unknown_type_error(mention.text, roster, brief=bool(found))
            found.setdefault(mention.text, f"{file}:{mention.line}:{mention.column}: {reason}")
    if errors:
        raise BadInput("UNKNOWN_AGENT", "\n".join((*errors.values(), *skipped[:_MOST_SHOWN])))
    return [WOULD_FAIL + each for each in warnings.values()]


def _given_args(launch: Launch, script: LoadedScript, loader: ScriptLoader) -> LoadedScript:
    """The script, with a loop over a list in the run's args no longer optional if that has an item."""
    source, args = script.source, None if launch.args is msgspec.UNSET else launch.args
    language = "python" if source.form == "python" else "javascript"
    function = f"sandbox.lint.{language}:names_given"
    call = loader.checker.call(function, source.text, source.file, args, seconds=LINT_SECONDS)
    types, workflows = msgspec.convert(loader.check(call), tuple[tuple[Mention, ...], tuple[Mention, ...]])
    return replace(script, agent_types=types, workflows=workflows)


def _mentions(
    launch: Launch, script: LoadedScript, loader: ScriptLoader
) -> Iterator[tuple[str, Mention, bool]]:
    """Each type with its file, in the script and in the workflows that it names."""
    yield from ((script.source.file, each, each.optional) for each in script.agent_types)
    sure_last = sorted(script.workflows, key=lambda each: not each.optional)
    for nested in {each.text: each for each in sure_last}.values():
        # A workflow that cannot be loaded yet may be written by an earlier task.
        with suppress(CallboardError):
            found = loader.check(loader.resolver.resolve(nested.text, launch.workspace, launch.source.path))
            file = found.runnable().file
            yield from ((file, each, each.optional or nested.optional) for each in found.agent_types)
