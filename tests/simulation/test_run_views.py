"""The views of simulated runs, cut after every commit."""

import pytest

from callboard.actors.runs.admission import Admission

from .seeds import failure_of
from .store import Store


@pytest.fixture(autouse=True)
def checking_views(monkeypatch):
    monkeypatch.setattr(Store, "checks_views", True)


def test_the_views_hold_to_the_facts():
    for seed in range(40):
        failure = failure_of(seed)
        assert failure is None, str(failure)


def test_a_total_that_only_the_host_knows_is_noticed(monkeypatch):
    monkeypatch.setattr(Admission, "record_queue", lambda self: None)
    assert next(filter(None, map(failure_of, range(40)))).rule == "total-is-known"
