"""Judges a solution by the suite's own tests, in a copy of the exercise that no agent has touched."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from callboard.protocol.settings import Commands, Secrets
from callboard.protocol.turns import Access
from callboard.sandbox.commands.confinement import run_confined

from .folders import Folders, deny_patterns
from .suite import Exercise

TEST_SECONDS = 180
_KEPT_CHARS = 4000


class CannotJudge(Exception):
    """The tests say nothing about a solution, on this machine."""


@dataclass(frozen=True)
class Judgement:
    passed: bool
    output: str


@dataclass(frozen=True)
class Judge:
    folders: Folders
    commands: Commands

    async def test(self, exercise: Exercise, solution: Mapping[str, Path]) -> Judgement:
        """Run the tests, confined, with `solution`'s files in place of the stubs."""
        folders, language = self.folders, exercise.language
        with tempfile.TemporaryDirectory(prefix=".judge-", dir=folders.closed) as parent:
            copy = exercise.copy_into(Path(parent))
            for name, source in solution.items():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy / name)
            hidden = [
                each for each in (*folders.hidden, folders.open, folders.store) if each != folders.closed
            ]
            # As the data root, `closed` is hidden too, except for the copy within it.
            access = Access(
                str(copy),
                "shell",
                commands=self.commands,
                secrets=Secrets(deny_patterns(hidden)),
                data_root=str(folders.closed),
            )
            done = await run_confined(language.command, str(copy), access, seconds=TEST_SECONDS)
        if not done.started:
            raise CannotJudge(f"`{language.command[0]}` cannot be run: {done.stderr.strip()}")
        output = f"{done.stdout}\n{done.stderr}".strip()
        if done.timed_out:
            output += f"\nThe tests took over {TEST_SECONDS} s."
        passed = done.exit_code == 0 and re.search(language.passed, output, re.MULTILINE) is not None
        return Judgement(passed, output[-_KEPT_CHARS:])

    async def vet(self, exercise: Exercise) -> None:
        """Raise, before a model is paid, unless the tests tell the example solution from the stub."""
        if (example := exercise.example_solution) and not (it := await self.test(exercise, example)).passed:
            ending = " ".join(it.output.split())[-300:]
            raise CannotJudge(
                f"its example solution fails here, so a tool or library may be missing: {ending}"
            )
        if (await self.test(exercise, {})).passed:
            raise CannotJudge("its stub already passes")
