"""Starts the driver with an environment that holds no keys, and leaves nothing of it behind."""

import asyncio
import os
import secrets
import shutil
import signal
import site
import socket
import sys
import tempfile
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from typing import IO

from ....sandbox.processes.environment import command_environment
from ....sandbox.processes.run import ends, lifeline
from .wire import LOCAL

_KILL_SECONDS = 5
_LONGEST_TEMP_FOLDER = 18
"""Ray's sockets lie deep inside it, and a socket's path has at most 103 bytes."""
_PATH_VARIABLES = ("RAY_AUTH_TOKEN_PATH", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")

_ALWAYS = {
    # Under `uv run`, Ray would upload the working folder to the GCS.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Keep packets, and the keys in them, out of the object store, which may write them to disk.
    "RAY_max_direct_call_object_size": str(1 << 28),
    "RAY_task_rpc_inlined_bytes_limit": str(1 << 28),
}
_LOCAL_ONLY = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray may still send one report, to say that reports are off.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # On every system, this makes Ray listen on loopback only.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Keep all of Ray in the driver's process group, which is how it is ended.
    "RAY_process_group_cleanup_enabled": "0",
    # Ray would kill workers when other programs fill the machine's memory.
    "RAY_memory_monitor_refresh_ms": "0",
    # Commands keep the priority that they have without Ray.
    "RAY_worker_niceness": str(os.getpriority(os.PRIO_PROCESS, 0)),
}


@dataclass(frozen=True)
class DriverProcess:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    output: IO[bytes]

    def last_words(self) -> str:
        """The last line that it printed, if any."""
        end = os.fstat(self.output.fileno()).st_size
        lines = os.pread(self.output.fileno(), 2000, max(end - 2000, 0)).decode(errors="replace").splitlines()
        return next((line.strip()[:300] for line in reversed(lines) if line.strip()), "")


@asynccontextmanager
async def running_driver(address: str) -> AsyncGenerator[DriverProcess]:
    """The driver leads a process group, with any local cluster. The group ends with the block or the host."""
    async with AsyncExitStack() as stack:
        if address == LOCAL:
            folder = _new_folder()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            watchdog = await stack.enter_async_context(lifeline(("rm", "-rf", folder)))
            environment = _local_environment(folder)
        else:
            watchdog = await stack.enter_async_context(lifeline())
            environment = _cluster_environment()
        output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        ours, theirs = socket.socketpair()
        stack.enter_context(ours)
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", f"{__package__}.driver", str(theirs.fileno()), address),
                stdin=DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=command_environment() | environment | _ALWAYS,
                start_new_session=True,
            )
        os.write(watchdog, b"%d\n" % process.pid)
        stack.push_async_callback(process.wait)
        stack.push_async_callback(ends, process.pid, signal.SIGKILL, _KILL_SECONDS)
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=2**20)
        stack.callback(writer.transport.abort)
        yield DriverProcess(reader, writer, output)


def _new_folder() -> str:
    short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_FOLDER
    return tempfile.mkdtemp(prefix="cb-ray-", dir=None if short else "/tmp")


def _cluster_environment() -> dict[str, str]:
    return {
        name: os.path.abspath(value) if value and name in _PATH_VARIABLES else value
        for name, value in os.environ.copy().items()
        if name.startswith("RAY_") and name != "RAY_ADDRESS"
    }


def _local_environment(folder: str) -> dict[str, str]:
    """None of the user's RAY_ variables: they are meant for another cluster."""
    # Without this file in its home, Ray asks the cloud metadata addresses where it runs.
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    return _LOCAL_ONLY | {
        "HOME": folder,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_TMPDIR": folder,
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
