"""Several Linux machines on this one, made of namespaces, on a network with no route out.

    with Network(folder) as network:
        host, other = network.add("host", sees_projects=True), network.add("other")
        server = network.serve(script)
        host.callboard(folder, "run", "flow.js", env=server.env)

Each machine has its own processes, host name, /tmp and environment. It has two veth pairs to a switch: one
leads to the other machines, and one to the scripted model, so a machine that is cut off can still spend.
"""

from .machine import Machine, eventually, why_unavailable
from .network import Network
from .ray_cluster import RayCluster

__all__ = ["Machine", "Network", "RayCluster", "eventually", "why_unavailable"]
