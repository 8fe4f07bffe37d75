"""Finding, reaping and killing the processes below this one, which must be a subreaper so that none gets away."""

import os
import signal
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from .linux import syscall


def read_proc(path: str) -> bytes:
    """A file under /proc; empty if its process is gone or closed to us."""
    try:
        with os.fdopen(os.open(f"/proc/{path}", os.O_RDONLY), "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def list_proc(path: str) -> list[int]:
    """The numbered entries of a directory under /proc; none if its process is gone or closed to us."""
    try:
        with os.scandir(f"/proc/{path}") as entries:
            return [int(entry.name) for entry in entries if entry.name.isdigit()]
    except OSError:
        return []


def _children(pid: int) -> list[int]:
    threads = list_proc(f"{pid}/task")
    return [int(child) for thread in threads for child in read_proc(f"{pid}/task/{thread}/children").split()]


def descendants(spared: Collection[int] = ()) -> Iterator[int]:
    pending = [pid for pid in _children(os.getpid()) if pid not in spared]
    while pending:
        pid = pending.pop()
        yield pid
        pending += _children(pid)


def reap() -> Iterator[tuple[int, int]]:
    """Each child that has ended, with its exit code or 128 + its signal."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1])
            yield ended[0], code if code >= 0 else 128 - code


def kill(pid: int) -> None:
    """By way of /proc, whose numbers may be another namespace's."""
    with suppress(FileNotFoundError, ProcessLookupError):
        handle = os.open(f"/proc/{pid}", os.O_RDONLY)
        try:
            syscall("pidfd_send_signal", handle, signal.SIGKILL)
        finally:
            os.close(handle)


def kill_descendants(collect: Callable[[], object], spared: Collection[int] = ()) -> None:
    """Return once none is left. `collect` must reap."""
    while True:
        found = False
        for pid in descendants(spared):
            found = True
            with suppress(ProcessLookupError):
                # A signal to the group also catches a child that is being forked right now.
                if (group := os.getpgid(pid)) != os.getpgrp():
                    os.killpg(group, signal.SIGKILL)
                os.kill(pid, signal.SIGKILL)
        if not found:
            return
        time.sleep(0.001)
        collect()


def watch_children() -> int:
    """A descriptor that becomes readable when a child ends."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.siginterrupt(signal.SIGCHLD, False)  # Python retries most calls, but not `ioctl`.
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    return readable
