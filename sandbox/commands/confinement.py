"""Runs the commands of agents and checks under bubblewrap, where that works."""

import asyncio
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from ...protocol.errors import CallboardError, Refusal
from ...protocol.settings import Commands
from ...protocol.turns import Access
from ...protocol.values import clip
from ..files.secret_files import closed_paths
from ..processes.environment import command_environment
from ..processes.run import DEFAULT_SECONDS, MAX_STREAM_BYTES, Finished, run_command
from ..processes.shield import see_through
from .mounts import PRIVATE, TMP, Mount, named_paths, options_for, plan_mounts, shown_path
from .private_git import PrivateGit, checkout_index
from .remapping import remap, remapped_environment
from .tampering import TamperGuard
from .task_sandbox import TaskSandbox

# From a user namespace of its own, a command cannot read the host's /proc/PID/environ. There is no pid
# namespace and no new session, so that the command stays in the process group that the host ends.
_BASE = ("--unshare-user", "--unshare-ipc", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev")
_CACHE = PRIVATE / "cache"
_HOME_CACHES = ("GOCACHE", "UV_CACHE_DIR", "SPAWN_WRAP_SHIM_ROOT")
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
    env: Mapping[str, str] | None = None,
    installing: bool = False,
    shared: TaskSandbox | None = None,
) -> Finished:
    """As `run_command`, within what `access` allows.

    `installing` adds the network and a download cache. `shared` gives it a task's /tmp and loopback.
    """
    planned: list[_Invocation] = []
    notes: list[str] = []
    try:
        await see_through(
            asyncio.to_thread(lambda: planned.append(_plan(argv, cwd, access, env or {}, installing, shared)))
        )
        call = planned[0]
        done = await run_command(
            call.argv,
            cwd,
            seconds=seconds,
            stream_bytes=stream_bytes,
            on_output=on_output,
            env=call.env,
            under=call.under,
            if_host_dies=call.guard.if_host_dies if call.guard else (),
        )
    finally:
        if planned and planned[0].under:
            notes = await see_through(asyncio.to_thread(planned[0].finish))
    if not call.under:
        return done
    set_up = not (done.exit_code == 1 and done.stderr.startswith(("bwrap: ", "nsenter: ")))
    stderr = "\n".join((done.stderr, *notes))
    return replace(done, confined=True, started=done.started and set_up, stderr=stderr, notes=tuple(notes))


def environment_for(access: Access, more: Mapping[str, str]) -> dict[str, str]:
    passed = {name: os.environ[name] for name in access.commands.pass_env if name in os.environ}
    return command_environment() | passed | _chosen(access, more)


def _chosen(access: Access, more: Mapping[str, str]) -> dict[str, str]:
    """The variables that come from the settings and the script."""
    view = access.worktree
    # Keep uv from installing the project into a virtual environment that is borrowed from the checkout.
    borrowing = {"UV_NO_SYNC": "1"} if view and ".venv" in map(os.path.basename, view.borrowed) else {}
    return borrowing | dict(view.env if view else ()) | dict(more)


@dataclass(frozen=True)
class _Invocation:
    argv: Sequence[str]
    env: Mapping[str, str]
    under: Sequence[str] = ()
    """The bubblewrap command line that goes before the command; empty if it runs unconfined."""
    guard: TamperGuard | None = None
    held: ExitStack = field(default_factory=ExitStack)
    """The git resources to release after the command."""

    def finish(self) -> list[str]:
        """Clean up after the command, and return notes to add to its stderr."""
        notes: list[str] = []
        try:
            with self.held:
                notes += self.guard.close() if self.guard else ()
        except (CallboardError, OSError) as error:
            notes.append(f"Callboard could not clear up after this command: {error}")
        return notes


def _plan(
    argv: Sequence[str],
    cwd: str,
    access: Access,
    more: Mapping[str, str],
    installing: bool,
    shared: TaskSandbox | None,
) -> _Invocation:
    program, obstacle = find_bubblewrap(access.commands)
    if not program and access.commands.sandbox == "required":
        raise Refusal("SANDBOX_UNAVAILABLE", _refused(obstacle))
    try:
        if program:
            return _in_sandbox(program, argv, cwd, access, more, installing, shared)
        env = environment_for(access, more) | (shared.unconfined() if shared else {})
        if not (argv and (view := access.worktree)):
            return _Invocation(argv, env)
        argv = [remap(word, view) for word in argv]
        return _Invocation(argv, remapped_environment(env, argv, cwd, view))
    except (OSError, ValueError) as error:
        raise Refusal("COMMAND_NOT_STARTED", f"The command could not be prepared: {error}.") from None


def _in_sandbox(
    program: str,
    argv: Sequence[str],
    cwd: str,
    access: Access,
    more: Mapping[str, str],
    installing: bool,
    shared: TaskSandbox | None,
) -> _Invocation:
    view = access.worktree
    bubblewrap, network = (program, *_BASE), _network(access.commands.network or installing)
    start = shared.confined(bubblewrap, network) if shared else (*bubblewrap, *network)
    # These are set inside the sandbox only: LD_PRELOAD, say, would take effect in bubblewrap itself.
    inside = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(TMP))
    if not access.commands.writable:
        # These tools stop if they cannot write to the home folder.
        inside |= {name: f"{TMP}/.{name.lower()}" for name in _HOME_CACHES if name not in os.environ}
    if installing:
        inside |= {"XDG_CACHE_HOME": str(_CACHE), "npm_config_cache": str(_CACHE / "npm")}
    inside |= _chosen(access, more)
    if view:
        argv = [word.replace(view.path, view.checkout) for word in argv]
    unreadable, unwritable = closed_paths(access)
    if any(path.endswith("/gh/hosts.yml") for path in unreadable):
        # gh does not start if it cannot read its stored login, even when it is passed a token.
        inside.setdefault("GH_CONFIG_DIR", f"{TMP}/.gh")
    needed = [*argv[:1], *named_paths(environment_for(access, more))]
    plan = plan_mounts(access, needed, unreadable, unwritable)
    held = ExitStack()
    if view:
        git = PrivateGit(view)
        plan |= git.prepare(unreadable)
        held.callback(git.finish)
    else:
        plan |= held.enter_context(checkout_index(access.workspace, unreadable))
    if installing:
        (downloads := Path(access.data_root, "cache")).mkdir(exist_ok=True)
        plan[_CACHE] = Mount("write", downloads)
    guard = TamperGuard(Path(os.path.realpath(access.workspace)), recorded=not view)
    plan |= guard.mounts
    under = [
        *start,
        *options_for(shared.mounts(plan) if shared else plan),
        *(word for name, value in inside.items() for word in ("--setenv", name, value)),
        *("--chdir", str(shown_path(Path(os.path.realpath(cwd)), view)), "--"),
    ]
    return _Invocation(argv, environment_for(replace(access, worktree=None), {}), under, guard, held)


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
        "but can still signal your processes, and read your files, except secret ones and the data root."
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
    """Try bubblewrap, and return why it fails, if it does. Containers often forbid its namespaces."""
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
