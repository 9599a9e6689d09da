import os

import pytest

from callboard import Runtime
from support.agents import Gate, echo, fail


@pytest.fixture(autouse=True)
def _no_real_settings(monkeypatch, tmp_path_factory):
    """No test sees the developer's keys, model or agent definitions."""
    for name in list(os.environ):
        if name.startswith(("CALLBOARD_", "DSH_")) or name.endswith(("_API_KEY", "_BASE_URL", "_AUTH_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp()))


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def host(tmp_path, gate):
    """Makes a Runtime on tmp_path whose default agent echoes its prompt, and closes it afterwards."""
    made = []

    def make(agents=None, **settings):
        agents = {"echo": echo, "fail": fail, "gate": gate, **(agents or {})}
        settings = {"workspace": tmp_path, "default_agent": "echo", **settings}
        made.append(Runtime(agents=agents, **settings))
        return made[-1]

    yield make
    for runtime in made:
        runtime.close()


@pytest.fixture
def runtime(host):
    return host()


@pytest.fixture
def serve(monkeypatch):
    """Starts a scripted model server, and points this process and its children at it."""
    from contextlib import ExitStack

    from support.model_server import ModelServer

    with ExitStack() as stack:

        def start(script):
            server = stack.enter_context(ModelServer(script))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield start
