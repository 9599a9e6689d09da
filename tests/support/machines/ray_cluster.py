"""A real Ray cluster on a `Network`, started as the manual says: `ray start` on each machine."""

import os
import secrets

from ..agents import PATIENCE

# A head sends one report even with usage stats off, and probes cloud metadata unless it finds this file.
_NO_REPORT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}
_NO_PROBE = "ray_bootstrap_config.yaml"
_SMALLEST_STORE = 80 * 2**20


class RayCluster:
    """`head` is the machine for the host: it alone sees the projects. It ends with its network."""

    def __init__(self, network, head_cpus=0):
        self.network, self.token = network, secrets.token_hex(32)
        self.head = network.add("head", sees_projects=True)
        self.address = f"{self.head.address}:6379"
        self.start_head(head_cpus)
        self.head.env["RAY_ADDRESS"] = self.address

    def start_head(self, cpus=0):
        self._start(self.head, cpus, {"RAY_ADDRESS": None}, "--head", "--include-dashboard=false")

    def add_node(self, cpus=1, env=None):
        machine = self.network.add(f"node-{len(self.network.machines)}")
        self._start(machine, cpus, env, f"--address={self.address}")
        return machine

    def _start(self, machine, cpus, env, *options):
        machine.env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.token, **_NO_REPORT}
        # Ray would lower its workers' priority, and on a busy machine they would starve.
        machine.env["RAY_worker_niceness"] = str(os.getpriority(os.PRIO_PROCESS, 0))
        (machine.tmp / "home" / _NO_PROBE).write_text("{}")
        options += (f"--node-ip-address={machine.address}", f"--num-cpus={cpus}")
        options += (f"--object-store-memory={_SMALLEST_STORE}",)
        # Not a pipe, which Ray's daemons would keep open.
        with open(machine.tmp / "ray-start.log", "w+") as log:
            ray = machine.start("/", "start", *options, command=["ray"], env=env, stdout=log, stderr=log)
            status = ray.wait(PATIENCE)
            log.seek(0)
            assert status == 0, log.read()
