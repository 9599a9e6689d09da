"""The layout of the results folder, and which parts of the disk agents may not read."""

import re
from dataclasses import dataclass
from pathlib import Path

import msgspec


@dataclass(frozen=True)
class Folders:
    suite: Path
    out: Path

    @property
    def store(self) -> Path:
        """The data root of every trial's run."""
        return self.out / "store"

    @property
    def open(self) -> Path:
        """The workspaces of trials with no verdict. There is at most one for each exercise."""
        return self.out / "open"

    @property
    def closed(self) -> Path:
        """Verdicts, the workspaces that they are about, and the judge's copies."""
        return self.out / "closed"

    @property
    def hidden(self) -> list[Path]:
        """All that holds solutions. The suite may be part of a repository, whose history does too."""
        history = [each / ".git" for each in self.suite.parents if (each / ".git").is_dir()]
        return [self.suite, self.closed, *history[:1]]


def deny_patterns(folders: list[Path]) -> tuple[str, ...]:
    """The `[secrets] deny` entries for everything in these folders."""
    return tuple("/" + re.sub(r"([*?\[\\])", r"\\\1", str(each)) + "/**" for each in folders)


def save(path: Path, value: object) -> None:
    """Write JSON, so that a kill leaves the whole file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(value)))
    draft.replace(path)
