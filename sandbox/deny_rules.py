"""Reads the `permissions.deny` rules of Claude Code, such as `Read(./.env)` or `Bash(curl:*)`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class DenyRule(NamedTuple):
    text: str
    """As written."""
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
        yield DenyRule(text, tool.strip(), None if pattern in ("", "*") else pattern)
