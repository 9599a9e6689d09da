"""Have the MCP Inspector, DeepSeek Harness and opencode each list and run a workflow over `callboard mcp`.

Needs Linux and npm. They run in a network namespace that has only loopback, with an empty HOME and a
scripted model. None can ask a person here, so each run is approved with `callboard answer`.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from real_acp.install import CACHE, DSH, OPENCODE, install, install_npm

from support.model_server import KEY, MODELS, Call, ModelServer, Request

INSPECTOR = CACHE.parent / "mcp" / "inspector"
CALLBOARD = str(Path(sys.executable).with_name("callboard"))
SERVE = ["mcp", "--model", MODELS["openai"]]
SCRIPT = "export const meta = {name: 'greet', description: 'Greets'}\r\nreturn agent(`Greet ${args.who}`)\r\n"
RUN = {"name": "greet", "args": {"who": "Ada"}}
GREETING = "Hello, Ada."


@dataclass
class Trial:
    home: Path
    workspace: Path
    model: ModelServer

    def __post_init__(self) -> None:
        self.replies: list[str] = []
        self.instructed = False

    def run(self, *command: object, **env: str) -> str:
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.workspace,
            env={"PATH": os.environ["PATH"], "HOME": str(self.home), "MODEL_KEY": KEY, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        if done.returncode:
            print(f"{command[0]} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return done.stdout

    def approve(self, reply: str) -> None:
        """As the person would, when told to."""
        if found := re.search(r"callboard answer (q-[\w-]+) yes", reply):
            self.run(CALLBOARD, "answer", found[1], "yes")

    def play(self, request: Request) -> Call | str:
        """The workflow's agent, and the model of the client."""
        if request.prompt.startswith("Greet Ada"):
            return GREETING
        listing = next((name for name in request.tools if name.endswith("workflow_list")), None)
        if listing is None:
            return "No workflow tools"
        prefix, self.replies = listing.removesuffix("workflow_list"), request.tool_results
        self.instructed = "Callboard runs work across" in json.dumps(request.body)
        if len(self.replies) == 2:
            self.approve(self.replies[1])
        steps = [
            Call(listing),
            Call(f"{prefix}run_workflow", RUN),
            Call(f"{prefix}workflow_manage", {"action": "wait"}),
            "Done.",
        ]
        return steps[min(len(self.replies), 3)]


def inspector(trial: Trial) -> None:
    """Each call starts a new server, so the run must also outlast two of them."""
    config = trial.home / "mcp.json"
    server = {"command": CALLBOARD, "args": SERVE, "env": trial.model.env}
    config.write_text(json.dumps({"mcpServers": {"callboard": server}}))
    program = [INSPECTOR / "node_modules" / ".bin" / "mcp-inspector", "--cli", "--config", config]

    def call(tool: str, *arguments: str) -> str:
        pairs = [word for each in arguments for word in ("--tool-arg", each)]
        out = trial.run(
            *program, "--server", "callboard", "--method", "tools/call", "--tool-name", tool, *pairs
        )
        trial.replies.append(json.loads(out)["content"][0]["text"])
        return trial.replies[-1]

    call("workflow_list")
    trial.approve(call("run_workflow", "name=greet", f"args={json.dumps(RUN['args'])}"))
    call("workflow_manage", "action=wait")


def dsh(trial: Trial) -> None:
    provider = {
        "api": "openai-completions",
        "baseURL": f"{trial.model.url}/v1",
        "apiKeyEnv": "MODEL_KEY",
        "models": [{"id": "m"}],
    }
    server = {"serverName": "callboard", "transport": "stdio", "command": CALLBOARD, "args": SERVE}
    mount = {
        "id": "callboard",
        "name": "@deepseek-ai/dsh-mcp-client",
        "config": server | {"env": trial.model.env},
    }
    patch = [
        {"id": "llm-pi-ai", "config": {"providers": {"scripted": provider}}},
        {"id": "agent-default-model", "config": {"provider": "scripted", "model": "m"}},
        {"insert": [mount]},
    ]
    (file := trial.home / "patch.yml").write_text(json.dumps(patch))
    env = {"DSH_HOME": str(trial.home / "dsh"), "DSH_TELEMETRY_DISABLED": "1"}
    trial.run(DSH, "--profile", "headless", "--patch", file, "Run the workflow.", **env)


def opencode(trial: Trial) -> None:
    options = {"baseURL": f"{trial.model.url}/v1", "apiKey": "{env:MODEL_KEY}"}
    config = {
        "model": "scripted/m",
        "provider": {
            "scripted": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
        },
        "mcp": {
            "callboard": {"type": "local", "command": [CALLBOARD, *SERVE], "environment": trial.model.env}
        },
    }
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")
    env = {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "OPENCODE_PURE": "1", "npm_config_offline": "true"}
    trial.run(
        OPENCODE, "run", "Run the workflow.", **env, **{f"OPENCODE_DISABLE_{name}": "1" for name in off}
    )


CLIENTS = {"inspector": inspector, "dsh": dsh, "opencode": opencode}


def try_client(name: str) -> list[str]:
    """Give what went wrong."""
    with tempfile.TemporaryDirectory() as folder, ModelServer(lambda request: trial.play(request)) as model:
        trial = Trial(Path(folder, "home"), Path(folder, "workspace"), model)
        trial.home.mkdir()
        (shelf := trial.workspace / ".claude" / "workflows").mkdir(parents=True)
        (shelf / "greet.js").write_bytes(SCRIPT.encode("utf-8-sig"))
        CLIENTS[name](trial)
    listed, started, ended = (*trial.replies, "", "", "")[:3]
    print(f"{name}: {ended or started or listed}")
    if name != "inspector":
        print(f"{name} {'gave' if trial.instructed else 'did not give'} its model the server's instructions")
    expected = {
        "the workflow in the list": '"name":"greet"' in listed,
        "a run that waits for approval": '"kind":"run"' in started,
        "the agent's answer": f'"result":"{GREETING}"' in ended,
    }
    return [f"{name}: expected {what}" for what, held in expected.items() if not held]


def inside(names: list[str]) -> None:
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if [name for _, name in socket.if_nameindex()] != ["lo"] and routes:
        sys.exit("The clients run only in a network namespace that has nothing but loopback.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    if problems := [each for name in names for each in try_client(name)]:
        sys.exit("\n".join(problems))
    print("Passed")


def main() -> None:
    if sys.argv[1:2] == ["--inside"]:
        inside(sys.argv[2:])
        return
    install()
    install_npm(INSPECTOR, "@modelcontextprotocol/inspector@2.12.0")
    path = (
        f"{Path(shutil.which('node') or '/usr/bin/node').parent}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
    )
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    again = [sys.executable, "-u", __file__, "--inside", *(sys.argv[1:] or CLIENTS)]
    sys.exit(subprocess.run([*unshare, *again], env={"PATH": path}).returncode)


if __name__ == "__main__":
    main()
