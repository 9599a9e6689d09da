"""Run a workflow on a real model: SmolLM2-135M-Instruct on llama.cpp. The first use downloads both.

The model is tiny, so this checks the plumbing, not the quality of its answers.
"""

import json
import os
import subprocess
import sys
import tempfile
from typing import Any

import jsonschema
from llama import HERE, serving

RATING = {"enum": [{"sentiment": "positive"}, {"sentiment": "negative"}]}
RATINGS = {"type": "array", "items": RATING, "minItems": 2, "maxItems": 2}
EXPECTED = {
    "required": ["status", "result", "cost"],
    "properties": {
        "status": {"const": "completed"},
        "result": {
            "type": "object",
            "required": ["withoutTools", "withTools"],
            "additionalProperties": RATINGS,
        },
        "cost": {"required": ["tokenUsage"], "properties": {"tokenUsage": {"type": "integer", "minimum": 1}}},
    },
}


def run_workflow(base_url: str) -> Any:
    env = os.environ | {"OPENAI_BASE_URL": base_url, "OPENAI_API_KEY": "unused", "no_proxy": "127.0.0.1"}
    # An empty workspace, so that no project instructions fill the model's small context.
    with tempfile.TemporaryDirectory() as workspace:
        command = [sys.executable, "-m", "callboard", "--root", os.path.join(workspace, ".callboard")]
        command += ["run", str(HERE / "sentiment.js"), "--model", "openai-chat:smollm2", "--json"]
        done = subprocess.run(command, cwd=workspace, env=env, stdout=subprocess.PIPE, timeout=900)
    if done.returncode:
        sys.exit(f"callboard ended with status {done.returncode}.\n{done.stdout.decode()}")
    return json.loads(done.stdout)


def main() -> None:
    with serving() as base_url:
        snapshot = run_workflow(base_url)
    if problems := list(jsonschema.Draft202012Validator(EXPECTED).iter_errors(snapshot)):
        sys.exit("\n".join(f"{problem.json_path}: {problem.message}" for problem in problems))
    print(f"Passed: {json.dumps(snapshot['result'])}, in {snapshot['cost']['tokenUsage']} tokens")


if __name__ == "__main__":
    main()
