"""Have a real server take `doctor --model` and a workflow with a tool: run.py llama.cpp|ollama|litellm

The first use downloads the server and a SmolLM2 model. The server runs in a network namespace that has
only loopback, so this needs Linux. The model is small: this checks the plumbing, not the quality of answers.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from install import CACHE, HERE, install
from servers import SERVERS

PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
WORD = "marmalade"


def try_server(server: str) -> list[str]:
    """Give what went wrong."""
    with tempfile.TemporaryDirectory() as home, SERVERS[server](Path(home)) as (model, variables):
        # No project instructions fill the model's small context here.
        workspace = Path(home, "workspace")
        workspace.mkdir()
        (workspace / "word.txt").write_text(f"{WORD}\n")
        (workspace / "callboard.toml").write_text("stream_idle_seconds = 900\n")

        def callboard(*arguments: str) -> Any:
            command = [sys.executable, "-m", "callboard", *arguments, "--model", model, "--json"]
            env = {"PATH": PATH, "HOME": home} | variables
            done = subprocess.run(command, cwd=workspace, env=env, stdout=subprocess.PIPE, timeout=1800)
            return json.loads(done.stdout)

        run = callboard("run", str(HERE / "lookup.js"))
        result = run.get("result") or {}
        print(f"The workflow gave {json.dumps(result)}")
        checks = {check["feature"]: check["status"] for check in callboard("doctor")["model"]["checks"]}
    expected = {
        "an answer with a tool on offer": bool(result.get("word")),
        "a rating": result.get("rating") in ({"sentiment": "positive"}, {"sentiment": "negative"}),
        "the workflow's usage": bool(run.get("cost", {}).get("tokenUsage")),
    }
    if server == "ollama":  # The others' model is too small to call a tool.
        expected["the word that only the tool could give"] = WORD in (result.get("word") or "")
    for feature in ("text", "structured output", "usage"):
        expected[f"doctor to pass '{feature}'"] = checks[feature] == "ok"
    return [f"{server}: expected {what}" for what, held in expected.items() if not held]


def inside(server: str) -> None:
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        sys.exit("The servers run only in a network namespace that has no route out.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    if problems := try_server(server):
        sys.exit("\n".join(problems))
    print("Passed")


def main() -> None:
    match sys.argv[1:]:
        case ["--inside", server]:
            inside(server)
        case [server] if server in SERVERS:
            install(server)
            unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
            again = [sys.executable, "-u", __file__, "--inside", server]
            env = {"PATH": PATH, "REAL_MODEL_CACHE": str(CACHE)}
            sys.exit(subprocess.run([*unshare, *again], env=env).returncode)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
