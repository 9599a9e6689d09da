"""Real folders, repositories and processes for tests of tools."""

import asyncio
import os
import subprocess
from pathlib import Path

from callboard.sandbox.processes import run


def git(folder: Path | str, *arguments: str) -> str:
    settings = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    done = subprocess.run(["git", *settings, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def put(folder: Path | str, files: dict[str, str | bytes]) -> None:
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def commit(folder: Path | str, files: dict[str, str | bytes]) -> str:
    """Commit `files`, making the repository if there is none. Gives the commit."""
    put(folder, files)
    if not Path(folder, ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change")
    return git(folder, "rev-parse", "HEAD")


def fifo(path: Path) -> Path:
    """Reading it waits for a command to write, so a test needs no sleep."""
    os.mkfifo(path)
    return path


def timed_from(pipe: Path, monkeypatch) -> None:
    """A command's time limit runs only once it has written to `pipe`, however slowly it starts."""
    wait = run._happens_while_awake

    async def later(event, seconds):
        await asyncio.to_thread(pipe.read_text)
        return await wait(event, seconds)

    fifo(pipe)
    monkeypatch.setattr(run, "_happens_while_awake", later)


def running(pid: int) -> bool:
    """A zombie is not running: reaping an orphan is up to init."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")
