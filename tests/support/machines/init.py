"""Process 1 of a machine. When it ends, the kernel kills every other process there.

Its stdin is a socket. It answers each byte with a new TCP socket of its network namespace, and ends when the
other end closes, as it does if the test is killed.
"""

import json
import os
import signal
import socket
import subprocess
import sys


def mount(*arguments, **options):
    subprocess.run(["mount", "--no-mtab", "--no-canonicalize", *arguments], check=True, **options)


def set_up(name, hidden, bound):
    """`bound` gives, for each mount point in order, what is there. Each is opened before any is covered."""
    sources = {target: os.open(source, os.O_PATH) for target, source in bound.items()}
    socket.sethostname(name)
    mount("-t", "proc", "proc", "/proc")
    for folder in ("/dev/shm", hidden):
        mount("-t", "tmpfs", "tmpfs", folder)
    for target, source in sources.items():
        if not os.path.exists(target):
            os.makedirs(target)
        mount("--bind", f"/proc/self/fd/{source}", target, pass_fds=[source])
        os.close(source)


def main():
    test = socket.socket(fileno=0)
    pid_outside = os.readlink("/proc/self")
    set_up(**json.loads(sys.argv[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the orphans.
    test.send(pid_outside.encode())
    while test.recv(1):
        with socket.socket() as made:
            socket.send_fds(test, [b"."], [made.fileno()])


if __name__ == "__main__":
    main()
