"""The owner's end of `keeper.wire`, for the event loop."""

import asyncio
import socket
from collections.abc import Sequence
from typing import Any

from rewards.sandbox import SandboxError
from rollout.sandboxes.local.keeper import wire


def pair() -> tuple[socket.socket, socket.socket]:
    """Our end, and the end to give away."""
    try:
        ours, theirs = wire.pair()
    except OSError as error:
        raise SandboxError(f"cannot reach the sandbox's keeper: {error}") from error
    ours.setblocking(False)
    return ours, theirs


async def send(channel: socket.socket, message: object, fds: Sequence[int]) -> None:
    while True:
        try:
            return wire.send(channel, message, fds)
        except BlockingIOError:
            await asyncio.sleep(0.01)
        except OSError as error:
            raise SandboxError(f"cannot reach the sandbox's keeper: {error}") from error


async def reply(channel: socket.socket) -> tuple[Any, list[int]]:
    await _readable(channel)
    try:
        (error, result), fds = wire.receive(channel)
    except EOFError:
        raise SandboxError("the sandbox is gone") from None
    if error is not None:
        raise SandboxError(error)
    return result, fds


async def hang_up(channel: socket.socket) -> None:
    """Return once the other side has cleaned up and closed. If this is cancelled, it still cleans up."""
    with channel:
        channel.shutdown(socket.SHUT_WR)
        try:
            while await asyncio.get_running_loop().sock_recv(channel, 1):
                pass
        except ConnectionResetError:
            pass


async def _readable(channel: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(channel)
