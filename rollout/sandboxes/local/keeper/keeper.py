"""One sandbox's keeper: starts its programs, guards its limits, and removes it when the owner hangs up.

Each request brings a socket for its one reply, `(error, result)`. The reply to `start` comes when the program ends.
"""

import os
import select
import socket
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from . import files, launch, wire
from .broker import Broker
from .bubblewrap import Bubblewrap
from .identity import acting_as, claim_uid
from .jail import Jail
from .landlock import Landlock
from .linux import PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, syscall
from .plan import Plan
from .processes import reap, watch_children
from .watchdog import Watchdog


def keep(owner: socket.socket, plan: Plan, wants_gateway: bool, scratch: Path) -> None:
    try:
        syscall("prctl", PR_SET_CHILD_SUBREAPER, 1)
        with suppress(OSError):  # If memory runs out, the kernel should pick a sandbox before the trainer.
            Path("/proc/self/oom_score_adj").write_text("500")
        uid = claim_uid(*plan.uids) if plan.uids else None
        jail: Jail = Bubblewrap(plan, uid) if plan.bwrap else Landlock(plan, uid, scratch)
        with closing(jail), acting_as(uid):
            syscall("prctl", PR_SET_DUMPABLE, 0)  # Forks hold our descriptors until they become programs.
            Keeper(owner, plan, jail, _greet(owner, wants_gateway)).serve()
    except OSError as error:
        _reply(owner, error=str(error))


def _greet(owner: socket.socket, wants_gateway: bool) -> tuple[str, int] | None:
    """Say that the sandbox is ready, and hand over a listener on its network for the owner to relay from."""
    if not wants_gateway:
        _reply(owner)
        return None
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _reply(owner, fds=[listener.fileno()])
        host, port = listener.getsockname()
    return host, port


def _reply(channel: socket.socket, result: object = None, error: str | None = None, fds: Sequence[int] = ()) -> None:
    with suppress(ConnectionError):  # The owner has stopped waiting.
        wire.send(channel, (error, result), fds)


class Keeper:
    def __init__(self, owner: socket.socket, plan: Plan, jail: Jail, gateway: tuple[str, int] | None) -> None:
        self._owner = owner
        self._plan = plan
        self._jail = jail
        self._broker = Broker(jail.root, gateway)
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._waiting: dict[int, socket.socket] = {}
        self._has_run = False

    def serve(self) -> None:
        self._watch(self._owner.fileno(), self._on_request)
        self._watch(child_ended := watch_children(), partial(self._on_child_ended, child_ended))
        watchdog = Watchdog(self._plan, self._jail, self._kill)
        with suppress(EOFError):
            while True:
                for fd, events in self._poll.poll(1000 * watchdog.patrol()):
                    self._handlers[fd](events)

    def _watch(self, fd: int, handler: Callable[[int], None]) -> None:
        self._handlers[fd] = handler
        self._poll.register(fd, select.POLLIN)

    def _on_request(self, _: int) -> None:
        request, (reply_fd, *stdio) = wire.receive(self._owner)
        reply = socket.socket(fileno=reply_fd)
        match request:
            case "start", argv, env:
                self._start(argv, env, stdio, reply)
                return
            case "write", parts, data:
                _reply(reply, error=self._write(parts, data))
            case "read", parts, max_bytes:
                _reply(reply, files.read(self._jail.root, ["workspace", *parts], max_bytes))
            case ("stop",):
                self._kill()
                _reply(reply)
        reply.close()

    def _write(self, parts: list[str], data: bytes) -> str | None:
        try:
            files.write(self._jail.root, ["workspace", *parts], data)
        except OSError as error:
            # Once a program has run, the full disk may be its doing, and an error would leave it unscored.
            return None if self._has_run else str(error)
        return None

    def _start(self, argv: list[str], env: dict[str, str], stdio: list[int], reply: socket.socket) -> None:
        launch.restore_directories(self._jail)
        report, report_end = wire.pair()
        if (pid := os.fork()) == 0:
            launch.become(argv, env, stdio, reply, report_end, self._plan, self._jail)
        for fd in (*stdio, report_end.detach()):
            os.close(fd)
        self._waiting[pid] = reply
        self._has_run = True
        self._watch(report.fileno(), partial(self._on_report, report))

    def _on_report(self, report: socket.socket, _: int) -> None:
        self._poll.unregister(report)
        with report, suppress(EOFError):
            __, listeners = wire.receive(report)
            for listener in listeners:
                self._watch(listener, partial(self._on_system_call, listener))

    def _on_system_call(self, listener: int, events: int) -> None:
        if events & select.POLLIN:
            self._broker.answer(listener)
        elif events & select.POLLHUP:
            self._poll.unregister(listener)
            os.close(listener)

    def _on_child_ended(self, wakeup: int, _: int) -> None:
        os.read(wakeup, 4096)
        self._collect()

    def _collect(self) -> None:
        for pid, code in reap():
            if reply := self._waiting.pop(pid, None):
                with reply:
                    _reply(reply, code)

    def _kill(self) -> None:
        self._jail.kill(self._collect)
