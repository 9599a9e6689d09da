"""Using the product in the current folder, as the cases do."""

import subprocess

import callboard
from support.agents import echo
from support.command import CALLBOARD


def opened(agent=echo, **settings):
    return callboard.Runtime(agents={"it": agent}, default_agent="it", **{"max_agents": 10**6} | settings)


def script(body):
    return f"export const meta = {{name: 'stress'}}\n{body}"


def ended(body, args=None, agent=echo, **settings):
    with opened(agent, **settings) as runtime:
        return runtime.start(source=script(body), args=args).wait()


def command(*arguments):
    done = subprocess.run([*CALLBOARD, *arguments], capture_output=True, text=True)
    return f"exit {done.returncode}: {done.stdout}{done.stderr}"
