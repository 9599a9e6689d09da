"""A Python that has done its imports, and forks a process for each request on its stdin: see `warm.py`.

It is run as a file. Each process is orphaned at once, so that the one who asked can adopt it.
"""

import atexit
import gc
import importlib
import io
import json
import os
import runpy
import socket
import sys
import threading


def serve():
    """Returns only in a new process, with the arguments that it is to run."""
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            data, streams, _, _ = socket.recv_fds(requests, 1 << 20, 3)
            if not data:
                os._exit(0)
            request = json.loads(data)
            for module in request["imports"]:
                importlib.import_module(module)
            gc.freeze()
            ready, say_ready = os.pipe()
            if (parent := os.fork()) == 0:
                if os.fork():
                    os._exit(0)
                settle(request, streams)
                os.write(say_ready, b"%d" % os.getpid())
                for fd in (ready, say_ready):
                    os.close(fd)
                return request["arguments"]
            for fd in (say_ready, *streams):
                os.close(fd)
            os.waitpid(parent, 0)
            requests.send(os.read(ready, 32) or b"0")
            os.close(ready)


def settle(request, streams):
    if request["session"]:
        os.setsid()
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
        os.close(fd)
    sys.stdin = sys.__stdin__ = reopened(sys.stdin, "rb", buffered=True)
    buffered = not os.environ.get("PYTHONUNBUFFERED")
    sys.stdout = sys.__stdout__ = reopened(sys.stdout, "wb", buffered)
    sys.stderr = sys.__stderr__ = reopened(sys.stderr, "wb", buffered)
    if not sys.flags.isolated:
        sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
        sys.path[:0] = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))


def reopened(stream, mode, buffered):
    """As Python opens a standard stream when it starts."""
    fd = stream.fileno()
    binary = open(fd, mode, -1 if buffered else 0, closefd=False)  # noqa: SIM115
    by_line = buffered and (fd == 2 or os.isatty(fd))
    return io.TextIOWrapper(binary, stream.encoding, stream.errors, "\n", by_line, not buffered)


def run(arguments):
    as_module = arguments[0] == "-m"
    sys.argv[:] = arguments[as_module:]
    if not sys.flags.safe_path:
        sys.path.insert(0, os.getcwd() if as_module else os.path.dirname(os.path.realpath(sys.argv[0])))
    if as_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


def leave(status):
    """As Python ends, short of freeing every object, which would copy all the memory that is shared."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        if not stream.closed:
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]
    gc.disable()
    arguments = serve()
    gc.enable()
    try:
        run(arguments)
    except SystemExit as end:
        if not isinstance(end.code, int | None):
            raise
        leave(end.code or 0)
    leave(0)
