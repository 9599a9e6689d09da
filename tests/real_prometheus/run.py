"""Check the metrics and examples/prometheus with the real `promtool` and a real Prometheus server.

apt-get install --no-install-recommends prometheus
make test-prometheus
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from callboard import Runtime
from support.agents import PATIENCE, Gate
from support.command import REPOSITORY
from support.model_server import MODELS, ModelServer
from support.runs import dialect, fan_out, result_of

EXAMPLE = REPOSITORY / "examples" / "prometheus"
SATURATED = 'ALERTS{alertname="CallboardPoolSaturated", alertstate=~"pending|firing"}'


def get(port, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE) as page:
        return page.read()


def promtool(*arguments, input=None):
    done = subprocess.run(["promtool", *arguments], cwd=EXAMPLE, input=input, capture_output=True)
    if done.returncode:
        sys.exit(f"FAILED promtool {' '.join(arguments)}\n{(done.stdout + done.stderr).decode()}")
    print(f"ok  promtool {' '.join(arguments)}")


@contextmanager
def prometheus(folder, target):
    """The example's own files, with only the target and the intervals changed. Gives the server's port."""
    config = (EXAMPLE / "prometheus.yml").read_text().replace(":9464", f":{target}").replace("15s", "1s")
    (folder / "prometheus.yml").write_text(config)
    shutil.copy(EXAMPLE / "alerts.yml", folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        "prometheus",
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--log.level=warn",
    ]
    with subprocess.Popen(command) as server:
        try:
            yield port
        finally:
            server.terminate()


def expect(port, query, *values):
    deadline, seen = time.monotonic() + PATIENCE, None
    while seen != list(values):
        if time.monotonic() > deadline:
            sys.exit(f"FAILED {query}: expected {list(values)}, got {seen}")
        time.sleep(0.2)
        # The server refuses, or answers 503, until it has started.
        with suppress(OSError):
            found = json.loads(get(port, f"/api/v1/query?{urlencode({'query': query})}"))["data"]["result"]
            seen = [float(each["value"][1]) for each in found]
    print(f"ok  {query} = {seen}")


def check(folder):
    promtool("check", "config", "prometheus.yml")
    promtool("check", "rules", "alerts.yml")
    promtool("test", "rules", "alerts_test.yml")

    gate = Gate()
    with Runtime(workspace=folder, agents={"gate": gate}, metrics_port=0) as runtime:
        # So that the token and cost metrics have samples too.
        for model in MODELS.values():
            result_of(runtime, dialect("return agent('Hello')"), model=model)
        run = runtime.start(source=fan_out(50))
        gate.wait_for(35)
        promtool("check", "metrics", input=get(runtime.metrics_port, "/metrics"))

        with prometheus(folder, runtime.metrics_port) as port:
            expect(port, 'up{job="callboard"}', 1)
            expect(port, "callboard_resident_slots_used", 35)
            expect(port, "callboard_admission_queue_depth", 15)
            expect(port, SATURATED, 1)
            expect(port, "count(ALERTS)", 1)
            expect(port, "sum(callboard_tokens_total)", 30)
            # A rule on a misspelt metric passes its unit test, and never fires.
            for name in sorted(set(re.findall(r"callboard_\w+", (EXAMPLE / "alerts.yml").read_text()))):
                expect(port, f"group({name})", 1)
            gate.open()
            run.wait(PATIENCE)
            expect(port, 'callboard_children_total{status="completed"}', 52)
            expect(port, SATURATED)


if __name__ == "__main__":
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        sys.exit("This needs `prometheus` and `promtool` on the PATH. On Debian: apt-get install prometheus")
    print(
        subprocess.check_output(["prometheus", "--version"], stderr=subprocess.STDOUT, text=True).split("\n")[
            0
        ]
    )
    with tempfile.TemporaryDirectory() as folder, ModelServer(lambda request: "Hello") as models:
        os.environ.update(models.env)
        check(Path(folder))
