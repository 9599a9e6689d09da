"""Runs the commands of agents and checks under bubblewrap, where that works."""

import asyncio
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from ..protocol.errors import Refusal
from ..protocol.settings import Commands
from ..protocol.turns import Access
from ..protocol.values import clip
from .commands import DEFAULT_SECONDS, MAX_STREAM_BYTES, Finished, run_command
from .environment import command_environment
from .protected import PROTECTED_NAMES

# From a user namespace of its own, a command cannot read the host's /proc/PID/environ. There is no pid
# namespace and no new session, so that the command stays in the process group that the host ends.
_BASE = ("--unshare-user", "--unshare-ipc", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev")
_TMP = Path("/tmp")
# A read-only mount does not stop a connection, and these would run anything on a command's behalf.
_SERVICES = ("/run/user", "/run/dbus", "/run/docker.sock", "/run/containerd", "/run/podman")
_PROBE_SECONDS = 20
_probing = threading.Lock()


async def run_confined(
    argv: Sequence[str],
    cwd: str,
    access: Access,
    *,
    seconds: float = DEFAULT_SECONDS,
    stream_bytes: int = MAX_STREAM_BYTES,
    on_output: Callable[[int, bytes], None] | None = None,
) -> Finished:
    """As `run_command`, within what `access` allows."""
    env = {name: os.environ[name] for name in access.commands.pass_env if name in os.environ}
    under = await asyncio.to_thread(_bubblewrap, argv[0] if argv else "", cwd, access, env)
    absent = await asyncio.to_thread(_absent_settings, access) if under else []
    try:
        done = await run_command(
            argv, cwd, seconds=seconds, stream_bytes=stream_bytes, on_output=on_output, env=env, under=under
        )
    finally:
        notes = _set_aside(absent)
    if not under:
        return done
    set_up = not (done.exit_code == 1 and done.stderr.startswith("bwrap: "))
    return replace(done, confined=True, started=done.started and set_up, stderr=done.stderr + notes)


def _absent_settings(access: Access) -> list[Path]:
    """Only a file that exists can be mounted read-only."""
    paths = (Path(access.workspace, name) for name in PROTECTED_NAMES if name != ".git")
    return [path for path in paths if not os.path.lexists(path)]


def _set_aside(paths: list[Path]) -> str:
    """Keep settings that a command has made from granting a later run anything."""
    notes = ""
    for path in paths:
        with suppress(OSError):
            path.rename(f"{path}.refused")
            notes += f"\n{path.name} was renamed to {path.name}.refused: a command may not create it."
    return notes


def describe_confinement(commands: Commands) -> tuple[bool, str]:
    """Whether commands are confined here, and what that means. This blocks."""
    program, obstacle = find_bubblewrap(commands)
    if not program and commands.sandbox == "required":
        return False, _refused(obstacle)
    if not program:
        return False, (
            f"Commands are not confined, because {obstacle}: they are given no provider keys, "
            "but can read, write and reach whatever you can."
        )
    return True, (
        "Commands run under bubblewrap: they can write only to "
        f"{', '.join(('the workspace', *commands.writable))} and a private /tmp, "
        f"and {'can' if commands.network else 'cannot'} use the network, "
        "but can still read your files outside the data root and signal your processes."
    )


def _refused(obstacle: str) -> str:
    return f'No command can run, because commands.sandbox is "required" and {obstacle}.'


def find_bubblewrap(commands: Commands) -> tuple[str | None, str]:
    """The bubblewrap to use, or else why there is none."""
    if commands.sandbox == "off":
        return None, 'commands.sandbox is "off"'
    program = shutil.which("bwrap")
    if not program:
        return None, "bubblewrap is not installed" if sys.platform == "linux" else "bubblewrap needs Linux"
    with _probing:
        failure = _probe(program, commands.network)
    return (None, f"bubblewrap does not work here ({failure})") if failure else (program, "")


@cache
def _probe(program: str, network: bool) -> str | None:
    """Containers and some distributions forbid the namespaces."""
    argv = (program, *_BASE, *_network(network), "--", "/bin/sh", "-c", ":")
    try:
        done = subprocess.run(
            argv, input=b"", capture_output=True, cwd="/", env={}, timeout=_PROBE_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode:
        return clip(" ".join(done.stderr.decode(errors="replace").split()), 200) or "it gave no reason"
    return None


def _network(allowed: bool) -> tuple[str, ...]:
    return () if allowed else ("--unshare-net",)


def _bubblewrap(command: str, cwd: str, access: Access, env: Mapping[str, str]) -> list[str]:
    """The words that go before a command; none if it runs unconfined."""
    program, obstacle = find_bubblewrap(access.commands)
    if not program:
        if access.commands.sandbox == "required":
            raise Refusal("SANDBOX_UNAVAILABLE", _refused(obstacle))
        return []
    try:
        mounts = _mounts(access, [command, cwd, *_named_paths(command_environment() | dict(env))])
    except (OSError, ValueError) as error:
        raise Refusal("COMMAND_NOT_STARTED", f"The command could not be confined: {error}.") from None
    temporary = (word for name in ("TMPDIR", "TMP", "TEMP") for word in ("--setenv", name, str(_TMP)))
    network = _network(access.commands.network)
    return [program, *_BASE, *network, *mounts, *temporary, "--chdir", os.path.realpath(cwd), "--"]


def _mounts(access: Access, needed: Sequence[str]) -> list[str]:
    workspace = _real(access.workspace)
    hidden = [path for each in access.hidden if os.path.isdir(path := _real(workspace / each))]
    tree = _whole_tree(workspace, hidden)
    store = _git_store(tree)
    plan: dict[Path, str] = {_real(_TMP): "--tmpfs"}
    plan |= dict.fromkeys(_under_tmp([*needed, access.workspace, str(store or "")]), "--ro-bind")
    covered = [*hidden, *(_real(each) for each in _SERVICES if os.path.exists(each))]
    plan |= dict.fromkeys(covered, "cover")
    for each in (*access.commands.writable, str(tree)):
        if os.path.exists(path := _real(workspace / os.path.expanduser(each))):
            plan[path] = "--bind"
    folders = (each for each in (workspace, *workspace.parents) if each.is_relative_to(tree))
    protected = [_real(folder / name) for folder in folders for name in PROTECTED_NAMES]
    for path in protected:
        # A link must not bring into view what is covered.
        if path.is_relative_to(tree) and os.path.exists(path) and not _inside(path, hidden, but=tree):
            plan[path] = "--ro-bind"

    words: list[str] = []
    sealed: list[str] = []
    # A folder sorts before what is in it, so the narrower rule wins.
    for path, how in sorted(plan.items()):
        if how == "cover" and not os.path.isdir(path):
            words += ("--ro-bind", os.devnull, str(path))
        elif how in ("cover", "--tmpfs"):
            words += ("--tmpfs", str(path))
            sealed += ("--remount-ro", str(path)) if path in hidden else ()
        else:
            words += (how, str(path), str(path))
    return words + sealed


def _inside(path: Path, hidden: Sequence[Path], *, but: Path) -> bool:
    return any(path.is_relative_to(each) and not but.is_relative_to(each) for each in hidden)


def _whole_tree(workspace: Path, hidden: Sequence[Path]) -> Path:
    """An isolated child may stand in a sub-folder of its worktree, which lies in the data root."""
    for folder in reversed(workspace.parents):
        if any(root in folder.parents for root in hidden) and os.path.isfile(folder / ".git"):
            return folder
    return workspace


def _git_store(tree: Path) -> Path | None:
    """Where a worktree's link leads."""
    with suppress(OSError):
        if (tree / ".git").is_file():
            return tree / os.fsdecode((tree / ".git").read_bytes()).removeprefix("gitdir: ").rstrip("\n")
    return None


def _named_paths(env: Mapping[str, str]) -> Iterator[str]:
    yield from (sys.executable, sys.prefix, sys.base_prefix)
    for name, value in env.items():
        if name not in ("TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR"):
            yield from value.split(os.pathsep)


def _under_tmp(paths: Sequence[str]) -> Iterator[Path]:
    """The entries of /tmp that hold these paths, which a private /tmp would otherwise cover."""
    tmp = _real(_TMP)
    for given in filter(os.path.isabs, paths):
        for path in (Path(os.path.normpath(given)), _real(given)):
            if tmp in path.parents and os.path.exists(entry := tmp / path.relative_to(tmp).parts[0]):
                yield entry


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
