"""Messages between the owner, the spawner and keepers: plain data of any size, with file descriptors.

The data travels in a memory file, so a message is one small packet that is sent whole or not at all.
"""

import array
import marshal
import os
import socket
from collections.abc import Sequence
from typing import Any

from .linux import syscall

_MAX_FDS = 8


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send(channel: socket.socket, message: Any, fds: Sequence[int] = ()) -> None:
    with os.fdopen(syscall("memfd_create", b"message", 1), "wb") as body:
        body.write(marshal.dumps(message))
        body.seek(0)
        rights = array.array("i", [body.fileno(), *fds])
        channel.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)], socket.MSG_NOSIGNAL)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """Raises EOFError once the other end has hung up."""
    try:
        _, ancillary, _, _ = channel.recvmsg(1, socket.CMSG_SPACE(4 * _MAX_FDS), socket.MSG_CMSG_CLOEXEC)
    except ConnectionResetError:
        raise EOFError from None
    if not ancillary:
        raise EOFError
    body_fd, *fds = array.array("i", ancillary[0][2])
    with os.fdopen(body_fd, "rb") as body:
        return marshal.loads(body.read()), fds
