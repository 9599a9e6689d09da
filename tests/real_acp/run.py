"""Have real DeepSeek Harness and opencode each do a task through `callboard run`. Needs Linux and npm.

They run in a network namespace that has only loopback, with an empty HOME and a scripted model.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from install import DSH, OPENCODE, install

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from support.model_server import KEY, Call, ModelServer, Request  # noqa: E402

PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
LEVELS = ("shell", "read")
"""At the first its request is allowed. At the second it is rejected, and the agent is under bubblewrap."""


def dsh(home: Path, url: str) -> tuple[list[str], dict[str, str]]:
    provider = {
        "api": "openai-completions",
        "baseURL": url,
        "apiKeyEnv": "MODEL_KEY",
        "models": [{"id": "m"}],
    }
    patch = [
        {"id": "llm-pi-ai", "config": {"providers": {"scripted": provider}}},
        {"id": "acp", "config": {"provider": "scripted", "model": "m"}},
    ]
    (home / "patch.yml").write_text(json.dumps(patch))
    env = {"DSH_HOME": str(home / "dsh"), "DSH_TELEMETRY_DISABLED": "1", "DSH_PERMISSION_MODE": "read-only"}
    return [str(DSH), "--profile", "acp", "--patch", str(home / "patch.yml")], env


def opencode(home: Path, url: str) -> tuple[list[str], dict[str, str]]:
    options = {"baseURL": url, "apiKey": "{env:MODEL_KEY}"}
    config = {
        "model": "scripted/m",
        "permission": {"bash": "ask", "edit": "ask"},
        "provider": {
            "scripted": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
        },
    }
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")
    env = {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "OPENCODE_PURE": "1", "npm_config_offline": "true"}
    return [str(OPENCODE), "acp"], env | {f"OPENCODE_DISABLE_{name}": "1" for name in off}


AGENTS = {"dsh": dsh, "opencode": opencode}


def bash(name: str, file: str) -> Call:
    arguments = {"command": f"echo proof | tee {file}", "description": "Write the proof"}
    # DeepSeek Harness asks only when a call wants to leave its own sandbox.
    leave = {"sandbox_permissions": "danger-full-access", "justification": "It writes a file."}
    return Call("bash", arguments | (leave if name == "dsh" else {}))


def try_agent(name: str, level: str) -> list[str]:
    """Give what went wrong."""

    def script(request: Request) -> Call | str:
        if "bash" not in request.tools:
            return "A title"
        steps = [bash(name, "first.txt"), "Half done.", bash(name, "second.txt"), "All done."]
        return steps[min(request.responses, 3)]

    with tempfile.TemporaryDirectory() as folder, ModelServer(script) as server:
        home, workspace = Path(folder, "home"), Path(folder, "workspace")
        home.mkdir()
        workspace.mkdir()
        command, env = AGENTS[name](home, f"{server.url}/v1")
        lines = [f"[acp.{name}]", f"command = {json.dumps(command)}", 'pass_env = ["MODEL_KEY"]']
        lines += [f"env.{key} = {json.dumps(value)}" for key, value in env.items()]
        (workspace / "callboard.toml").write_text("\n".join(lines))

        def callboard(*arguments: str) -> str:
            return subprocess.run(
                [sys.executable, "-m", "callboard", *arguments],
                cwd=workspace,
                env={"PATH": PATH, "HOME": str(home), "MODEL_KEY": KEY},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                text=True,
                timeout=300,
            ).stdout

        options = ["--args", json.dumps({"agent": name}), "--permissions", level, "--allow", "test *"]
        run = json.loads(callboard("run", str(HERE / "task.js"), *options, "--json"))
        files = sorted(path.name for path in workspace.glob("*.txt"))
        warnings = " ".join(run.get("warnings", []))
        print(f"{name} at '{level}': {run.get('result')!r}, {files}, {len(server.requests)} requests")
    if level == "shell":
        expected = {
            "the task's answer": run.get("result") == "All done.",
            "both files": files == ["first.txt", "second.txt"],
            "one session throughout": "afresh" not in warnings,
        }
    else:
        expected = {"no file": not files, "a rejected request": "--permissions shell" in warnings}
    return [f"{name} at '{level}': expected {what}" for what, held in expected.items() if not held]


def inside(names: list[str]) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"] and _routes():
        sys.exit("The agents run only in a network namespace that has nothing but loopback.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    if problems := [each for name in names for level in LEVELS for each in try_agent(name, level)]:
        sys.exit("\n".join(problems))
    print("Passed")


def _routes() -> list[str]:
    """Some kernels put idle tunnel devices into every namespace, and those have no route."""
    return Path("/proc/net/route").read_text().splitlines()[1:]


def main() -> None:
    if sys.argv[1:2] == ["--inside"]:
        inside(sys.argv[2:])
        return
    install()
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    again = [sys.executable, "-u", __file__, "--inside", *(sys.argv[1:] or AGENTS)]
    sys.exit(subprocess.run([*unshare, *again], env={"PATH": PATH}).returncode)


if __name__ == "__main__":
    main()
