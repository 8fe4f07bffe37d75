"""Calls between a test and a solution that share no memory.

Plain data is copied, and changes to a copy are sent back. Any other object stays where it is, and the other side gets
a `Handle`.
"""

from __future__ import annotations

import sys

from rewards.inside import exceptions
from rewards.inside.channel import MESSAGE, Channel, ChannelClosed
from rewards.inside.codec import decode, encode, is_container
from rewards.inside.handle import Handle, make_twin, reference_of, refill

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each is encoded again before every message, so a deep recursion must not pile them up.
MAX_WATCHED = 8


class Peer:
    """One end of a conversation. While it waits for an answer it serves requests, so calls can nest."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._lent: dict[int, Any] = {}
        self._borrowed: dict[int, Any] = {}
        self._mirrors: dict[int, int] = {}
        self._watched: list[tuple[Handle, str, Any, bytes]] = []
        self.broken = False

    def perform(self, operation: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Do what the other side asks."""
        raise NotImplementedError

    def may_search(self, handle: Handle) -> bool:
        """Whether the other side gets to see `item` and answer `item in handle`."""
        return True

    def request(self, operation: str, /, *args: Any, **kwargs: Any) -> Any:
        self._send_changes()
        self._send(("request", operation, list(args), kwargs))
        kind, value, changed = self.serve()
        arguments = [*args, *kwargs.values()]
        for original, new in zip(arguments, changed or ()):  # noqa: B905 (the image's Python may be old)
            if is_container(original) and new is not None:
                refill(original, new)
        if kind == "return":
            return value
        if kind == "argument":
            return arguments[value]
        error = exceptions.rebuild(*value)
        # A stray StopIteration would quietly end a loop such as `all(map(check, cases))`.
        raise RuntimeError(value[-1]) if isinstance(error, StopIteration) and operation != "next" else error

    def read_attribute(self, handle: Handle, name: str) -> Any:
        """A container arrives as a copy, which is watched so that `node.children.append(leaf)` is not lost."""
        value = self.request("getattr", handle, name)
        if is_container(value):
            self._watched = [*self._watched[1 - MAX_WATCHED :], (handle, name, value, encode(value, self._refer))]
        return value

    def serve(self) -> Any:
        """Answer requests until something else arrives, and return that."""
        while (message := self._receive())[0] == "request":
            _, operation, args, kwargs = message
            mutable = [argument if is_container(argument) else None for argument in (*args, *kwargs.values())]
            before = encode(mutable, self._refer)
            try:
                value = self.perform(operation, args, kwargs)
                same = [index for index, argument in enumerate(mutable) if argument is value and value is not None]
                reply = ("argument", same[0]) if same else ("return", value)
            except Exception as error:
                reply = ("raise", exceptions.describe(error))
            self._send_changes()
            self._send((*reply, mutable if encode(mutable, self._refer) != before else None))
        return message

    def _send_changes(self) -> None:
        watched, self._watched, in_use = self._watched, [], []
        for handle, name, value, before in watched:
            if (now := encode(value, self._refer)) != before:
                self.request("refill", handle, name, value)
            if sys.getrefcount(value) > 3:  # More than `watched`, `value` and this call hold it.
                in_use.append((handle, name, value, now))
        self._watched = in_use

    def _send(self, message: tuple[Any, ...]) -> None:
        if self.broken:
            raise ChannelClosed
        self._channel.send(MESSAGE, encode(message, self._refer))

    def _receive(self) -> Any:
        self.broken = True  # Until proven otherwise, so that a test's bare `except` cannot hide it.
        kind, body = self._channel.receive()
        if kind != MESSAGE:
            raise ChannelClosed
        message = decode(body, self._resolve)
        self.broken = False
        return message

    def _refer(self, value: Any) -> int:
        """Positive for an object of the sender's, negative for one of the receiver's."""
        if reference := reference_of(value) or self._mirrors.get(id(value)):
            return -reference
        self._lent[id(value)] = value
        return id(value)

    def _resolve(self, reference: int, *shape: Any) -> Any:
        if reference < 0:
            return self._lent[-reference]
        if reference not in self._borrowed:
            stand_in: Any = Handle(self, reference)
            if len(shape) == 3:
                stand_in = exceptions.mirror(*shape)
                self._mirrors[id(stand_in)] = reference
            elif shape:
                stand_in = make_twin(stand_in, *shape)
            self._borrowed[reference] = stand_in
        return self._borrowed[reference]
