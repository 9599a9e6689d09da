"""The `Engine` port: QuickJS for a script, and a thread of this process for trusted Python."""

import asyncio
from collections.abc import Callable

from ..protocol.ports import Script
from ..protocol.scripts import Boot, ScriptReport
from ..sandbox.engine import QuickJsEngine
from ..workflows.python.engine import Program, PythonScript, execute
from ..workflows.python.functions import Function, Functions, file_of, is_function
from .grants import Grants


class Engines:
    """Whoever calls `start` has seen to the grant: a run starts its script only once it is approved."""

    def __init__(
        self, io: asyncio.AbstractEventLoop, functions: Functions, grants: Grants | None, grace_seconds: float
    ) -> None:
        """With `grants`, that approval is remembered."""
        self._io = io
        self._sandbox = QuickJsEngine(io)
        self._functions = functions
        self._grants = grants
        self._grace_seconds = grace_seconds

    def start(self, boot: Boot, report: Callable[[ScriptReport], None]) -> Script:
        source = boot.source
        if source.form != "python":
            return self._sandbox.start(boot, report)

        def load() -> Function:
            if self._grants:
                self._grants.remember(source)
            return execute(source)

        if is_function(source):
            function = self._functions.by_run[boot.run_id]
            program = Program(file_of(function), lambda: function)
        else:
            program = Program(source.file, load)
        return PythonScript(program, boot, report, self._io, self._sandbox, self._grace_seconds)
