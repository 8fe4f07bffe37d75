"""Answers the system calls that Landlock cannot judge and a seccomp filter cannot see into.

A caller can change its memory after we have read it. So a call that takes a pointer never continues: the keeper
does the work itself, on its own copy of the arguments.
"""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

from .linux import NUMBERS, syscall
from .processes import descendants, read_proc

_RECEIVE, _RESPOND, _ADD_FD = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE, _REPLACE_FD = 1, 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_PATH_MAX = 4096
_NAMES = {number: name for name, number in NUMBERS.items()}


def _int(register: int) -> int:
    return ctypes.c_int(register).value


class Broker:
    def __init__(self, root: Path, gateway: tuple[str, int] | None) -> None:
        self._root = root
        self._gateway = gateway

    def answer(self, listener: int) -> None:
        request = bytearray(80)
        with suppress(FileNotFoundError, InterruptedError):  # The caller was interrupted, or died.
            fcntl.ioctl(listener, _RECEIVE, request)
            call_id, caller, _, number, _, _, *args = struct.unpack("QIIiIQ6Q", request)
            try:
                error, flags = 0, self._handle(listener, call_id, caller, _NAMES[number], args)
            except OSError as refusal:
                error, flags = refusal.errno or errno.ETIMEDOUT, 0
            except (OverflowError, ValueError):
                error, flags = errno.EFAULT, 0
            fcntl.ioctl(listener, _RESPOND, struct.pack("QqiI", call_id, 0, -error, flags))

    def _handle(self, listener: int, call_id: int, caller: int, call: str, args: list[int]) -> int:
        with ExitStack() as stack:
            match call, args:
                case "connect", [fd, address, *_]:
                    self._connect(listener, call_id, caller, _int(fd), _peek(caller, address, 8))
                case "chmod", [path, mode, *_]:
                    self._own_file(stack, caller, _AT_FDCWD, path).chmod(mode & 0o777)
                case "fchmod", [fd, mode, *_]:
                    self._own_file(stack, caller, _int(fd), 0).chmod(mode & 0o777)
                case "fchmodat", [fd, path, mode, *_]:
                    self._own_file(stack, caller, _int(fd), path).chmod(mode & 0o777)
                case "utimensat", [fd, path, times, flags, *_]:
                    file = self._own_file(stack, caller, _int(fd), path, follow=not flags & _AT_SYMLINK_NOFOLLOW)
                    copy = _peek(caller, times, 32).ljust(32, b"\0") if times else None
                    syscall("utimensat", _AT_FDCWD, bytes(file), copy)
                case _:  # The rest name a process in their first register, which the caller cannot change.
                    _require_own_process(_int(args[0]))
                    return _CONTINUE
        return 0

    def _connect(self, listener: int, call_id: int, caller: int, fd: int, address: bytes) -> None:
        """Swap the caller's socket for one that is connected to the gateway, if that is what it asked for."""
        if self._gateway is None:
            raise OSError(errno.ECONNREFUSED, "no network")
        host, port = self._gateway
        if address != struct.pack("H", socket.AF_INET) + port.to_bytes(2) + socket.inet_aton(host):
            raise OSError(errno.ECONNREFUSED, "not the gateway")
        flags = int(read_proc(f"{caller}/fdinfo/{fd}").partition(b"flags:")[2].partition(b"\n")[0], 8)
        with socket.socket() as connection:
            connection.settimeout(5)
            connection.connect(self._gateway)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setblocking(not flags & os.O_NONBLOCK)
            swap = struct.pack("QIIII", call_id, _REPLACE_FD, connection.fileno(), fd, flags & os.O_CLOEXEC)
            fcntl.ioctl(listener, _ADD_FD, swap)

    def _own_file(self, stack: ExitStack, caller: int, fd: int, pointer: int, *, follow: bool = True) -> Path:
        """A name for the file that the caller means, which cannot be redirected. It must be the sandbox's own."""
        path = f"/proc/{caller}/cwd" if fd == _AT_FDCWD else f"/proc/{caller}/fd/{fd}"
        if pointer:
            name = os.fsdecode(_peek(caller, pointer, _PATH_MAX).partition(b"\0")[0])
            path = str(Path(path, name.replace("/proc/self/", f"/proc/{caller}/", 1)))
        handle = os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW))
        stack.callback(os.close, handle)
        pinned = Path(f"/proc/self/fd/{handle}")
        if not pinned.readlink().is_relative_to(self._root):
            raise OSError(errno.EPERM, "outside the sandbox")
        return pinned


def _peek(pid: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _require_own_process(target: int) -> None:
    """`target` is a process or thread, or as in `kill`, a negated group or 0 for the caller's group."""
    if target == 0:
        return  # Each program starts its own session, so every group in it is the sandbox's.
    if target < 0:
        for pid in descendants():
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == -target != os.getpgrp():
                    return
        raise OSError(errno.ESRCH, "no such group in the sandbox")
    os.getpgid(target)  # A process that is gone must still look gone.
    while target > 1:
        target = int(read_proc(f"{target}/stat").rpartition(b")")[2][3:].partition(b" ")[0] or 0)
        if target == os.getpid():
            return
    raise OSError(errno.EPERM, "outside the sandbox")
