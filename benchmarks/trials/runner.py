"""Runs each approach on an exercise, or goes on where an earlier start left off."""

import asyncio
import shutil
import subprocess
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from callboard import RunHandle, Runtime
from callboard.host.launch.resume import newest_of
from callboard.storage.reader import Reader

from .folders import Folders, save
from .judge import TEST_SECONDS, CannotJudge, Judge
from .outcomes import Unscored, Verdict, ending_of, seconds_of, spend_of
from .suite import Exercise

APPROACHES = {"agent": "One agent", "workflow": "Verify and repair", "team": "Team"}


class TrialRunner:
    def __init__(self, runtime: Runtime, folders: Folders) -> None:
        self._runtime, self._folders = runtime, folders
        self._reader = Reader(folders.store)
        self._judge = Judge(folders, runtime.settings.commands)
        self._halted = False
        self.verdicts: list[Verdict] = []
        self.left_out: dict[str, str] = {}
        self.unscored: dict[str, str] = {}
        """Each gives the reason, by exercise."""

    async def run(self, exercises: Sequence[Exercise], jobs: int) -> None:
        waiting = iter(exercises)

        async def work() -> None:
            for exercise in waiting:
                try:
                    await self._run_exercise(exercise)
                except CannotJudge as why:
                    self.left_out[exercise.name] = str(why)
                    print(f"{exercise.name}: left out, as {why}", file=sys.stderr)

        await asyncio.gather(*(work() for _ in range(jobs)))

    async def _run_exercise(self, exercise: Exercise) -> None:
        """One trial at a time, so that none sees another's solution.

        The first to go varies, as the later ones may find the exercise in the provider's prompt cache.
        """
        first, vetted = zlib.crc32(exercise.name.encode()) % len(APPROACHES), False
        for approach in [*APPROACHES, *APPROACHES][first : first + len(APPROACHES)]:
            trial = Path(exercise.name, approach)
            record = self._folders.closed / trial / "verdict.json"
            if not record.exists():
                if self._halted:
                    return
                if not vetted:
                    await self._judge.vet(exercise)
                    vetted = True
                outcome = await self._run_trial(exercise, approach)
                if isinstance(outcome, Unscored):
                    self.unscored[exercise.name] = f"{approach}: {outcome.reason}"
                    self._halted |= outcome.affects_all
                    print(f"{trial}: not scored yet: {outcome.reason}", file=sys.stderr)
                    return
                save(record, outcome)
                print(f"{trial}: {'passed' if outcome.passed else 'failed'}", file=sys.stderr)
            self.verdicts.append(msgspec.json.decode(record.read_bytes(), type=Verdict))
            if (used := self._folders.open / trial).exists():
                used.rename(record.with_name("workspace"))

    async def _run_trial(self, exercise: Exercise, approach: str) -> Verdict | Unscored:
        reader, key = self._reader, f"{exercise.name}/{approach}"
        workspace = self._folders.open / key / exercise.folder.name
        if first := reader.run_of_key(key):
            run_id = newest_of(reader, first)
            if isinstance(ending_of(reader, run_id), Unscored):
                run_id = (await (await self._runtime.aresume(run_id))).run_id
        else:
            await asyncio.to_thread(_make_workspace, exercise, workspace)
            run_id = (await (await self._start(exercise, approach, workspace, key))).run_id
        if isinstance(ending := ending_of(reader, run_id), Unscored):
            return ending
        judgement = await self._judge.test(exercise, exercise.solution_in(workspace))
        cost, tokens = spend_of(reader, run_id, self._runtime.settings.cost_currency)
        seconds = seconds_of(reader, run_id)
        return Verdict(
            exercise.name, approach, run_id, judgement.passed, ending, cost, tokens, seconds, judgement.output
        )

    async def _start(self, exercise: Exercise, approach: str, workspace: Path, key: str) -> RunHandle:
        command = list(exercise.language.command)
        if approach == "team":
            return await self._runtime.astart_team(
                exercise.task, checks=[command], workspace=workspace, key=key
            )
        checks = [{"argv": command, "timeoutMs": TEST_SECONDS * 1000}] if approach == "workflow" else []
        return await self._runtime.astart(
            source=Path(__file__).with_name("solve.js").read_text(),
            args={"task": exercise.task, "checks": checks},
            workspace=workspace,
            key=key,
        )


def _make_workspace(exercise: Exercise, workspace: Path) -> None:
    """It is a repository of its own, so that one around it cannot have agents' tools ignore its files."""
    if workspace.exists():
        shutil.rmtree(workspace)
    exercise.copy_into(workspace.parent)
    subprocess.run(["git", "init", "--quiet", str(workspace)], check=True)
