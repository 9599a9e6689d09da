"""Ray contacts outside addresses by default, so tests start it only on a `Network` with no route out."""

import importlib.metadata
import os

import pytest

from support.machines import Network, RayCluster, why_unavailable


@pytest.fixture(autouse=True, scope="session")
def _ray_can_run():
    # Not by import: with no Ray, this folder would be taken for it.
    installed = any(importlib.metadata.distributions(name="ray"))
    if reason := why_unavailable() if installed else "Ray is not installed: `make test-ray` does that.":
        (pytest.fail if os.environ.get("REQUIRE_RAY") else pytest.skip)(reason)


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as network:
        yield network


@pytest.fixture
def ray_cluster(network):
    """A head with no CPUs for workers, to which a test adds nodes."""
    return RayCluster(network)
