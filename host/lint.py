"""Linting scripts without a host, so that it works while one holds the root."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from ..protocol.scripts import Finding
from ..sandbox.checker import Checker
from ..workflows.resolver import FileResolver


def lint(targets: Sequence[str], workspace: Path, root: Path) -> list[Finding]:
    async def findings() -> list[Finding]:
        checker = Checker()
        resolver = FileResolver(checker, root)
        try:
            paths = [resolver.find(target, workspace, [workspace]) for target in targets]
            return [
                finding for path in paths for finding in (await resolver.inspect(path, workspace)).findings
            ]
        finally:
            await checker.close()

    return asyncio.run(findings())
