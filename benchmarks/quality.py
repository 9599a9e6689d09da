"""Is a team worth it? One agent, a verify-and-repair workflow and a team solve the same exercises.

The limit is for the whole benchmark, and each approach gets an equal share of it for each exercise. Run the
same command again to resume. See docs/quality.md.
"""

import argparse
import asyncio
import hashlib
import math
import os
import shutil
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec
from trials.folders import Folders, deny_patterns, save
from trials.report import scores_of, table
from trials.runner import APPROACHES, TrialRunner
from trials.suite import Exercise, find_exercises, read_exercise

from callboard import BadInput, CallboardError, Runtime
from callboard.host.project.inputs import project_settings
from callboard.protocol.evidence import Check
from callboard.protocol.settings import REHEARSAL, Secrets
from callboard.protocol.turns import Access
from callboard.sandbox.commands.confinement import find_bubblewrap
from callboard.sandbox.evidence.checks import run_check_with_output

_OWN_SETTINGS = (
    *("prices", "cost_currency", "providers", "context_windows", "unopened_think"),
    *("max_response_tokens", "max_retries", "stream_idle_seconds", "commands"),
)
"""Those taken from the current folder's callboard.toml. Others could give agents more models or tools."""


class Conditions(msgspec.Struct, frozen=True, rename="camel"):
    """What all trials in one results folder have in common. The limits are for one trial."""

    suite: str
    model: str
    max_cost: float | None
    max_tokens: int | None

    def __str__(self) -> str:
        unit, share = ("token", self.max_tokens) if self.max_tokens else ("cost", self.max_cost)
        return f"{self.model} on {self.suite}, with a {unit} limit of {share:,} for each trial"


class _HidingRuntime(Runtime):
    """A user's checks may read closed files. Here they run a model's code, so they may not."""

    def __init__(self, folders: Folders, **settings: Any) -> None:
        deny = deny_patterns(folders.hidden)

        def run_check(check: Check, access: Access, *args: Any, **keywords: Any) -> Any:
            access = msgspec.structs.replace(access, secrets=Secrets(deny))
            return run_check_with_output(check, access, *args, **keywords)

        self._run_check = run_check
        super().__init__(folders.store, folders.out, permissions="shell", secrets={"deny": deny}, **settings)


def arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a checkout in the layout of Aider's polyglot benchmark")
    parser.add_argument("--model", required=True, help="such as anthropic:claude-sonnet-5-5")
    limit = parser.add_mutually_exclusive_group(required=True)
    limit.add_argument("--max-cost", type=float, metavar="X", help="for all trials together")
    limit.add_argument("--max-tokens", type=int, metavar="N", help="the same, for a model with no price")
    parser.add_argument(
        "--out", type=Path, default=".cache/quality", help="the folder for runs and results: %(default)s"
    )
    parser.add_argument("--only", action="append", metavar="GLOB", help="such as 'python/*'; it may repeat")
    parser.add_argument("--sample", type=int, metavar="N", help="just N exercises, the same ones each time")
    parser.add_argument("--jobs", type=int, default=4, metavar="N", help="exercises at once: %(default)s")
    parser.add_argument("--json", action="store_true", help="print JSON, with every trial")
    given = parser.parse_args(argv)
    for name in ("max_cost", "max_tokens", "sample", "jobs"):
        if (value := getattr(given, name)) is not None and not 0 < value < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be a number above 0.")
    if given.model == REHEARSAL:
        parser.error("a rehearsal solves nothing. Give a real model.")
    given.suite, given.out = given.suite.expanduser().resolve(), given.out.expanduser().resolve()
    if not given.suite.is_dir():
        parser.error(f"{given.suite} is not a folder.")
    if given.out.is_relative_to(given.suite) or given.suite.is_relative_to(given.out):
        parser.error("--out and the suite must not be inside each other, as the suite is hidden from agents.")
    return given


def chosen_exercises(given: argparse.Namespace) -> list[Exercise]:
    """In a fixed shuffled order, so that a sample is part of every larger one."""
    found = find_exercises(given.suite)
    for glob in given.only or ():
        if not any(fnmatchcase(name, glob) for name in found):
            raise BadInput(
                "NO_EXERCISES", f"No exercise matches '{glob}'. A name is like {next(iter(found))}."
            )
    names = [name for name in found if any(fnmatchcase(name, glob) for glob in given.only or ["*"])]
    names.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
    return [read_exercise(name, found[name]) for name in names[: given.sample]]


def settings_for(conditions: Conditions) -> dict[str, Any]:
    own = project_settings(Path.cwd())
    program, obstacle = find_bubblewrap(own.commands)
    if not program and own.commands.sandbox != "off":
        raise BadInput(
            "SANDBOX_UNAVAILABLE",
            f"A model's commands could read the example solutions and change your files, because {obstacle}."
            ' To run all the same, as in a container, set [commands] sandbox = "off" in callboard.toml.',
        )
    limits = {"max_cost": conditions.max_cost, "max_tokens": conditions.max_tokens}
    taken = {name: msgspec.to_builtins(getattr(own, name)) for name in _OWN_SETTINGS}
    return taken | limits | {"model": conditions.model}


def claim_results_folder(folders: Folders, conditions: Conditions) -> None:
    """Refuse a folder with other files, or with trials that were paid for under other conditions."""
    record = folders.out / "conditions.json"
    parts = (folders.store, folders.open, folders.closed)
    if not record.exists():
        if taken := next(filter(Path.exists, parts), None):
            raise BadInput("BAD_CALL", f"{taken} is not this benchmark's. Give another --out.")
    elif (earlier := msgspec.json.decode(record.read_bytes(), type=Conditions)) != conditions:
        if folders.store.exists():
            with Runtime(
                folders.store, folders.out
            ) as runtime:  # Opening it fails if a benchmark is running.
                paid = any(run.cost.model_requests for run in runtime.runs())
            if paid:
                raise BadInput(
                    "OTHER_CONDITIONS",
                    f"{folders.out} has trials of {earlier}. This would be {conditions}. Give another --out.",
                )
        for part in filter(Path.exists, parts):
            shutil.rmtree(part)
    save(record, conditions)
    folders.closed.mkdir(exist_ok=True)


def report(runner: TrialRunner, conditions: Conditions, currency: str, exercises: int, as_json: bool) -> int:
    """Print the results, and return the exit status."""
    scores = scores_of(runner.verdicts)
    unfinished = exercises - len(runner.left_out) - (scores["agent"].exercises if scores else 0)
    if as_json:
        whole = {"conditions": conditions, "currency": currency, "approaches": scores}
        whole |= {"leftOut": runner.left_out, "unscored": runner.unscored, "unfinished": unfinished}
        print(msgspec.json.format(msgspec.json.encode(whole | {"trials": runner.verdicts})).decode())
    else:
        if scores:
            print(f"{table(scores, currency)}\n\n{conditions}.")
            print("Cost, tokens and seconds are means for an exercise. Intervals are 95%.")
        for name, reason in sorted(runner.left_out.items()):
            print(f"Left out: {name}, as {reason}")
        for name, reason in sorted(runner.unscored.items()):
            print(f"Not scored: {name}, {reason}")
        if unfinished:
            print(
                f"{unfinished} of {exercises} exercises are unfinished, and not counted. Run again to resume."
            )
    return 4 if unfinished else 0 if scores else 1


def main(argv: list[str] | None = None) -> int:
    given = arguments(argv)
    folders = Folders(given.suite, given.out)
    # Python's exercises then find this environment's pytest, even if it is not activated.
    os.environ["PATH"] = os.pathsep.join((str(Path(sys.executable).parent), os.getenv("PATH", os.defpath)))
    try:
        exercises = chosen_exercises(given)
        trials = len(exercises) * len(APPROACHES)
        conditions = Conditions(
            str(given.suite),
            given.model,
            given.max_cost and float(f"{given.max_cost / trials:.9g}"),
            given.max_tokens and max(1, given.max_tokens // trials),
        )
        settings = settings_for(conditions)
        claim_results_folder(folders, conditions)
        print(f"{trials} trials of {conditions}.", file=sys.stderr)
        with _HidingRuntime(folders, **settings) as runtime:
            runner = TrialRunner(runtime, folders)
            asyncio.run(runner.run(exercises, given.jobs))
    except (CallboardError, OSError, msgspec.DecodeError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    return report(runner, conditions, runtime.settings.cost_currency, len(exercises), given.json)


if __name__ == "__main__":
    sys.exit(main())
