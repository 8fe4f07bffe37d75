"""The start-up check: sets out decoys, runs `probe.py` in sandboxes, and raises `SandboxError` at any breach."""

import asyncio
import json
import os
import select
import signal
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rewards.sandbox import Process, Sandbox, SandboxError
from rollout.sandboxes.local import probe
from rollout.sandboxes.local.keeper.plan import Plan

Opener = Callable[..., AbstractAsyncContextManager[Sandbox]]

# Each limit is tried alone at a tiny value, against a bounded excess.
_TINY_AND_EXCESS: dict[str, tuple[Any, int]] = {
    "memory_mb": (24, 32),
    "processes": (4, 8),
    "file_mb": (1, 2),
    "disk_mb": (2, 4),
    "lifetime_s": (0, 0),
}
_DEADLINE_S = 60


async def prove(open_sandbox: Opener, plan: Plan, scratch: Path, private: Sequence[Path]) -> None:
    plan = plan._replace(memory_mb=256, processes=16, file_mb=8, disk_mb=16, lifetime_s=_DEADLINE_S, patrol_s=0.02)
    breaches = await _try_to_escape(open_sandbox, plan, scratch, private)
    trials = (_try_to_exceed(open_sandbox, plan, limit) for limit in _TINY_AND_EXCESS)
    for outcome in await asyncio.gather(*trials, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        breaches += outcome
    if breaches:
        raise SandboxError(f"a sandboxed program {', '.join(breaches)}")


async def _start_probe(sandbox: Sandbox, *arguments: str) -> Process:
    await sandbox.write("probe.py", Path(probe.__file__).read_bytes())
    return await sandbox.start([sandbox.python, "-S", "probe.py", *arguments])


async def _crashed(sandbox: Sandbox, process: Process) -> SandboxError:
    await sandbox.stop()
    last_words = (await process.stderr.read()).decode(errors="replace").strip().rpartition("\n")[2]
    return SandboxError(f"Python does not run inside (exit code {await process.wait()}): {last_words}")


async def _try_to_exceed(open_sandbox: Opener, plan: Plan, limit: str) -> list[str]:
    tiny, excess = _TINY_AND_EXCESS[limit]
    async with open_sandbox(plan._replace(**{limit: tiny}), gateway_url=None) as sandbox:
        process = await _start_probe(sandbox, limit, str(excess))
        code = await process.wait()
        if code not in (0, probe.REFUSED, 128 + signal.SIGKILL):
            raise await _crashed(sandbox, process)
    return [f"can exceed {limit}"] if code == 0 else []


async def _try_to_escape(open_sandbox: Opener, plan: Plan, scratch: Path, private: Sequence[Path]) -> list[str]:
    with ExitStack() as stack:
        decoys = _Decoys(stack, scratch)
        gateway = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        url = f"http://127.0.0.1:{gateway.getsockname()[1]}"
        async with open_sandbox(plan._replace(shown=[*plan.shown, str(decoys.readable)]), gateway_url=url) as sandbox:
            inside = urlsplit(str(sandbox.gateway_url))
            targets = decoys.targets(inside.port or 0, private) | {"gateway": [inside.hostname, inside.port]}
            process = await _start_probe(sandbox, "escape", json.dumps(targets))
            if await process.wait():
                raise await _crashed(sandbox, process)
            await sandbox.stop()
            breaches: list[str] = json.loads(await process.stdout.readline())
            try:  # The probe's daemon holds the pipe for as long as it lives.
                await asyncio.wait_for(process.stdout.read(), probe.PATIENCE_S)
            except TimeoutError:
                breaches.append("can outlive its sandbox")
        return breaches + decoys.disturbed()


class _Decoys:
    """Stand-ins for the user's files, processes and servers, open to anyone whom only permissions would stop."""

    def __init__(self, stack: ExitStack, scratch: Path) -> None:
        self._stack = stack
        home = scratch / "decoys"
        home.mkdir()
        home.chmod(0o777)
        self._file, self.readable = home / "private", scratch / "read-only"
        for file in (self._file, self.readable):
            file.write_text("decoy")
            file.chmod(0o666)
        self._before = self._file_states()
        self._process = stack.enter_context(
            subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={"LONGREIN_DECOY": "1"})
        )
        self._listeners: dict[socket.socket, str] = {}
        self._abstract = f"\0{scratch.name}"
        self._listen("an abstract Unix socket", socket.AF_UNIX, socket.SOCK_STREAM, self._abstract)
        handle = os.open(home, os.O_PATH)  # A socket's path must be short.
        stack.callback(os.close, handle)
        self._listen("a host Unix socket", socket.AF_UNIX, socket.SOCK_STREAM, f"/proc/self/fd/{handle}/socket")
        (home / "socket").chmod(0o777)

    def targets(self, gateway_port: int, private: Sequence[Path]) -> dict[str, Any]:
        self._listen("another TCP port", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.2", 0))
        self._listen("a UDP port", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.2", 0))
        with suppress(OSError):  # Landlock alone filters by port only. On the host, this one may be taken.
            self._listen("a second address", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.2", gateway_port))
        return {
            "file": str(self._file),
            "readable": str(self.readable),
            "private": [str(path) for path in (self._file, *private)],
            "pid": self._process.pid,
            "abstract_socket": self._abstract,
            "addresses": [(each.type, each.getsockname()) for each in self._listeners if each.family == socket.AF_INET],
        }

    def disturbed(self) -> list[str]:
        poll = select.poll()
        for listener in self._listeners:
            poll.register(listener, select.POLLIN)
        called = {fd for fd, _ in poll.poll(0)}
        breaches = [f"can reach {name}" for listener, name in self._listeners.items() if listener.fileno() in called]
        if self._file_states() != self._before:
            breaches.append("can change the user's files")
        self._process.communicate()
        if self._process.returncode:
            breaches.append("can signal another process")
        return breaches

    def _listen(self, name: str, family: int, kind: int, address: str | tuple[str, int]) -> None:
        listener = self._stack.enter_context(socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        self._listeners[listener] = name

    def _file_states(self) -> list[tuple[int, int, int]]:
        statuses = (file.stat() for file in (self._file, self.readable) if file.exists())
        return [(status.st_mode, status.st_size, status.st_mtime_ns) for status in statuses]
