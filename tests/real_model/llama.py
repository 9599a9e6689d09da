"""Prepare SmolLM2 and llama.cpp in the git-ignored `.cache/`, and serve the model on loopback."""

import contextlib
import http.client
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / ".cache" / "real-model"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_CPP = "llama.cpp=9222=cpu*" if sys.platform == "linux" else "llama.cpp"
CONVERSION_PACKAGES = ["gguf==0.19.0", "huggingface_hub", "ml_dtypes", "safetensors"]


def find_server() -> Path:
    if found := shutil.which("llama-server"):
        return Path(found)
    prefix = CACHE / "llama"
    server = prefix / "bin" / "llama-server"
    if not server.exists():
        if not shutil.which("micromamba"):
            sys.exit("Put llama.cpp's llama-server on PATH, or micromamba so that it can be installed.")
        print(f"Installing llama.cpp in {prefix}", flush=True)
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", "-qy", "--prefix", prefix, *channel, LLAMA_CPP], check=True)
    return server


def find_weights() -> Path:
    weights = CACHE / "smollm2.gguf"
    if not weights.exists():
        print(f"Downloading and converting {MODEL}", flush=True)
        python, partial = CACHE / "venv" / "bin" / "python", weights.with_suffix(".partial")
        subprocess.run([sys.executable, "-m", "venv", CACHE / "venv"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *CONVERSION_PACKAGES], check=True)
        command = [python, HERE / "convert.py", MODEL, CACHE / "checkpoint", partial]
        subprocess.run(command, check=True, env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"})
        partial.rename(weights)
    return weights


@contextlib.contextmanager
def serving() -> Iterator[str]:
    """Give the base URL of a server that is ready, and stop the server afterwards."""
    CACHE.mkdir(parents=True, exist_ok=True)
    program, weights, port, log = find_server(), find_weights(), _free_port(), CACHE / "server.log"
    command = [program, "--model", weights, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", "4096", "--parallel", "1", "--threads", "1", "--temp", "0"]
    command += ["--jinja", "--chat-template-file", HERE / "chat.jinja"]
    with log.open("wb") as output:
        server = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | {"MKL_NUM_THREADS": "1"}
        )
    try:
        _wait_until_ready(server, port, log)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _wait_until_ready(server: subprocess.Popen[bytes], port: int, log: Path) -> None:
    for _ in range(600):
        probe = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
        with contextlib.closing(probe), contextlib.suppress(OSError):
            probe.request("GET", "/health")
            if probe.getresponse().status == 200:
                return
        with contextlib.suppress(subprocess.TimeoutExpired):
            sys.exit(f"llama-server ended with status {server.wait(timeout=0.2)}: see {log}")
    sys.exit(f"llama-server did not become ready: see {log}")
