"""Replaces an entry again and again, each time in a process that is killed one system call later.

Attempt N works in the folder N under the one given. Prints each one's exit status.
"""

import itertools
import os
import signal
import sys
from pathlib import Path

from callboard.workflows.saving import Shelves

CALLS = {"open", "write", "flush", "fsync", "replace", "rename", "unlink", "mkdir", "chmod"}


def die_at(step):
    steps = itertools.count()

    def watch(frame, event, function):
        if event == "c_return" and function.__name__ in CALLS and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)


if __name__ == "__main__":
    for step in itertools.count():
        workspace = Path(sys.argv[1], str(step))
        shelves = Shelves(workspace / ".callboard", workspace)
        shelves.publish("job", ".py", b"old", "project", False)
        if not (child := os.fork()):
            die_at(step)
            shelves.publish("job", ".py", b"new", "project", True)
            os._exit(0)
        print(status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        if status >= 0:
            break
