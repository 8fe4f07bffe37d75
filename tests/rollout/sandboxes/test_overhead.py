"""Measures what a sandbox costs: `pytest tests/rollout/sandboxes/test_overhead.py -m slow -s`."""

import resource
import time

import pytest

from rewards.sandbox import SandboxSpec

COUNT = 200


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


@pytest.mark.slow
async def test_cpu_time_of_open_start_and_close(make_sandboxes):
    async def cost(count):
        """A child's time is counted when it is reaped, so each figure includes the start-up check."""
        before = cpu_seconds()
        async with make_sandboxes() as sandboxes:
            started = time.monotonic()
            for _ in range(count):
                async with sandboxes.open(SandboxSpec()) as sandbox:
                    assert await (await sandbox.start(["true"])).wait() == 0
            wall = time.monotonic() - started
        return cpu_seconds() - before, wall

    (start_up, _), (total, wall) = await cost(0), await cost(COUNT)
    each_ms = 1000 * (total - start_up) / COUNT
    print(f"\nstart-up {start_up:.2f} s CPU; a sandbox {each_ms:.1f} ms CPU, {1000 * wall / COUNT:.0f} ms wall")
    assert each_ms < 50
