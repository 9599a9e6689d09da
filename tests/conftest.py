import compileall
import gc
import os
import signal
import subprocess

import pytest

from callboard import Runtime
from support.agents import Gate, echo, fail
from support.command import REPOSITORY
from support.warm import EXECUTE, warm_starts

# A shell's background job ignores SIGINT, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    """Where Python is told to write no bytecode, every process would compile the package again."""
    if not hasattr(config, "workerinput"):
        for marker in REPOSITORY.glob("*/__init__.py"):
            compileall.compile_dir(marker.parent, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays for good, so the garbage collector need never look through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="session")
def _warm_starts():
    with warm_starts():
        yield


@pytest.fixture
def cold(monkeypatch):
    """Every process starts from nothing, for a test of how one starts."""
    monkeypatch.setattr(subprocess.Popen, "_execute_child", EXECUTE)


@pytest.fixture(autouse=True)
def _no_real_settings(monkeypatch, tmp_path_factory):
    """No test sees the developer's keys, model or agent definitions."""
    for name in list(os.environ):
        if name.startswith(("CALLBOARD_", "DSH_")) or name.endswith(("_API_KEY", "_BASE_URL", "_AUTH_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp()))
    # No test needs a certificate authority, and every HTTP client would read them all.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path_factory.getbasetemp()))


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
