"""`${CLAUDE_PLUGIN_ROOT}`, by which a plugin's texts name its folder. Nothing here does I/O."""

import re

_ROOT = re.compile(r"\$\{CLAUDE_PLUGIN_ROOT\}|\$CLAUDE_PLUGIN_ROOT\b")


def names_plugin_root(*texts: str) -> bool:
    return any("CLAUDE_PLUGIN_ROOT" in text and _ROOT.search(text) for text in texts)


def with_plugin_root(text: str, root: str | None) -> str:
    """Fill in the variable, if there is a `root`."""
    return _ROOT.sub(lambda _: root, text) if root else text
