"""The switch between machines, which also holds the scripted model."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

from ..model_server import ModelServer
from .machine import Machine

# Both ranges are reserved for documentation (RFC 5737).
SUBNETS = {"machines": "192.0.2", "provider": "198.51.100"}


class _ModelOnSwitch(ModelServer):
    def __init__(self, script, listener):
        super().__init__(script)
        self._http.socket.close()
        self._http.socket = listener
        self._http.server_activate()
        self.url = "http://{}:{}".format(*listener.getsockname())


class Network(contextlib.ExitStack):
    """`folder` holds the projects, and is hidden from machines that do not see them."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder).resolve()
        self.disks = Path(tempfile.mkdtemp(prefix="machines-", dir=self.folder))
        self.hosts = self.disks / "hosts"
        self.hosts.write_text("127.0.0.1 localhost\n")
        self.machines = []

    def __enter__(self):
        self._switch = Machine(self, "switch", f"{SUBNETS['provider']}.1")
        self.callback(self._switch.power_off)
        self._switch.ip(
            *(f"link add {bridge} up type bridge" for bridge in SUBNETS),
            f"address add {self._switch.address}/24 dev provider",
        )
        self._prove_closed(self._switch)
        return self

    def add(self, name, sees_projects=False):
        number = len(self.machines) + 2
        machine = Machine(self, name, f"{SUBNETS['machines']}.{number}", self._switch, sees_projects)
        self.callback(machine.power_off)
        self.machines.append(machine)
        with self.hosts.open("a") as hosts:
            print(machine.address, name, file=hosts)
        for bridge, subnet in SUBNETS.items():
            peer = f"peer name {bridge} netns {machine.pid}"
            self._switch.ip(f"link add {bridge}{number} up master {bridge} type veth {peer}")
            machine.ip(f"address add {subnet}.{number}/24 dev {bridge}", f"link set {bridge} up")
        machine.ip("link set lo up")
        self._prove_closed(machine)
        return machine

    def serve(self, script):
        """Start a scripted model that every machine reaches."""
        listener = self._switch.socket()
        listener.bind((self._switch.address, 0))
        return self.enter_context(_ModelOnSwitch(script, listener))

    def sender(self, request):
        """The machine that a request to the model came from."""
        address = request.client.replace(SUBNETS["provider"], SUBNETS["machines"])
        return next(machine for machine in self.machines if machine.address == address)

    def cut(self, machine):
        """Drop, with no notice to either side, all that passes between it and the other machines."""
        self._switch.ip(f"link set {self._port(machine)} nomaster")

    def heal(self, machine):
        self._switch.ip(f"link set {self._port(machine)} master machines")

    def _port(self, machine):
        return f"machines{machine.address.rpartition('.')[2]}"

    @staticmethod
    def _prove_closed(machine):
        """By its routing tables, so that the proof itself sends nothing."""
        assert os.readlink(f"/proc/{machine.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        inside = ("127.", *(f"{subnet}." for subnet in SUBNETS.values()), "::1", "fe80:", "ff00:")
        for route in json.loads(machine.ip("route show table all")):
            assert "gateway" not in route, route
            assert route["dst"].startswith(inside), route
