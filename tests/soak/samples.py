"""What a host holds while it has nothing to do, and whether that has grown."""

import os
from typing import NamedTuple

from callboard.sandbox.checker.pool import MAX_PROCESSES

from .breach import Breach, wait_until_no
from .processes import CHECKER, children, read

_LASTING = ("Supervisor", "Semaphore", "Journal")
MOST_CONNECTIONS = 40
# None of these grows with the soak's length. Pools fill up, and the allocator keeps what it once needed.
SLACK = {"threads": 8, "descriptors": 4, "megabytes": 15, "blocks": 10_000}


class Sample(NamedTuple):
    jobs: int
    threads: int
    checkers: int
    connections: int
    descriptors: int
    """Besides the one for each checker and each connection to the model, which are pooled."""
    megabytes: float
    """Anonymous memory, which leaves out the pages of the mapped store."""
    blocks: int


def take_sample(host, client, server, jobs):
    def busy():
        capacity = client.capacity()
        if capacity.used or capacity.leads or capacity.queued or capacity.scope_holders:
            return f"an idle host holds {capacity}"
        if actors := [each for each in client.actors() if each.kind not in _LASTING]:
            return f"an idle host has {actors}"
        others = [command for command in children(host.pid).values() if CHECKER not in command]
        # A checker that was killed while idle is reaped when it is next wanted.
        return any(others) and f"an idle host has the children {others}"

    wait_until_no(busy)
    blocks = host.blocks()
    status = dict(line.split(":", 1) for line in read(host.pid, "status").splitlines())
    checkers, connections = len(children(host.pid)), len(server.connections)
    descriptors = len(os.listdir(f"/proc/{host.pid}/fd")) - checkers - connections
    megabytes = round(sum(int(status[key].split()[0]) for key in ("RssAnon", "VmSwap")) / 1024, 1)
    return Sample(jobs, int(status["Threads"]), checkers, connections, descriptors, megabytes, blocks)


def check_flat(early, late):
    if late.checkers > MAX_PROCESSES or late.connections > MOST_CONNECTIONS:
        raise Breach(f"A pool is past its bound: {late}")
    for name, slack in SLACK.items():
        if getattr(late, name) > getattr(early, name) + slack:
            raise Breach(f"The host's {name} grew from {getattr(early, name)} to {getattr(late, name)}.")
