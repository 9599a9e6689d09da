"""Callboard: an embedded runtime for work done by many AI agents."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from .released_paths import MovedModules

if TYPE_CHECKING:
    from .agents.function import Task
    from .agents.tools.host_functions import read_only
    from .host.api.client import Client, aconnect, connect
    from .host.api.handle import RunHandle
    from .host.drafting.author import aauthor, author
    from .host.launch.review import areview_args, review_args
    from .host.operations.catalog import Library
    from .host.runtime import Runtime
    from .host.web.app import Workbench
    from .protocol.errors import BadInput, CallboardError, HostGone, Refusal, RootBusy, StorageError
    from .protocol.events import Event
    from .protocol.questions import Question
    from .protocol.retention import Pruned
    from .protocol.tasks import TaskResult
    from .protocol.views.comparison import Comparison
    from .protocol.views.results import ResultRow
    from .protocol.views.snapshot import Snapshot
    from .workflows.python.errors import WorkflowError
    from .workflows.python.models import TypedResult
    from .workflows.python.workflow import Workflow

__all__ = [
    "BadInput",
    "CallboardError",
    "Client",
    "Comparison",
    "Event",
    "HostGone",
    "Library",
    "Pruned",
    "Question",
    "Refusal",
    "ResultRow",
    "RootBusy",
    "RunHandle",
    "Runtime",
    "Snapshot",
    "StorageError",
    "Task",
    "TaskResult",
    "TypedResult",
    "Workbench",
    "Workflow",
    "WorkflowError",
    "aauthor",
    "aconnect",
    "areview_args",
    "author",
    "connect",
    "read_only",
    "review_args",
]

sys.meta_path.append(MovedModules())

# Loaded on first use, so that a command which only reads the store starts quickly.
_HOMES = {
    "aauthor": "host.drafting.author",
    "areview_args": "host.launch.review",
    "author": "host.drafting.author",
    "Library": "host.operations.catalog",
    "review_args": "host.launch.review",
    "Client": "host.api.client",
    "aconnect": "host.api.client",
    "connect": "host.api.client",
    "read_only": "agents.tools.host_functions",
    "Comparison": "protocol.views.comparison",
    "Event": "protocol.events",
    "Question": "protocol.questions",
    "ResultRow": "protocol.views.results",
    "RunHandle": "host.api.handle",
    "Runtime": "host.runtime",
    "Snapshot": "protocol.views.snapshot",
    "Task": "agents.function",
    "Pruned": "protocol.retention",
    "TaskResult": "protocol.tasks",
    "TypedResult": "workflows.python.models",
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
