"""Which of the host's variables a worker gets, and which of its own it keeps."""

import os
import re
from pathlib import Path

import pydantic_ai.providers
import pytest

from callboard.host.cluster.environment import adopt_environment, environment_for_worker
from callboard.protocol.cluster.messages import Welcome
from callboard.protocol.settings import Commands, Settings


def test_another_machine_gets_every_variable_that_a_provider_reads_except_paths(monkeypatch):
    source = "".join(path.read_text() for path in Path(pydantic_ai.providers.__file__).parent.glob("*.py"))
    read = set(re.findall(r"(?:getenv|environ\.get)\(['\"]([A-Z_0-9]+)", source))
    assert "HEROKU_INFERENCE_URL" in read
    monkeypatch.setattr(os, "environ", dict.fromkeys([*read, "PATH", "RAY_AUTH_TOKEN", "WANTED"], "x"))
    sent = environment_for_worker(Settings(commands=Commands(pass_env=("WANTED",))), shares_disk=False)
    assert set(sent) == read - {"CODEX_HOME", "GOOGLE_APPLICATION_CREDENTIALS"} | {"WANTED"}


@pytest.mark.parametrize(("shares_disk", "kept"), [(False, {"GOPATH": "/go"}), (True, {})])
def test_a_worker_drops_its_own_base_urls_and_on_the_hosts_machine_everything(monkeypatch, shares_disk, kept):
    monkeypatch.setattr(os, "environ", {"OPENAI_BASE_URL": "http://127.0.0.1:1", "GOPATH": "/go"})
    sent = {"OPENAI_API_KEY": "short"}
    adopt_environment(Welcome(Settings(), sent, (), "node", shares_disk, False, False, None))
    assert os.environ == sent | kept
