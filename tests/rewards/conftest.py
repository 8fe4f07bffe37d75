import pytest

from rollout.sandboxes.local import LocalSandboxes


@pytest.fixture
async def sandboxes():
    async with LocalSandboxes() as sandboxes:
        yield sandboxes


@pytest.fixture
def short_backstop(monkeypatch):
    monkeypatch.setattr("rewards.runner.wall_limit", lambda cpu_seconds: 1.5)
