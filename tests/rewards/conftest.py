import pytest


@pytest.fixture
def short_backstop(monkeypatch):
    monkeypatch.setattr("rewards.runner.wall_limit", lambda cpu_seconds: 1.5)
