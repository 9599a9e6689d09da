"""Start each server on loopback. The ports are fixed, since the network namespace is ours alone."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from install import CACHE, HERE, LARGE_WEIGHTS, LITELLM, LLAMA_SERVER, OLLAMA, SMALL_WEIGHTS

Served = tuple[str, dict[str, str]]
"""A model's name, and the variables with which Callboard reaches it."""


@contextlib.contextmanager
def llama_cpp(home: Path) -> Iterator[Served]:
    command = [LLAMA_SERVER, "--model", SMALL_WEIGHTS, "--host", "127.0.0.1", "--port", "8080"]
    command += ["--ctx-size", "4096", "--parallel", "1", "--threads", "1", "--temp", "0", "--predict", "80"]
    command += ["--jinja", "--chat-template-file", HERE / "chat.jinja"]
    with _running(command, {"HOME": str(home), "MKL_NUM_THREADS": "1"}, 8080, "/health"):
        yield "openai-chat:smollm2", {"OPENAI_BASE_URL": "http://127.0.0.1:8080/v1"}


@contextlib.contextmanager
def ollama(home: Path) -> Iterator[Served]:
    env = {"HOME": str(home), "OLLAMA_HOST": "127.0.0.1:11434", "OLLAMA_NO_CLOUD": "1"}
    with _running([OLLAMA, "serve"], env, 11434, "/api/version"):
        modelfile = home / "Modelfile"
        modelfile.write_text(f"FROM {LARGE_WEIGHTS}\n{(HERE / 'Modelfile').read_text()}")
        subprocess.run(
            [OLLAMA, "create", "smollm2", "-f", modelfile], env=env, check=True, capture_output=True
        )
        yield "ollama:smollm2", {"OLLAMA_BASE_URL": "http://127.0.0.1:11434/v1"}


@contextlib.contextmanager
def litellm(home: Path) -> Iterator[Served]:
    """The proxy, in front of llama.cpp."""
    key, config = "sk-dummy-key-for-tests", home / "litellm.yaml"
    with llama_cpp(home) as (_, behind):
        route = {"model": "openai/smollm2", "api_base": behind["OPENAI_BASE_URL"], "api_key": "unused"}
        config.write_text(json.dumps({"model_list": [{"model_name": "smollm2", "litellm_params": route}]}))
        command = [LITELLM, "--config", config, "--host", "127.0.0.1", "--port", "4000"]
        env = {"HOME": str(home), "LITELLM_MASTER_KEY": key, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        with _running(command, env, 4000, "/health/liveliness"):
            yield (
                "openai-chat:smollm2",
                {"OPENAI_BASE_URL": "http://127.0.0.1:4000/v1", "OPENAI_API_KEY": key},
            )


SERVERS = {"llama.cpp": llama_cpp, "ollama": ollama, "litellm": litellm}


@contextlib.contextmanager
def _running(command: list[str | Path], env: dict[str, str], port: int, health: str) -> Iterator[None]:
    log = CACHE / f"{Path(command[0]).name}.log"
    with log.open("wb") as output:
        server = subprocess.Popen(
            ["nice", "-n", "3", *command], stdout=output, stderr=output, env=os.environ | env, process_group=0
        )
    try:
        _wait_until_ready(server, port, health, log)
        yield
    finally:
        # Ollama runs the model in a process of its own.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _wait_until_ready(server: subprocess.Popen[bytes], port: int, health: str, log: Path) -> None:
    for _ in range(1500):
        probe = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
        with contextlib.closing(probe), contextlib.suppress(OSError):
            probe.request("GET", health)
            if probe.getresponse().status == 200:
                return
        with contextlib.suppress(subprocess.TimeoutExpired):
            sys.exit(f"The server ended with status {server.wait(timeout=0.2)}: see {log}")
    sys.exit(f"The server did not become ready: see {log}")
