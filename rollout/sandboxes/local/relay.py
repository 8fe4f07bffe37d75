"""Carries one sandbox's connections to the gateway, and caps them so that it cannot use up our descriptors."""

import asyncio
import socket
from contextlib import suppress
from urllib.parse import urlsplit

_MAX_CONNECTIONS = 64


class Relay:
    def __init__(self, listener: socket.socket, gateway_url: str) -> None:
        gateway = urlsplit(gateway_url)
        self._target = gateway.hostname, gateway.port or 80
        self.url = gateway._replace(netloc="{}:{}".format(*listener.getsockname())).geturl()
        self._listener = listener
        self._connections: set[asyncio.Task[None]] = set()
        listener.setblocking(False)
        asyncio.get_running_loop().add_reader(listener, self._accept)

    async def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self) -> None:
        with suppress(OSError):
            inside, _ = self._listener.accept()
            if len(self._connections) >= _MAX_CONNECTIONS:
                inside.close()
                return
            connection = asyncio.create_task(self._carry(inside))
            self._connections.add(connection)
            connection.add_done_callback(self._connections.discard)
            connection.add_done_callback(lambda _: inside.close())

    async def _carry(self, inside: socket.socket) -> None:
        with (
            suppress(OSError),
            socket.socket(socket.AF_INET6 if ":" in str(self._target[0]) else socket.AF_INET) as out,
        ):
            for end in (inside, out):
                end.setblocking(False)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().sock_connect(out, self._target)
            async with asyncio.TaskGroup() as both_ways:
                both_ways.create_task(_copy(inside, out))
                both_ways.create_task(_copy(out, inside))


async def _copy(source: socket.socket, sink: socket.socket) -> None:
    """Passes on the end too: the gateway cancels a generation when its client goes away."""
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while data := await loop.sock_recv(source, 1 << 16):
            await loop.sock_sendall(sink, data)
            await asyncio.sleep(0)  # Neither call yields while data keeps coming.
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
