"""What `callboard serve` does: hold or join a data root, and serve its workbench."""

import fcntl
import os
import secrets
import socket
from collections.abc import Callable, Sequence
from pathlib import Path

import uvicorn

from ...protocol.errors import BadInput
from ..join_or_host import JoinOrHost
from .app import TOKEN, Workbench

_EVERY_ADDRESS = ("0.0.0.0", "::")
_CLOSING_SECONDS = 2


def serve(
    host: JoinOrHost,
    workspace: Path,
    address: tuple[str, int],
    allowed_hosts: Sequence[str],
    open_metrics: bool | None,
    ready: Callable[[str], None],
) -> None:
    """Ends when uvicorn has had a signal, which it then raises again. `ready` gets the page's address."""
    with _listening(*address) as listener:
        host.ensure_host()
        host.refuse_another_cluster()
        name = "127.0.0.1" if address[0] in _EVERY_ADDRESS else address[0]
        app = Workbench(
            host,
            token=os.environ.get("CALLBOARD_TOKEN", "").strip() or _stored_token(host.root),
            workspace=workspace,
            allowed_hosts=(name, *allowed_hosts),
            open_metrics=open_metrics,
            untrusted=host.settings().untrusted or None,
        )
        if host.own:
            host.own.resume_interrupted()
        config = uvicorn.Config(
            app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=_CLOSING_SECONDS
        )
        # A later takeover resumes nothing: what a person interrupted in the joined host stays interrupted.
        host.watch(lambda: host.own or host.ensure_host())
        shown = f"[{name}]" if ":" in name else name
        ready(f"http://{shown}:{listener.getsockname()[1]}/?token={app.token}")
        uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise BadInput(
            "CANNOT_LISTEN",
            f"Cannot listen on {host}:{port}: {cause}. With --port 0 the system picks a port.",
        ) from None
    # asyncio sets this only on sockets of its own making. Without it, a body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _stored_token(root: Path) -> str:
    """The access token, kept in a private file so that open pages and scrapers survive a restart."""
    path = root / "control" / "token"
    try:
        path.parent.mkdir(0o700, exist_ok=True)
        handle = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with open(handle, "r+", encoding="utf-8", errors="replace") as file:
            # Two that start together must agree on it.
            fcntl.flock(file, fcntl.LOCK_EX)
            token = file.read().lstrip("\ufeff").strip()
            # A file that others could read, such as one that came with a clone, holds no secret.
            if os.fstat(file.fileno()).st_mode & 0o077 or not TOKEN.fullmatch(token):
                os.fchmod(file.fileno(), 0o600)
                file.seek(0)
                file.truncate()
                file.write(token := secrets.token_urlsafe(24))
    except OSError as error:
        raise BadInput("BAD_TOKEN", f"Cannot keep the token in {path}: {error.strerror}.") from None
    return token
