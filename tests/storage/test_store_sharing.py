"""One store in several processes: readers that are killed, and readers that are forked."""

import os
import subprocess
import sys
import threading

import pytest

from callboard.storage import writer
from callboard.storage.environment import tables
from callboard.storage.reader import Reader
from support.runs import dialect, finish
from support.workers import until

HOLD = "import lmdb, sys; t = lmdb.open(sys.argv[1], readonly=True).begin(); print(flush=True); input()"
forks = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def slots(root):
    """The process ids in LMDB's table of readers."""
    with tables(root) as db:
        return [int(line.split()[0]) for line in db.env.readers().splitlines()[1:]]


def in_a_fork(job):
    if not (child := os.fork()):
        status = 99
        try:
            status = job()
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_a_killed_reader_does_not_keep_a_live_host_from_reusing_pages(runtime, monkeypatch):
    monkeypatch.setattr(writer, "_SWEEP_SECONDS", 0)
    command = [sys.executable, "-c", HOLD, runtime.root / "store"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        reader.kill()
    assert reader.pid in slots(runtime.root)
    finish(runtime, dialect("return 1"))
    assert reader.pid not in slots(runtime.root)


@forks
def test_a_fork_of_the_host_reads_without_using_up_the_reader_slots(runtime):
    finish(runtime, dialect("return 1"))
    reader = Reader(runtime.root)
    assert in_a_fork(lambda: min(reader.count() for _ in range(1100))) == 1
    assert slots(runtime.root) == []
    finish(runtime, dialect("return 2"))
    assert reader.count() == 2


@forks
def test_a_fork_can_read_whatever_other_threads_were_doing(host):
    with host() as runtime:
        finish(runtime, dialect("return 1"))
    reader, over, seen = Reader(runtime.root), threading.Event(), set()

    def read():
        while not over.is_set():
            seen.add(reader.count())

    thread = threading.Thread(target=read)
    thread.start()
    try:
        until(lambda: seen)
        assert [in_a_fork(reader.count) for _ in range(5)] == [1] * 5
    finally:
        over.set()
        thread.join()
    assert seen == {1}
