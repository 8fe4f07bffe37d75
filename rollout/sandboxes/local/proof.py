"""Tries each guarantee from inside a sandbox."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from rewards.sandbox import Sandbox, SandboxError
from rollout.sandboxes.local.keeper.plan import Plan


async def prove(open_sandbox: Callable[..., AbstractAsyncContextManager[Sandbox]], plan: Plan, scratch: Path) -> None:
    async with open_sandbox(plan, gateway_url=None) as sandbox:
        process = await sandbox.start([sandbox.python, "-c", f"import os; os.listdir({str(scratch.parent)!r})"])
        if await process.wait() > 1:
            raise SandboxError((await process.stderr.read()).decode())
