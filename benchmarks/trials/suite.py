"""Reads exercises in the layout of Aider's polyglot benchmark, which is Exercism's, and copies them."""

import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePath
from string import Template

import msgspec

from callboard import BadInput
from callboard.protocol.errors import plain_problem
from callboard.protocol.limits import MIB
from callboard.storage.files import read_user_text

from .languages import LANGUAGES, Language

_INSTRUCTIONS = ("introduction.md", "instructions.md", "instructions.append.md")
_WITHHELD = (".meta", ".docs", ".approaches", ".articles", ".git")
"""Example solutions, hints, and essays that show solutions."""
_BUILD_FILES = ("Cargo.toml", "CMakeLists.txt")
"""Some exercises list these as part of the solution, but they decide which tests run."""


class _ListedFiles(msgspec.Struct):
    solution: list[str]
    test: list[str]
    example: list[str] = []


class _ExerciseConfig(msgspec.Struct):
    files: _ListedFiles


@dataclass(frozen=True)
class Exercise:
    name: str
    """Such as `python/bowling`."""
    folder: Path
    language: Language
    instructions: str
    solutions: tuple[str, ...]
    tests: tuple[str, ...]
    examples: tuple[str, ...]

    @property
    def task(self) -> str:
        return Template(Path(__file__).with_name("task.md").read_text()).substitute(
            instructions=self.instructions,
            solutions=", ".join(self.solutions),
            tests=", ".join(self.tests),
            command=shlex.join(self.language.command),
        )

    def copy_into(self, parent: Path) -> Path:
        """Copy what agents may see, with every test on. C++ builds need the folder to keep its name."""
        copy = parent / self.folder.name
        shutil.copytree(self.folder, copy, ignore=shutil.ignore_patterns(*_WITHHELD))
        for name in self.examples:
            (copy / name).unlink(missing_ok=True)
        for name, text in self.language.added_files.items():
            if not (copy / name).exists():
                (copy / name).write_text(text)
        if mark := self.language.skip_mark:
            for test in (copy / name for name in self.tests):
                test.write_bytes(re.sub(mark[0].encode(), mark[1].encode(), test.read_bytes()))
        return copy

    def solution_in(self, workspace: Path) -> dict[str, Path]:
        """The solution's files. A link is not followed out of the workspace, as it could name an example."""
        files = {name: workspace / name for name in self.solutions}
        return {
            name: path
            for name, path in files.items()
            if path.is_file() and path.resolve().is_relative_to(workspace)
        }

    @property
    def example_solution(self) -> dict[str, Path]:
        """The example's files, by their place in the exercise."""
        files: dict[str, Path] = {}
        for example in map(PurePath, self.examples):
            stubs = [stub for stub in map(PurePath, self.solutions) if stub.suffix == example.suffix]
            if stubs:
                # Java's examples are named after their classes, and the others `example.py` or the like.
                place = stubs[0].with_name(example.name) if example.suffix == ".java" else stubs[0]
                files[str(place)] = self.folder / example
        return files


def find_exercises(suite: Path) -> dict[str, Path]:
    """Each exercise's folder, by name."""
    folders = sorted(config.parents[1] for config in suite.rglob(".meta/config.json"))
    if not folders:
        raise BadInput(
            "NO_EXERCISES",
            f"{suite} has no exercises. Each is a folder with .meta/config.json and .docs/instructions.md.",
        )
    return {
        re.sub(r"(^|/)exercises/practice/", r"\1", each.relative_to(suite).as_posix())
        if each != suite
        else suite.name: each
        for each in folders
    }


def read_exercise(name: str, folder: Path) -> Exercise:
    def bad(problem: str) -> BadInput:
        return BadInput("BAD_EXERCISE", f"{folder}: {problem}.")

    def text(path: str) -> str:
        return read_user_text(folder / path, MIB, str(folder / path))

    try:
        files = msgspec.json.decode(text(".meta/config.json"), type=_ExerciseConfig).files
    except msgspec.DecodeError as error:
        raise bad(f".meta/config.json cannot be used: {plain_problem(error)}") from None
    for path in (*files.solution, *files.test, *files.example):
        if PurePath(path).is_absolute() or ".." in PurePath(path).parts:
            raise bad(f".meta/config.json names {path}, which is outside the exercise")
    for path in (*files.test, *files.example):
        if not (folder / path).is_file():
            raise bad(f".meta/config.json names {path}, which is missing")
    solutions = [path for path in files.solution if path not in (*_BUILD_FILES, *files.test)]
    suffixes = [PurePath(path).suffix for path in files.test if PurePath(path).suffix in LANGUAGES]
    if not solutions:
        raise bad(".meta/config.json names no solution file")
    if not suffixes:
        raise bad(f".meta/config.json names no test file that ends in {', '.join(LANGUAGES)}")
    parts = [
        part for part in _INSTRUCTIONS if part == "instructions.md" or (folder / ".docs" / part).exists()
    ]
    instructions = "\n\n".join(text(f".docs/{part}").strip() for part in parts)
    language = LANGUAGES[suffixes[0]]
    return Exercise(name, folder, language, instructions, (*solutions,), (*files.test,), (*files.example,))
