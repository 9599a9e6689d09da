"""The server of the control socket: a thread for each client, so that no client can hold up a run.

It is not a `socketserver`, whose `shutdown` waits for the next poll, which spins when it is out of
descriptors, and which cannot disconnect its clients. Every command that hosts would wait for it at exit.
"""

import logging
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from ...protocol.control import Request
from ...protocol.errors import BadInput, CallboardError
from ...protocol.values import well_formed
from ...storage.environment import file_id
from ..api.socket_format import MAX_REQUEST_BYTES, ErrorResponse, Response, short_address, socket_path

log = logging.getLogger("callboard")
_CLIENT_SECONDS = 30
_FLUSH_SECONDS = 0.5
_decoder: msgspec.json.Decoder[Request] = msgspec.json.Decoder(Request)


class ControlServer:
    def __init__(self, root: Path, serve: Callable[[Request], object]) -> None:
        self._serve = serve
        self._path = path = socket_path(root)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.parent.chmod(0o700)
        # This host holds the root's lock, so a socket that is there is a dead host's.
        path.unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            with short_address(path) as address:
                self._listener.bind(address)
            path.chmod(0o600)
            self._id = file_id(path)
            self._listener.listen(1024)
        except OSError:
            self._listener.close()
            raise
        self._wake, self._woken = socket.socketpair()
        self._clients: dict[socket.socket, threading.Thread] = {}
        self._thread = threading.Thread(target=self._accept, name="callboard-control", daemon=True)
        self._thread.start()

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._woken, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                try:
                    client, _ = self._listener.accept()
                except OSError:
                    # Out of descriptors: some come back as clients time out.
                    time.sleep(0.1)
                    continue
                thread = threading.Thread(
                    target=self._handle_client, args=(client,), name="callboard-client", daemon=True
                )
                self._clients[client] = thread
                try:
                    thread.start()
                except RuntimeError:
                    del self._clients[client]
                    client.close()

    def _handle_client(self, client: socket.socket) -> None:
        with suppress(OSError), client, client.makefile("rb") as lines:
            client.settimeout(_CLIENT_SECONDS)
            if line := lines.readline(MAX_REQUEST_BYTES):
                client.sendall(msgspec.json.encode(self._respond(line)) + b"\n")
        del self._clients[client]

    def _respond(self, line: bytes) -> Response:
        try:
            try:
                request = _decoder.decode(line)
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                message = f"The host cannot read the request ({error}). Do both run the same version?"
                raise BadInput("BAD_REQUEST", message) from None
            return Response(msgspec.Raw(msgspec.json.encode(self._serve(request))))
        except CallboardError as error:
            return Response(
                failure=ErrorResponse(type(error).__name__, error.code, well_formed(error.message))
            )
        except Exception as error:
            log.exception("A control request failed.")
            return Response(
                failure=ErrorResponse("CallboardError", "INTERNAL", f"Internal error in the host: {error!a}")
            )

    def close(self) -> None:
        # If the root was replaced, the socket there is another host's.
        if file_id(self._path) == self._id:
            self._path.unlink(missing_ok=True)
        self._wake.send(b"!")
        self._thread.join()
        for end in (self._listener, self._wake, self._woken):
            end.close()
        clients = self._clients.copy()
        # A response that is being written may finish, unless its client does not read it.
        for how, patience in ((socket.SHUT_RD, _FLUSH_SECONDS), (socket.SHUT_RDWR, None)):
            for client in clients:
                with suppress(OSError):
                    client.shutdown(how)
            deadline = None if patience is None else time.monotonic() + patience
            for thread in clients.values():
                thread.join(deadline and max(0, deadline - time.monotonic()))
