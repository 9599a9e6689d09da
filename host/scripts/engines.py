"""The `Engine` port: QuickJS for a script, and a thread of this process for trusted Python."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from ...actors.core.replay import Replay
from ...protocol.base import Json
from ...protocol.ports import Script
from ...protocol.scripts import Boot, Delivery, ScriptReport
from ...protocol.settings import Settings
from ...sandbox.quickjs_worker.engine import QuickJsEngine
from ...storage.reader import Reader
from ...workflows.python.engine import Program, PythonScript, execute
from ...workflows.python.functions import Function, Functions, file_of, is_function
from ...workflows.python.models import problems_with
from .process_pool import Workers
from .python_grants import Grants


class Engines:
    """Starts a script in the engine for its language. The caller must have had the run approved."""

    def __init__(
        self,
        io: asyncio.AbstractEventLoop,
        functions: Functions,
        grants: Grants | None,
        settings: Settings,
        root: Path,
    ) -> None:
        """With `grants`, a Python file's approval is stored when it starts."""
        self._io = io
        self._sandbox = QuickJsEngine(io)
        self._workers = Workers(
            self._sandbox, io, settings.max_script_workers, partial(_delivered, Reader(root))
        )
        self._functions = functions
        self._grants = grants
        self._grace_seconds = settings.grace_seconds
        self._python = WeakValueDictionary[str, PythonScript]()
        """By run. A Run keeps its script after closing it, while its last answers are validated."""

    def start(self, boot: Boot, report: Callable[[ScriptReport], None]) -> Script:
        source = boot.source
        if source.form != "python":
            return self._workers.start(boot, report)

        def load() -> Function:
            if self._grants:
                self._grants.remember(source)
            return execute(source)

        if is_function(source):
            function = self._functions.by_run[boot.stream]
            program = Program(file_of(function), lambda: function)
        else:
            program = Program(source.file, load)
        script = PythonScript(program, boot, report, self._io, self._sandbox, self._grace_seconds)
        self._python[boot.stream] = script
        return script

    async def validate(self, run_id: str, call: int, value: Json) -> str:
        """The `Validators` port."""
        script = self._python.get(run_id)
        model = script and script.output_models.get(call)
        return await problems_with(model, value) if model else ""


def _delivered(reader: Reader, run_id: str) -> list[Delivery]:
    return Replay(reader.records(run_id, replay=True), lambda _: ()).deliveries()
