"""examples/service, as it is deployed: one host, and uvicorn with three workers."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import pytest

from callboard import connect
from support.agents import PATIENCE
from support.command import REPOSITORY, callboard, collect, start
from support.runs import assert_edges_pair_up

SERVICE = REPOSITORY / "examples" / "service"
LINES = ["Ada <ada@Example.COM>", "Bob", "cy@example.org", "Ada <ada@example.com>"]


def eventually(look):
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Service:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.host = self.start_host()
        # Bound here, so that no other test can take the port, and requests wait for the first worker.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port, fd = listener.getsockname()[1], listener.fileno()
            command = [sys.executable, "-m", "uvicorn", "--app-dir", SERVICE, "app:app", "--workers", "3"]
            # On a busy machine, a worker that is slow to answer uvicorn's ping would be replaced.
            options = ["--fd", str(fd), "--log-level", "warning", "--timeout-worker-healthcheck", "60"]
            web = subprocess.Popen([*command, *options], cwd=folder, pass_fds=[fd], start_new_session=True)
        stack.callback(self._end_group, stack.enter_context(web))

    @staticmethod
    def _end_group(web):
        with suppress(ProcessLookupError):
            os.killpg(web.pid, signal.SIGKILL)

    def start_host(self):
        host = self._stack.enter_context(start(self._folder, command=[sys.executable, SERVICE / "host.py"]))
        self._stack.callback(host.kill)
        return host

    def call(self, path, body=None, key=None):
        headers = {"Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE)) as line:
            line.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = line.getresponse()
            return response.status, json.loads(response.read() or "null")

    def post_to_every_worker(self, key, lines):
        """Send one request many times at once, until all three have served it. Gives the id and pids."""
        ids, workers = set(), set()

        def burst():
            for status, body in pool.map(lambda _: self.call("/imports", {"lines": lines}, key), range(12)):
                assert status == 202, body
                ids.add(body["id"])
                workers.add(body["worker"])
            return len(workers) >= 3

        with ThreadPoolExecutor(12) as pool:
            eventually(burst)
        [id] = ids
        return id, workers

    def result_of(self, id):
        eventually(lambda: self.call(f"/imports/{id}")[1]["status"] == "completed")
        return self.call(f"/imports/{id}")[1]["result"]


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_ROOT", str(tmp_path / "root"))
    with ExitStack() as stack:
        yield Service(tmp_path, stack)


def test_one_key_starts_one_run_which_outlasts_a_kill_and_a_deploy(service, tmp_path):
    id, workers = service.post_to_every_worker("first", LINES)
    client = connect(tmp_path / "root")
    assert [run.run_id for run in client.runs()] == [id]
    [question] = eventually(lambda: service.call("/questions")[1])
    assert (question["import"], question["text"]) == (id, "1 of 4 lines have no address. Go on without them?")
    answer = f"/questions/{question['id']}"

    assert service.call("/imports", {"lines": LINES})[0] == 422
    assert service.call(answer, {"answer": "perhaps"})[0] == 422
    assert (
        service.call("/imports/run-absent")[0] == service.call("/questions/q-no", {"answer": True})[0] == 404
    )

    # Without a host, reads go on and requests are turned away.
    service.host.kill()
    service.host.wait()
    assert service.call(f"/imports/{id}")[1]["status"] == "interrupted"
    assert service.call("/questions") == (200, [question])
    assert service.call("/imports", {"lines": ["di@example.com"]}, "second")[0] == 503
    assert service.call(answer, {"answer": True})[0] == 503

    old = service.start_host()
    assert old.stdout.readline().startswith("Serving")
    assert service.post_to_every_worker("first", LINES) == (id, workers)
    second, _ = service.post_to_every_worker("second", ["di@example.com"])
    assert service.result_of(second)["domains"] == {"example.com": 1}

    # A deploy: the new host is started before the old one is told to go.
    new = service.start_host()
    old.terminate()
    assert collect(old).status == 0
    assert new.stdout.readline().startswith("Serving")
    assert service.call(answer, {"answer": True}) == (204, None)
    assert service.result_of(id) == {
        "contacts": [{"name": "Ada", "email": "ada@example.com"}, {"name": "", "email": "cy@example.org"}],
        "domains": {"example.com": 1, "example.org": 1},
        "dropped": ["Bob"],
    }
    assert service.call("/questions") == (200, [])
    assert [(run.run_id, run.total_spawned) for run in client.runs()] == [(second, 2), (id, len(LINES) + 1)]
    assert_edges_pair_up(client.get(id).events())


def test_the_script_is_free_of_lint(tmp_path):
    assert callboard(tmp_path, "lint", SERVICE / "contacts.js", "--json").json == []
