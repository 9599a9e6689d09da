"""`callboard serve` as a process."""

import json
import re
import socket
import sys
from contextlib import contextmanager

from test_web_streams import messages, opened

from callboard.storage.lock import live_host
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard, collect, start
from support.runs import dialect, wait_for_event
from support.teams import until

# A stall cannot use up this server's patience with open connections, and one that stays open still fails.
PATIENT = (
    f"from callboard.host.web import serving; serving._CLOSING_SECONDS = {PATIENCE // 2};"
    "import runpy; runpy.run_module('callboard', run_name='__main__')"
)


@contextmanager
def served(folder):
    with start(folder, "serve", "--port", 0, command=[sys.executable, "-c", PATIENT]) as process:
        try:
            line = process.stdout.readline()
            found = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/\?token=([\w-]{32})\n", line)
            assert found, line or process.stderr.read()
            yield process, *found.groups()
        finally:
            process.kill()


def status(url, token):
    with opened(f"{url}/runs/last", token) as response:
        return json.load(response)["run"]["status"]


def test_it_joins_takes_over_ends_on_a_signal_and_resumes(host, tmp_path):
    holder = host(default_agent=None)
    root, first = holder.root, live_host(holder.root)
    run = holder.start(source=dialect("return ask('Well?')"))
    wait_for_event(run, "question-asked")
    (root / "control/token").touch(0o600)
    (root / "control/token").write_bytes(b"\xff damaged")
    with served(tmp_path) as (process, url, token):
        assert status(url, token) == "running"
        holder.close()
        until(lambda: live_host(root) not in (None, first))
        assert status(url, token) == "interrupted"
        process.terminate()
        assert "Another process holds" in collect(process).err
    with served(tmp_path) as (process, url, again):
        assert (again, status(url, token)) == (token, "running")
        assert (root / "control/token").stat().st_mode & 0o777 == 0o600
        with (
            messages(f"{url}/events", token) as changes,
            messages(f"{url}/runs/last/events", token) as events,
        ):
            next(changes), next(events)
            process.terminate()
            done = collect(process)
    # Uvicorn says so if it has to wait for a connection until its patience ends.
    assert (done.status, done.out, done.err.count("\n")) == (143, "", 1), done.err
    assert Reader(root).brief(run.id).status == "interrupted"


def test_a_busy_port_is_a_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = callboard(tmp_path, "serve", "--port", taken.getsockname()[1])
    assert (done.status, done.out) == (2, "")
    assert "already in use" in done.err
    assert "--port 0" in done.err
    assert not (tmp_path / ".callboard").exists()
