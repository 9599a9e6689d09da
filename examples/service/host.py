"""The service's one long-lived host. It owns the data root, the slots and the agents; app.py is its client.

python examples/service/host.py
"""

import logging
import os
import signal
import threading
from collections import Counter
from email.utils import parseaddr

from callboard import Runtime, Task


def clean(task: Task) -> dict[str, str]:
    """Turn a line such as `Ada <ada@Example.COM>` into a contact. Raising fails only this task."""
    name, address = parseaddr(task.prompt)
    user, _, domain = address.partition("@")
    if not user or "." not in domain:
        raise ValueError("no email address")
    return {"name": name, "email": f"{user}@{domain.lower()}"}


def count_domains(task: Task) -> dict[str, int]:
    return dict(Counter(address.partition("@")[2] for address in task.prompt.split()))


def main() -> None:
    logging.basicConfig()
    closing = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda _number, _frame: closing.set())

    with Runtime(
        os.environ.get("SERVICE_ROOT", ".callboard"),
        agents={"clean": clean, "count_domains": count_domains},
        resume=True,  # Go on with what the last host left, however it ended.
        wait_for_root=30,  # In a deploy, the old host may still be draining.
    ) as runtime:
        print(f"Serving {runtime.root}", flush=True)
        closing.wait()
        # Work in progress gets time to finish, so that the next host need not repeat it.
        runtime.drain()


if __name__ == "__main__":
    main()
