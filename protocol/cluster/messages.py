"""The calls by which a host admits a worker and runs children on it. The host numbers each child."""

from types import NoneType
from typing import TypeAlias

from ..base import Data, Json, Permission
from ..messages import Assignment, ChildEnded, ChildReported, ChildSteered, StopChild
from ..settings import Settings
from ..tasks import Setup
from ..turns import Access, LentTool, Proceed, Recorded, Steer, ToolApproval, ToolResult
from .calls import Method

FromOwner: TypeAlias = Steer | Recorded | ToolApproval | ToolResult | Proceed | StopChild
ToOwner: TypeAlias = ChildReported | ChildSteered | ChildEnded


# The handshake.


class Build(Data, frozen=True):
    """Which code a process runs. Its form must never change, so that any two versions can compare theirs."""

    callboard: str
    source: str
    """A digest of Callboard's modules, which tells two builds of one version apart."""
    python: str


class Welcome(Data, frozen=True):
    """The only message with keys in it. It is sent only to a worker of the host's own build."""

    settings: Settings
    environment: dict[str, str]
    hidden: tuple[tuple[str, str], ...]
    """The keys that the host hides, each after the name of its variable."""
    node: str
    shares_disk: bool
    confined: bool
    """Whether the host confines commands."""
    has_mcp_servers: bool
    lock_file: str | None
    """The host's file of locks, for a worker that shares its disk."""


class Ready(Data, frozen=True):
    pid: int
    unconfined: str | None


HELLO = Method("hello", Build, NoneType)
WELCOME = Method("welcome", Welcome, Ready)


# From the host.


class Template(Data, frozen=True):
    """The parts of a `Turn` that many tasks share. They are sent to a worker once."""

    setup: Setup
    access: Access
    lent: tuple[LentTool, ...]


class RunChild(Data, frozen=True):
    child: int
    assignment: Assignment
    """With placeholders for what its template has, and with its own `access.outputs`."""
    slot: int
    """Where the worker keeps its template."""
    template: Template | None = None
    """Set if the slot does not hold it yet."""


class ToChild(Data, frozen=True, array_like=True):
    child: int
    message: FromOwner


RUN_CHILD = Method("run", RunChild, ChildEnded)
TELL_CHILD = Method("tell", ToChild, NoneType)


# From a worker.


class FromChild(Data, frozen=True, array_like=True):
    child: int
    message: ChildReported | ChildSteered


class Activity(Data, frozen=True, array_like=True):
    """What a child is doing, for operators."""

    state: str
    waits_for: str | None


TELL_OWNER = Method("report", FromChild, NoneType)
DESCRIBE = Method("describe", dict[int, Activity], NoneType)


class McpToolInfo(Data, frozen=True):
    server: str
    tool: str
    name: str
    """What models call it."""
    description: str
    parameters: Json
    needs: Permission


class McpListing(Data, frozen=True):
    tools: tuple[McpToolInfo, ...]
    warnings: tuple[str, ...]


class McpCall(Data, frozen=True):
    child: int
    server: str
    tool: str
    arguments: dict[str, Json]


class WebCall(Data, frozen=True):
    child: int
    search: bool
    """Whether it is of `web_search`, and not `web_fetch`."""
    arguments: dict[str, Json]


class AnswerToValidate(Data, frozen=True):
    run_id: str
    call: int
    value: Json


VALIDATE = Method("validate", AnswerToValidate, str)
CALL_WEB_TOOL = Method("web.call", WebCall, dict[str, Json])
LIST_MCP_TOOLS = Method("mcp.list", int, McpListing)
CALL_MCP_TOOL = Method("mcp.call", McpCall, dict[str, Json])
