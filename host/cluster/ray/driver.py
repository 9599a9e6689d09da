"""The Ray driver: a subprocess of the host that connects to a cluster, or starts a local one.

Ray takes over its process's signals and stdout, and exits it when the head dies, so the host keeps it here.
"""

import asyncio
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from typing import Any, cast

import ray
from ray._private import services
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray.exceptions import AuthenticationError

from ....protocol.errors import BadInput
from ..process import read_packets
from .nodes import RayNodes
from .wire import (
    LOCAL,
    TO_DRIVER,
    ConnectFailed,
    Connecting,
    Disconnect,
    DropWorker,
    FromDriver,
    HeadFound,
    SendPacket,
    encoded,
)

_REACH_SECONDS = 5
_SMALLEST_OBJECT_STORE = 80 << 20


async def _serve(host: socket.socket, address: str) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=host, limit=2**20)

    def tell(message: FromDriver) -> None:
        writer.write(encoded(message))

    # These calls block the loop, since a local cluster dies with the thread that started it.
    try:
        if address == LOCAL:
            _start_local_cluster()
        else:
            _join(_resolved(address), tell)
    except BadInput as error:
        tell(ConnectFailed(error.code, error.message))
        return

    def take(data: bytes) -> None:
        match TO_DRIVER.decode(data):
            case SendPacket(worker, packet):
                nodes.send(worker, packet)
            case DropWorker(worker, replace):
                nodes.drop(worker, replace)
            case Disconnect():
                tasks.create_task(nodes.stop()).add_done_callback(lambda _: _exit())

    async with asyncio.TaskGroup() as tasks:
        nodes = RayNodes(tasks, tell, shares_disk=address == LOCAL)
        tasks.create_task(nodes.follow())
        await read_packets(reader, take)
        _exit()


def _start_local_cluster() -> None:
    try:
        # With no accelerators to describe, Ray asks no cloud metadata service about them.
        _init(
            LOCAL,
            num_gpus=0,
            resources={"TPU": 0},
            include_dashboard=False,
            object_store_memory=_SMALLEST_OBJECT_STORE,
        )
    except Exception as error:
        raise BadInput("RAY_FAILED", f"A local Ray cluster did not start: {_one_line(error)}") from None


def _resolved(address: str) -> str:
    try:
        return cast("str", services.canonicalize_bootstrap_address(address))
    except ConnectionError:
        raise BadInput(
            "RAY_NOT_FOUND",
            "No Ray cluster is running on this machine, and RAY_ADDRESS is not set. Start one with"
            " `ray start --head`, or use `--ray local`.",
        ) from None


def _join(address: str, tell: Callable[[FromDriver], None]) -> None:
    tell(Connecting(address))
    try:
        _check_head(address)
        tell(HeadFound())
        _init(address)
    except BadInput:
        raise
    except AuthenticationError:
        raise BadInput(
            "RAY_TOKEN",
            f"Authentication with the Ray cluster at {address} failed: the token is wrong or missing. Set"
            " RAY_AUTH_TOKEN to what `ray get-auth-token` prints on the head, and RAY_AUTH_MODE as it"
            " is there.",
        ) from None
    except Exception as error:
        if str(error).startswith("Version mismatch"):  # Ray has no class for this error.
            remedy = "Use the same versions of Ray and Python on every node."
            raise BadInput("WORKER_MISMATCH", f"{_one_line(error)}. {remedy}") from None
        raise BadInput("RAY_FAILED", f"Ray did not connect to {address}: {_one_line(error)}") from None


def _check_head(address: str) -> None:
    """Where these checks fail, `ray.init` would keep trying for a minute or more."""
    name, _, port = address.rpartition(":")
    try:
        socket.create_connection((name.strip("[]"), int(port)), _REACH_SECONDS).close()
    except OSError as error:
        raise BadInput(
            "RAY_UNREACHABLE",
            f"The Ray head at {address} cannot be reached: {error.strerror or error}. Check the address,"
            " and that `ray start --head` is running there.",
        ) from None
    cast("Any", ensure_token_if_auth_enabled)(create_token_if_missing=False)
    nodes = cast("Any", ray)._raylet.GcsClient(address=address).get_all_node_info()
    if not {node.hex() for node in nodes} & set(cast("Any", services).find_node_ids()):
        raise BadInput(
            "RAY_UNREACHABLE",
            f"This machine is not a node of the Ray cluster. Run `ray start --address {address}` here first,"
            " with `--num-cpus 0` if it is to have no workers.",
        )


def _init(address: str, **options: object) -> None:
    cast("Any", ray).init(address, log_to_driver=False, logging_level="error", **options)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:600]


def _exit() -> None:
    """End this process and any local cluster at once. Ray's own shutdown can wait long for a dead head."""
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    os.chdir("/")  # Ray puts the driver's folder on every actor's import path.
    try:
        asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2]))
    except Exception:
        traceback.print_exc()
    finally:
        _exit()
