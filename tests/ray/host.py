"""A host on the Ray address in its argument. It prints, as JSON, the value of each line of stdin."""

import json
import signal
import sys

from callboard import BadInput, Runtime


def hooks():
    return [sys.excepthook, *map(signal.getsignal, (signal.SIGINT, signal.SIGTERM, signal.SIGABRT))]


def untouched():
    return "ray" not in sys.modules and hooks() == FIRST_HOOKS


def start(prompt):
    script = f"return agent({prompt!r}, {{isolation: 'worktree'}})"
    return runtime.start(source="export const meta = {name: 'test'}\n" + script)


def ask(prompt):
    return start(prompt).wait().result


def ready():
    return sorted(each.info.address for each in runtime._system.cluster.status if each.state == "ready")


def gone():
    return runtime._system.cluster.gone


FIRST_HOOKS = hooks()
try:
    runtime = Runtime(ray=sys.argv[1], model="openai-chat:scripted", permissions="shell")
except BadInput as error:
    sys.exit(f"{error.code}: {error.message}")
with runtime:
    for line in sys.stdin:
        print(json.dumps(eval(line)), flush=True)
