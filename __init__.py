"""Callboard: an embedded runtime for work done by many AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .agents.function import Task
    from .agents.tools.hosted import read_only
    from .host.client import Client, connect
    from .host.handle import RunHandle
    from .host.runtime import Runtime
    from .host.web.app import Workbench
    from .protocol.errors import BadInput, CallboardError, HostGone, Refusal, RootBusy, StorageError
    from .protocol.events import Event
    from .protocol.questions import Question
    from .protocol.retention import Pruned
    from .protocol.snapshot import Snapshot
    from .protocol.tasks import TaskResult
    from .workflows.python.errors import WorkflowError
    from .workflows.python.workflow import Workflow

__all__ = [
    "BadInput",
    "CallboardError",
    "Client",
    "Event",
    "HostGone",
    "Pruned",
    "Question",
    "Refusal",
    "RootBusy",
    "RunHandle",
    "Runtime",
    "Snapshot",
    "StorageError",
    "Task",
    "TaskResult",
    "Workbench",
    "Workflow",
    "WorkflowError",
    "connect",
    "read_only",
]

# Loaded on first use, so that a command which only reads the store starts quickly.
_HOMES = {
    "Client": "host.client",
    "connect": "host.client",
    "read_only": "agents.tools.hosted",
    "Event": "protocol.events",
    "Question": "protocol.questions",
    "RunHandle": "host.handle",
    "Runtime": "host.runtime",
    "Snapshot": "protocol.snapshot",
    "Task": "agents.function",
    "Pruned": "protocol.retention",
    "TaskResult": "protocol.tasks",
    "Workbench": "host.web.app",
    "Workflow": "workflows.python.workflow",
    "WorkflowError": "workflows.python.errors",
} | dict.fromkeys(
    ("BadInput", "CallboardError", "HostGone", "Refusal", "RootBusy", "StorageError"), "protocol.errors"
)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
