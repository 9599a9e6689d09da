"""The tools of Claude Code that an agent may not have here, and where a text names them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .lack import Lack

WEB_OFF = Lack(
    "web",
    "The web is off unless a run turns it on.",
    "--web (web.enabled) would allow it.",
)
WEB_NAMES = ("WebSearch", "WebFetch", "web_search", "web_fetch")


class Substitute(NamedTuple):
    """What to do in place of a tool that we lack."""

    for_model: str
    for_user: str


_SUPPLY = "An MCP server or Runtime(tools=…) can supply one."
_SUBSTITUTES = {
    "Task Agent Workflow SendMessage TeamCreate TeamDelete": Substitute(
        "Do the work yourself.", "Have the script start the other agents, or run a team."
    ),
    "TodoRead TodoWrite TaskCreate TaskGet TaskList TaskUpdate": Substitute(
        "Keep your plan in your messages.", "Agents can keep a plan in their messages."
    ),
    "AskUserQuestion": Substitute(
        "Decide for yourself, and put the open question in your answer.", "Have the script call ask()."
    ),
    "EnterPlanMode ExitPlanMode": Substitute(
        "Give your plan as your answer.", "The agent type Plan answers with a plan."
    ),
    "EnterWorktree ExitWorktree": Substitute(
        "Work in the workspace that you have.", "Give the task isolation: 'worktree'."
    ),
    "NotebookRead NotebookEdit": Substitute(
        "Treat the notebook as a JSON file.", "Agents can read and edit a notebook as a JSON file."
    ),
    "StructuredOutput": Substitute(
        "Give the JSON as your final message.", "Agents give their JSON as their final message."
    ),
    "ToolSearch": Substitute("Use the tools that you have.", "Agents need not load their tools."),
    "LSP PowerShell Monitor CronCreate CronDelete CronList ListMcpResourcesTool ReadMcpResourceTool": (
        Substitute("Work without it.", _SUPPLY)
    ),
}
LACKING = {name: substitute for names, substitute in _SUBSTITUTES.items() for name in names.split()}

# The other names are also ordinary words or common identifiers, so they count only before the word "tool".
_DISTINCT = (*WEB_NAMES, "TodoRead", "TodoWrite", "AskUserQuestion", "NotebookRead", "NotebookEdit")
# A prompt that names one of these gets what it asks for.
_HARMLESS = ("StructuredOutput", "ToolSearch")
# Not "search the web folder" or "use the web search box".
_IN_WORDS = (
    r"(?i:(?:search|browse) (?:the (?:web|internet)|online)|(?:use|using|do|run|via) (?:a )?web search(?:es)?"
    r"|(?:research|look up|look \w+ up)\b[^.\n]{0,80}? (?:online|on the (?:web|internet)))"
    r"(?= *(?:[,;:!?()\\'\"`\r\n]|\.(?!\w)|\Z)"
    r"| (?:for|and|or|to|about|if|when|with|using|on|first|before|tool)\b)"
)
_NAMED = re.compile(
    rf"(?:(?<![\w/.-])|(?<=\\[nt])|(?<=WebSearch/)|(?<=WebFetch/))(?:(?:{'|'.join(_DISTINCT)})\b(?!\.\w)"
    rf"|(?:{'|'.join(name for name in LACKING if name not in _HARMLESS)})(?=[\\`*'\"]{{0,3}} tool\b)"
    rf"|mcp__[\w-]{{1,200}}|(?P<phrase>{_IN_WORDS}))"
)
_FORBIDS = re.compile(r"(?:\b(?:not|never|no|without|avoid)|n\\?['\u2019]t)\b[^.;:!?\n]*\Z", re.IGNORECASE)
_ASKS_AFTER_ALL = re.compile(r".*[,\u2013\u2014-] ?(?:then |but )?(?=(?:use|call|try|search)\b)", re.DOTALL)
"""As in "if you are not sure, use WebSearch"."""


def no_tool(name: str) -> Lack:
    remedy = LACKING[name].for_user if name in LACKING else _SUPPLY
    return Lack(name, f"Callboard has no tool '{name}'.", remedy)


def no_server(tool: str) -> Lack:
    """The lack of the server of `mcp__SERVER__TOOL`."""
    server = tool.split("__")[1]
    remedy = "Declare it in .mcp.json or under [mcp] in callboard.toml, and list it in any `tools`."
    return Lack(f"mcp__{server}", f"Agents had no tools of an MCP server '{server}'.", remedy)


def tools_named(text: str) -> Iterator[tuple[str, int]]:
    """Each tool that `text` asks for and an agent may not have, with its offset. "Never use X" does not."""
    for found in _NAMED.finditer(text):
        before = text[max(found.start() - 40, 0) : found.start()].replace("\\n", "\n")
        turn = _ASKS_AFTER_ALL.match(before + found[0])
        if not _FORBIDS.search(before, turn.end() if turn else 0):
            yield "WebSearch" if found["phrase"] else found[0], found.start()
