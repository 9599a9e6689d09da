"""The MCP server that an ACP agent starts. It only relays its stdin and stdout to one turn's socket.

It runs as a script, and imports nothing but the standard library, so that it starts at once.
"""

import os
import socket
import sys
import threading
from contextlib import suppress

_CHUNK_BYTES = 2**16


def _send(host: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, _CHUNK_BYTES):
            host.sendall(data)
        host.shutdown(socket.SHUT_WR)


def main(path: str) -> None:
    with socket.socket(socket.AF_UNIX) as host:
        try:
            host.connect(path)
        except OSError as error:
            sys.exit(f"The Callboard turn that lent these tools cannot be reached: {error}")
        threading.Thread(target=_send, args=(host,), daemon=True).start()
        with suppress(OSError):
            while data := host.recv(_CHUNK_BYTES):
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
