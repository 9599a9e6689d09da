"""The members and memory of a process tree, from Linux's /proc."""

import os
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

Seen = TypeVar("Seen")
Tree = dict[int, str]
"""Each live process's command line."""

_LOOK_SECONDS = 0.05


def peak_megabytes(pid: int | str) -> float:
    """The most that it has had resident. Summed over processes, shared pages count once for each."""
    return _megabytes(pid, "status", "VmHWM:")


def proportional_megabytes(pid: int | str) -> float:
    """What it has resident now, with each shared page split among its users."""
    return _megabytes(pid, "smaps_rollup", "Pss:")


@contextmanager
def watching(root: int, look: Callable[[Tree], Seen]) -> Generator[list[Seen]]:
    """Gathers what `look` makes of the tree, at once and then 20 times a second."""
    seen: list[Seen] = []
    over = threading.Event()
    parents: dict[int, int] = {}

    def watch() -> None:
        while not over.wait(_LOOK_SECONDS):
            seen.append(look(_tree(root, parents)))

    seen.append(look(_tree(root, parents)))
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        over.set()
        watcher.join()


def _tree(root: int, parents: dict[int, int]) -> Tree:
    """`parents` is kept between looks, so that one costs little on a machine with many processes."""
    pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
    for pid in parents.keys() - pids:
        del parents[pid]
    for pid in pids - parents.keys():
        if stat := _read(pid, "stat"):
            parents[pid] = int(stat.rpartition(")")[2].split()[1])
    tree, unvisited = {root: _read(root, "cmdline")}, [root]
    while unvisited:
        parent = unvisited.pop()
        for pid in (pid for pid in parents if parents[pid] == parent):
            # A zombie has no command line. Until its exec, a child shows its parent's, and its memory too.
            if (command := _read(pid, "cmdline")) not in ("", tree[parent]):
                tree[pid] = command
                unvisited.append(pid)
    return tree


def _megabytes(pid: int | str, file: str, label: str) -> float:
    _, found, rest = _read(pid, file).partition(f"\n{label}")
    return int(rest.split()[0]) / 1024 if found else 0.0


def _read(pid: int | str, file: str) -> str:
    with suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
        return Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    return ""
