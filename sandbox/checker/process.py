"""The program that a `Checker` runs: it answers requests, one at a time, until its socket closes.

It is started as a file, with the socket as its stdin and the host's import path as its arguments.
A frame is a length and that many bytes of JSON. The standard library's JSON carries NaN and lone
surrogates unchanged, which a check must see in order to judge them.

    request   [function, arguments, seconds]
    first     ["started"], once the function is imported
    then      ["value", value], ["error", classes, code, message] or ["crash", reason]
"""

import contextlib
import importlib
import io
import json
import os
import resource
import signal
import struct
import sys
import types
from typing import Any

HEADER = struct.Struct("!Q")
PACKAGE = "callboard"
MEMORY_BYTES = 2 * 1024**3
# jsonschema takes many frames for each level of a value or schema.
RECURSION_LIMIT = 8000


def frame(message: object) -> bytes:
    body = json.dumps(message, separators=(",", ":")).encode()
    return HEADER.pack(len(body)) + body


def _confine() -> None:
    # SIGPROF must kill us: an ignored or blocked signal is inherited, and a handler cannot end a C call.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    for limit, amount in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_AS, MEMORY_BYTES)):
        # The host's own limit may be lower already, and macOS refuses to cap memory.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(limit, (amount, amount))
    sys.setrecursionlimit(RECURSION_LIMIT)


def _adopt_package(path: list[str]) -> None:
    """Make `callboard` import from the copy of the package that holds this file."""
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    package = types.ModuleType(PACKAGE)
    package.__path__ = [os.path.abspath(os.path.join(__file__, "../../.."))]
    sys.modules[PACKAGE] = package


def _answer(request: bytes, replies: io.BufferedWriter) -> bytes:
    expected: Any = importlib.import_module(f"{PACKAGE}.protocol.errors").CallboardError
    try:
        function, arguments, seconds = json.loads(request)
        module, _, name = function.partition(":")
        target = getattr(importlib.import_module(f"{PACKAGE}.{module}"), name)
        replies.write(frame(["started"]))
        replies.flush()
        # Zero would switch the timer off.
        signal.setitimer(signal.ITIMER_PROF, max(seconds, 0.001))
        return frame(["value", target(*arguments)])
    except MemoryError:
        return frame(["crash", "it ran out of memory"])
    except Exception as error:
        if not isinstance(error, expected):
            return frame(["crash", f"{type(error).__name__}: {error}"[:500]])
        classes = [[each.__module__, each.__name__] for each in type(error).__mro__]
        return frame(["error", classes, *error.args[:2]])
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    _confine()
    _adopt_package(sys.argv[1:])
    with open(0, "rb", closefd=False) as requests, open(0, "wb", closefd=False) as replies:
        while len(header := requests.read(HEADER.size)) == HEADER.size:
            replies.write(_answer(requests.read(HEADER.unpack(header)[0]), replies))
            replies.flush()


if __name__ == "__main__":
    main()
