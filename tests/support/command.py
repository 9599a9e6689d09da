"""Running the real `callboard` command."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .agents import PATIENCE

REPOSITORY = Path(__file__).resolve().parents[2]
CALLBOARD = [sys.executable, "-m", "callboard"]


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def start(folder, *arguments, command=CALLBOARD, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*command, *map(str, arguments)], cwd=folder, encoding="utf-8", **pipes | options)


def collect(process):
    try:
        out, err = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert "Traceback" not in err, err
    return Done(process.returncode, out, err)


def callboard(folder, *arguments, **options):
    return collect(start(folder, *arguments, **options))
