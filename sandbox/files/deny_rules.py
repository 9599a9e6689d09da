"""Applies the `permissions.deny` rules of Claude Code, such as `Read(./.env)` or `Bash(curl:*)`."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from .shell_words import commands_in, unwrapped

_OUR_TOOLS = {
    "Read": ("read", "list", "search"),
    "Glob": ("list",),
    "LS": ("list",),
    "Grep": ("search",),
    "Edit": ("write", "edit"),
    "MultiEdit": ("edit",),
    "Write": ("write",),
    "Bash": ("shell",),
    "WebFetch": ("web_fetch",),
    "WebSearch": ("web_search",),
    "Skill": ("skill",),
}


class DenyRule(NamedTuple):
    text: str
    """The rule as it was written."""
    tool: str
    pattern: str | None
    """None if the rule denies the whole tool."""

    @property
    def reason(self) -> str:
        return (
            f"the project's rule {self.text} denies it. "
            "Only the user can lift that, under permissions.deny in .claude/settings.json."
        )


def parse_rules(rules: Iterable[str]) -> Iterator[DenyRule]:
    for text in rules:
        tool, _, rest = text.strip().partition("(")
        pattern = rest.removesuffix(")").strip()
        yield DenyRule(text, tool.strip(), None if pattern in ("", "*", "domain:*") else pattern)


def why_tool_denied(rules: Iterable[str], tool: str) -> str | None:
    """Why a rule for a whole tool or a whole MCP server denies this tool, or None."""
    for rule in parse_rules(rules):
        server = rule.tool.startswith("mcp__") and tool.startswith(f"{rule.tool}__")
        if not rule.pattern and (
            server or tool in _OUR_TOOLS.get(rule.tool, ()) or fnmatchcase(tool, rule.tool)
        ):
            return rule.reason
    return None


def why_skill_denied(rules: Iterable[str], names: Collection[str]) -> str | None:
    """Why a rule such as `Skill(deploy)` or `Skill(deploy *)` denies the skill that has these names."""
    for rule in parse_rules(rules):
        pattern = (rule.pattern or "*").removeprefix("/")
        globs = (pattern, pattern.removesuffix(":*").removesuffix(" *"))
        if rule.tool == "Skill" and any(fnmatchcase(name, glob) for name in names for glob in globs):
            return rule.reason
    return None


def denied_domains(rules: Iterable[str]) -> list[str]:
    """The domains in rules such as `WebFetch(domain:example.com)`."""
    patterns = (rule.pattern for rule in parse_rules(rules) if rule.tool == "WebFetch")
    return [pattern.removeprefix("domain:").strip() for pattern in patterns if pattern]


def why_command_denied(rules: Sequence[str], command: str | Sequence[str]) -> str | None:
    """Why a rule denies this command line or argv, or None."""
    if reason := why_tool_denied(rules, "shell"):
        return reason
    globs = [
        (glob, rule)
        for rule in parse_rules(rules)
        if rule.tool == "Bash" and rule.pattern
        for glob in command_globs(rule.pattern)
    ]
    if not globs:
        return None
    try:
        commands = (
            (command.split(), *commands_in(command)) if isinstance(command, str) else unwrapped(command)
        )
        texts = dict.fromkeys(" ".join(words) for words in commands)
    except RecursionError:
        return "it is nested too deeply to be held against the project's deny rules. Write it more simply."
    return next((rule.reason for text in texts for glob, rule in globs if fnmatchcase(text, glob)), None)


def command_globs(pattern: str) -> set[str]:
    """Convert a rule to globs. Only `*` is a wildcard, and a final ` *` or `:*` also matches no arguments."""
    glob = re.sub(r"[?\[]", r"[\g<0>]", " ".join(re.sub(r":\*$", " *", pattern).split()))
    spellings = (glob, re.sub(r"[\"']", "", glob))
    return {each for spelling in spellings for each in (spelling, spelling.removesuffix(" *"))}
