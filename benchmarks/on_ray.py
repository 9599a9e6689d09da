"""What a model request costs the host when its children run on Ray, and so the host's ceiling.

The cluster is real, on two machines made of namespaces, with no route out. The workers' machine cannot see
the project. The load is traffic.py's. Both machines share this one's cores, so only CPU time is measured.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from row_arguments import parse_rows
from sampling import HERE, Sample, scratch, spread
from traffic import MODELS, Load, pointing_at, write_notes

sys.path.append(str(HERE.parent / "tests"))
machines: Any = import_module("support.machines")
runs: Any = import_module("support.runs")

TARGET_MS = 2
WORKERS = 2
ROWS = {
    "short": Load(200, 5, 60),
    "limited": Load(200, 5, 60),
    "history": Load(35, 30, 60),
    "single": Load(500, 1, 60),
}
LIMITS = {"limited": {"max_tokens": 10**9, "providers": {"openai": {"max_concurrency": 100}}}}
PARTS = {"host": "Host", "driver": "Driver", "workers": "Workers", "ray": "Ray's actors and daemons"}


def part_of(command: str, on_head: bool) -> str | None:
    """Whose CPU time a process counts as. The host's includes its script's process, and git."""
    if "traffic_server.py" in command:
        return None
    if "cluster.ray.driver" in command:
        return "driver"
    if command.startswith("ray::") or "/site-packages/ray/" in command:
        return "ray"
    return "host" if on_head else "workers"


def cpu_seconds(head: Any, node: Any) -> Counter[str | None]:
    """By part, the CPU time so far of each process with the children that it has waited for."""
    ticks = Counter[str | None]()
    for machine in (head, node):
        for pid, command in machine.processes().items():
            with suppress(FileNotFoundError, ProcessLookupError):
                stat = Path(f"/proc/{machine.pid}/root/proc/{pid}/stat").read_text()
                ticks[part_of(command, machine is head)] += sum(
                    map(int, stat.rpartition(")")[2].split()[11:15])
                )
    return Counter({part: count / os.sysconf("SC_CLK_TCK") for part, count in ticks.items()})


def measure(cluster: Any, node: Any, project: Path, row: str, agents: int, samples: int) -> list[Sample]:
    """Milliseconds a request. The samples are runs of one host, after a run that warms it and its workers."""
    head, load, warm_up = cluster.head, ROWS[row], 4 * WORKERS

    def start(script: str, *arguments: object, **options: object) -> subprocess.Popen[str]:
        command = [sys.executable, HERE / script]
        return head.start(project, *arguments, command=command, stdin=subprocess.PIPE, stderr=None, **options)

    def sample(agents: int) -> Sample:
        before = cpu_seconds(head, node)
        reply_of(host, agents)
        used = cpu_seconds(head, node) - before
        requests = int(reply_of(host, "count"))
        if requests != agents * load.turns:
            raise SystemExit(f"{agents} agents made {requests} requests.")
        return {part: 1000 * used[part] / requests for part in PARTS}

    with start("traffic_server.py", load.turns, load.chunks, 0, head.address) as server:
        assert server.stdout
        env = pointing_at(server.stdout.readline().strip())
        given = MODELS["chat"], max(agents, warm_up), load.chunks, json.dumps(LIMITS.get(row, {}))
        with start("on_ray_host.py", *given, env=env) as host:
            sample(warm_up)
            return [sample(agents) for _ in range(samples)]


def reply_of(host: subprocess.Popen[str], line: object) -> str:
    assert host.stdin
    assert host.stdout
    print(line, file=host.stdin, flush=True)
    if not (reply := host.stdout.readline()):
        raise SystemExit(f"The host ended with status {host.wait()}.")
    return reply


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    given = parse_rows(parser, ROWS)
    if reason := machines.why_unavailable():
        parser.error(reason)
    return given


def line_of(title: str, samples: list[Sample]) -> str:
    cells = [spread([each[part] for each in samples], 2, "ms") for part in PARTS]
    host = statistics.median(each["host"] for each in samples)
    ceiling = f"{1000 / host:,.0f} requests/s" if host else "too small a sample"
    return f"| {title} | {' | '.join(cells)} | {ceiling} | {'yes' if host <= TARGET_MS else '**no**'} |"


def main() -> None:
    given, rows = arguments(), {}
    if not given.json:
        names = ["CPU a request", *PARTS.values(), "Host's ceiling, projected", f"Host within {TARGET_MS} ms"]
        print(f"| {' | '.join(names)} |\n|{'---|' * len(names)}", flush=True)
    with scratch() as folder, machines.Network(folder) as network:
        cluster = machines.RayCluster(network)
        node = cluster.add_node(cpus=WORKERS)
        for name in dict.fromkeys(given.rows or ROWS):
            load, project = ROWS[name], network.folder / name
            project.mkdir()
            write_notes(project, load.turns)
            runs.make_repository(project, {each.name: each.read_text() for each in project.iterdir()})
            agents = max(round(load.agents * given.scale), 1)
            rows[name] = measure(cluster, node, project, name, agents, given.samples)
            if not given.json:
                print(line_of(f"`{name}`: {load.title(agents)}", rows[name]), flush=True)
    if given.json:
        print(json.dumps({"scale": given.scale, "rows": rows}, indent=2))


if __name__ == "__main__":
    main()
