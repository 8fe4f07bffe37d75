"""Calls between a test and a solution that share no memory.

Plain data is copied. Any other object stays where it is, and the other side gets a `Handle`. A handle is never
compared or combined with plain data, since that would show the solution what the test expects.
"""

from __future__ import annotations

import builtins

from rewards.inside.channel import MESSAGE, Channel, ChannelClosed
from rewards.inside.codec import decode, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MUTABLE = (list, dict, set, bytearray)
# `result.startswith(expected)` is a comparison too, which only a real string or set may answer.
_COMPARING_METHODS = ("startswith", "endswith", "issubset", "issuperset", "isdisjoint")
_UNARY = ("iter", "next", "len", "bool", "str", "repr", "int", "float", "hash", "abs", "neg")
_WITH_DATA = ("getitem", "setitem", "delitem")
_BETWEEN_HANDLES = ("eq", "lt", "le", "gt", "ge", "add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or")


class Peer:
    """One end of a conversation. While it waits for an answer it serves requests, so calls can nest."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._lent: dict[int, Any] = {}
        self._borrowed: dict[int, Handle] = {}
        self.broken = False

    def perform(self, operation: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Do what the other side asks."""
        raise NotImplementedError

    def request(self, operation: str, /, *args: Any, **kwargs: Any) -> Any:
        self._send(("request", operation, list(args), kwargs))
        kind, value, changed = self.serve()
        if changed is not None:
            for original, new in zip((*args, *kwargs.values()), changed):  # noqa: B905 (the image's Python may be old)
                _update_in_place(original, new)
        if kind == "return":
            return value
        name, text = value
        error = getattr(builtins, name, None)
        # A stray StopIteration would quietly end a loop such as `all(map(check, cases))`.
        if not (isinstance(error, type) and issubclass(error, Exception)) or (
            issubclass(error, StopIteration) and operation != "next"
        ):
            raise RuntimeError(text)
        raise error.__new__(error, text)

    def serve(self) -> Any:
        """Answer requests until something else arrives, and return that."""
        while (message := self._receive())[0] == "request":
            _, operation, args, kwargs = message
            arguments = [*args, *kwargs.values()]
            mutable = [argument if isinstance(argument, _MUTABLE) else None for argument in arguments]
            before = encode(mutable, self._refer)
            try:
                reply = ("return", self.perform(operation, args, kwargs))
            except Exception as error:
                name = next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")
                reply = ("raise", (name, str(error)))
            self._send((*reply, mutable if encode(mutable, self._refer) != before else None))
        return message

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
        if type(value) is Handle:
            return -_reference_of(value)
        self._lent[id(value)] = value
        return id(value)

    def _resolve(self, reference: int) -> Any:
        if reference < 0:
            return self._lent[-reference]
        if reference not in self._borrowed:
            self._borrowed[reference] = Handle(self, reference)
        return self._borrowed[reference]


def _update_in_place(original: Any, new: Any) -> None:
    """Show the caller what a call did to its argument."""
    if isinstance(original, (list, bytearray)):
        original[:] = new
    elif isinstance(original, (dict, set)):
        original.clear()
        original.update(new)


class Handle:
    """Stands for an object of the other side. It has no attributes of its own for a caller to reach."""

    def __init__(self, peer: Peer, reference: int) -> None:
        object.__setattr__(self, "target", (peer, reference))

    def __getattribute__(self, name: str) -> Any:
        # Libraries believe special attributes: `isinstance` reads `__class__`, and numpy an address in memory.
        if name == "__class__":
            return Handle
        if name in _COMPARING_METHODS or (name.startswith("__") and name not in ("__name__", "__doc__", "__dict__")):
            raise AttributeError(name)
        return _peer_of(self).request("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _peer_of(self).request("setattr", self, name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _peer_of(self).request("call", self, *args, **kwargs)

    def __instancecheck__(self, instance: Any) -> bool:
        return type(instance) is Handle and bool(_peer_of(self).request("isinstance", instance, self))


def _peer_of(handle: Handle) -> Peer:
    peer: Peer = object.__getattribute__(handle, "target")[0]
    return peer


def _reference_of(handle: Handle) -> int:
    reference: int = object.__getattribute__(handle, "target")[1]
    return reference


def _forward(operation: str) -> Callable[..., Any]:
    def method(self: Handle, *args: Any) -> Any:
        if operation in _BETWEEN_HANDLES and type(args[0]) is not Handle:
            return NotImplemented
        return _peer_of(self).request(operation, self, *args)

    return method


for _operation in (*_UNARY, *_WITH_DATA, *_BETWEEN_HANDLES):
    setattr(Handle, f"__{_operation}__", _forward(_operation))


def apply(operation: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Do to the real object what was done to its handle."""
    if operation == "call":
        return args[0](*args[1:], **kwargs)
    if operation == "eq":
        return bool(args[0] == args[1]) and not _equals_everything(args[0]) and not _equals_everything(args[1])
    if hasattr(builtins, operation):
        return getattr(builtins, operation)(*args)
    import operator

    return getattr(operator, f"__{operation}__")(*args)


def _equals_everything(value: Any) -> bool:
    try:
        return bool(value == object())
    except Exception:
        return False
