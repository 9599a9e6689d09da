import contextlib

import pytest

from support.billing_server import BillingServer


@pytest.fixture
def provider(monkeypatch, tmp_path):
    """Starts a provider with a prompt cache, for a project with 8 KB of instructions."""
    (tmp_path / "AGENTS.md").write_text("".join(f"Rule {n}: keep each change small.\n" for n in range(250)))
    with contextlib.ExitStack() as stack:

        def start(script=lambda _: "Done."):
            server = stack.enter_context(BillingServer(script))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield start
