"""One open sandbox, as its owner sees it. The work is done by its keeper."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from io import FileIO
from pathlib import PurePosixPath
from typing import Any

from rewards.sandbox import SandboxError
from rollout.sandboxes.local import channel
from rollout.sandboxes.local.keeper.plan import Plan
from rollout.sandboxes.local.relay import Relay


@dataclass(frozen=True)
class LocalProcess:
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    _ended: asyncio.Task[tuple[Any, list[int]]]

    async def wait(self) -> int:
        await asyncio.wait([self._ended])  # Unlike awaiting the task, this does not pass on a cancellation.
        if self._ended.cancelled():
            raise SandboxError("the sandbox is closed")
        return int(self._ended.result()[0])


class LocalSandbox:
    def __init__(self, keeper: socket.socket, python: str, gateway_url: str | None, on_close: AsyncExitStack) -> None:
        self.python = python
        self.gateway_url = gateway_url
        self._keeper = keeper
        self._on_close = on_close

    async def start(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> LocalProcess:
        if not argv:
            raise ValueError("argv is empty")
        request = ("start", [*map(str, argv)], {str(name): str(value) for name, value in (env or {}).items()})
        with ExitStack() as theirs:
            try:
                stdin, stdin_fd = await self._writer(theirs)
                stdout, stdout_fd = await self._reader(theirs)
                stderr, stderr_fd = await self._reader(theirs)
            except OSError as error:
                raise SandboxError(f"cannot make pipes for {argv[0]}: {error}") from error
            ours, reply_end = channel.pair()
            theirs.enter_context(reply_end)
            ended = asyncio.create_task(channel.reply(ours))
            ended.add_done_callback(lambda _: ours.close())
            self._on_close.push_async_callback(_cancel, ended)
            await channel.send(self._keeper, request, [reply_end.fileno(), stdin_fd, stdout_fd, stderr_fd])
        return LocalProcess(stdin, stdout, stderr, ended)

    async def write(self, path: str, data: bytes) -> None:
        if (parts := _parts(path)) is None:
            raise ValueError(f"{path!r} is not a path inside the workspace")
        await self._ask("write", parts, bytes(data))

    async def read(self, path: str, max_bytes: int) -> bytes | None:
        if (parts := _parts(path)) is None:
            return None
        data: bytes | None = await self._ask("read", parts, max_bytes)
        return data

    async def stop(self) -> None:
        await self._ask("stop")

    async def _ask(self, *request: object) -> Any:
        ours, theirs = channel.pair()
        with ours:
            with theirs:
                await channel.send(self._keeper, request, [theirs.fileno()])
            result, _ = await channel.reply(ours)
        return result

    async def _reader(self, theirs: ExitStack) -> tuple[asyncio.StreamReader, int]:
        ours, their_end = _pipe()
        theirs.enter_context(their_end)
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, ours)
        self._on_close.callback(transport.close)
        return reader, their_end.fileno()

    async def _writer(self, theirs: ExitStack) -> tuple[asyncio.StreamWriter, int]:
        their_end, ours = _pipe()
        theirs.enter_context(their_end)
        loop, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(asyncio.StreamReader())
        transport, _ = await loop.connect_write_pipe(lambda: protocol, ours)
        writer = asyncio.StreamWriter(transport, protocol, None, loop)
        self._on_close.callback(writer.close)
        return writer, their_end.fileno()


@asynccontextmanager
async def open_sandbox(
    spawner: socket.socket, plan: Plan, python: str, gateway_url: str | None
) -> AsyncIterator[LocalSandbox]:
    async with AsyncExitStack() as on_close:
        keeper, theirs = channel.pair()
        on_close.push_async_callback(channel.hang_up, keeper)
        with theirs:
            await channel.send(spawner, (tuple(plan), gateway_url is not None), [theirs.fileno()])
        _, listeners = await channel.reply(keeper)
        if gateway_url is not None:
            relay = Relay(socket.socket(fileno=listeners[0]), gateway_url)
            on_close.push_async_callback(relay.close)
            gateway_url = relay.url
        yield LocalSandbox(keeper, python, gateway_url, on_close)


def _pipe() -> tuple[FileIO, FileIO]:
    readable, writable = os.pipe()
    os.fchmod(readable, 0o666)  # So that a program under another uid can open /dev/stdin.
    return FileIO(readable, "r"), FileIO(writable, "w")


def _parts(path: str) -> tuple[str, ...] | None:
    """None unless `path` stays inside the workspace."""
    pure = PurePosixPath(path)
    return None if pure.is_absolute() or not pure.parts or ".." in pure.parts or "\0" in path else pure.parts


async def _cancel(task: asyncio.Task[Any]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
