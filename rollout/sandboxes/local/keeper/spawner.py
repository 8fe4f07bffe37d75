"""Forks a keeper for each sandbox. When its owner hangs up or dies, it leaves no process and no file."""

import gc
import os
import select
import signal
import socket
import sys
import warnings  # noqa: F401  `os.execvpe` imports it lazily.
from contextlib import suppress
from pathlib import Path

from . import files, wire
from .filters import filter_for
from .keeper import keep
from .linux import PR_SET_CHILD_SUBREAPER, syscall
from .plan import Plan
from .processes import kill_descendants, reap, watch_children


class Spawner:
    def __init__(self, owner: socket.socket, scratch: Path) -> None:
        self._owner = owner
        self._scratch = scratch
        self._keepers: set[int] = set()

    def serve(self) -> None:
        owner_pid = os.getppid()
        child_ended = watch_children()
        # A fork of the owner can hold its socket open after it has died.
        while os.getppid() == owner_pid:
            ready, _, _ = select.select([self._owner.fileno(), child_ended], [], [], 0.5)
            if child_ended in ready:
                os.read(child_ended, 4096)
                if self._collect():  # A keeper was killed, and its programs are now our children.
                    kill_descendants(self._collect, spared=self._keepers)
            if self._owner.fileno() in ready:
                (fields, wants_gateway), (channel,) = wire.receive(self._owner)
                self._fork(Plan(*fields), wants_gateway, channel)

    def _fork(self, plan: Plan, wants_gateway: bool, channel: int) -> None:
        filter_for(plan)  # Compiled once here, for every keeper to inherit.
        with socket.socket(fileno=channel) as client, suppress(BlockingIOError):  # If so, that one `open` fails.
            if pid := os.fork():
                self._keepers.add(pid)
                return
            try:
                self._owner.close()
                keep(client, plan, wants_gateway, self._scratch)
                client.close()
                os._exit(0)
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(1)

    def _collect(self) -> bool:
        """Whether any child ended badly."""
        ended = dict(reap())
        self._keepers.difference_update(ended)
        return any(ended.values())


def main(owner_fd: int, scratch: Path) -> None:
    os.set_inheritable(owner_fd, False)
    os.umask(0o022)
    syscall("prctl", PR_SET_CHILD_SUBREAPER, 1)
    # A job's manager signals every process at once; the owner's end is what tells us to clean up.
    for polite in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(polite, lambda *_: None)
    gc.freeze()  # Collections in forks would copy every page.
    try:
        with suppress(EOFError):
            Spawner(socket.socket(fileno=owner_fd), scratch).serve()
    finally:
        kill_descendants(lambda: list(reap()))
        files.remove(scratch)
