"""A host that kills itself just before or just after its Nth commit.

python killable_host.py SCRIPT N before|after

It resumes the root's last run if there is one, and notes each call of its agent in the file `calls`.
"""

import itertools
import json
import os
import signal
import sys

from callboard import Runtime
from callboard.storage.writer import Writer

script, fatal_commit, moment = sys.argv[1], int(sys.argv[2]), sys.argv[3]
commits, real_commit = itertools.count(1), Writer.commit


def commit(self, appends):
    fatal = next(commits) == fatal_commit
    if not (fatal and moment == "before"):
        real_commit(self, appends)
    if fatal:
        os.kill(os.getpid(), signal.SIGKILL)


def agent(task):
    with open("calls", "a") as calls:
        print(task.prompt, file=calls)
    return f"({task.prompt})"


Writer.commit = commit
with Runtime(agents={"agent": agent}, default_agent="agent") as runtime:
    run = runtime.resume("last") if runtime.runs() else runtime.start(script)
    print(json.dumps(run.wait().result))
