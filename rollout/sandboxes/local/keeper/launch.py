"""From a fork of the keeper to a confined program."""

import os
import resource
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from . import files, wire
from .jail import Jail
from .plan import MB, Plan

CANNOT_RUN, NOT_FOUND = 126, 127


def become(
    argv: list[str],
    env: dict[str, str],
    stdio: Sequence[int],
    reply: socket.socket,
    report: socket.socket,
    plan: Plan,
    jail: Jail,
) -> NoReturn:
    """Once confined, sends the jail's descriptors to the keeper on `report`; if that fails, tells the owner why."""
    try:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            for target, source in enumerate(stdio):
                os.dup2(source, target)
            processes = jail.process_rlimit()
            listeners = jail.confine()
            _limit(resource.RLIMIT_NPROC, processes)
            _limit(resource.RLIMIT_FSIZE, plan.file_mb * MB)
            _limit(resource.RLIMIT_CORE, 0)
        except Exception as error:
            wire.send(reply, (f"could not confine {argv[0]}: {error}", None))
        else:
            wire.send(report, None, listeners)
            _execute(argv, env, plan, jail)
    finally:
        os._exit(CANNOT_RUN)


def _limit(kind: int, value: int) -> None:
    _, ceiling = resource.getrlimit(kind)
    if ceiling != resource.RLIM_INFINITY:
        value = min(value, ceiling)
    resource.setrlimit(kind, (value, value))


def _execute(argv: list[str], env: dict[str, str], plan: Plan, jail: Jail) -> None:
    """A failure here may be an earlier program's doing, so it is reported as a shell would report it."""
    clean = {
        "PATH": plan.search_path,
        "HOME": f"{jail.root}/home",
        "TMPDIR": f"{jail.root}/tmp",
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "GIT_CONFIG_NOSYSTEM": "1",  # Git stops at a system file that exists but cannot be read.
    }
    try:
        os.chdir(jail.root / "workspace")
        os.execvpe(argv[0], argv, clean | env)
    except (OSError, ValueError) as error:
        os.write(2, f"{argv[0]}: {getattr(error, 'strerror', error)}\n".encode(errors="replace"))
        os._exit(NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN)


def restore_directories(jail: Jail) -> None:
    """Make the directories that a program starts with, again if an earlier one wrecked them."""
    for name in ("workspace", "home", "tmp"):
        with suppress(OSError), files.made_directory(jail.root, [name]):
            pass
