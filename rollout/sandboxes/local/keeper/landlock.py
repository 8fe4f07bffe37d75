"""The Landlock backend, which needs no namespace, privilege or system package."""

import os
import stat
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import files, seccomp
from .filters import filter_for
from .identity import drop_privileges
from .linux import syscall
from .plan import MB, Plan
from .processes import descendants, kill_descendants, read_proc, reap

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_PATH_BENEATH = 1
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# Runtimes need /proc/self, which no rule can name. Landlock itself shuts other processes' memory and environment.
_KERNEL_INFORMATION = ("/proc", "/sys/devices/system/cpu")
_SHARED_UID_HEADROOM = 16


class Landlock:
    own_devices = ()

    def __init__(self, plan: Plan, uid: int | None, scratch: Path) -> None:
        self._plan = plan
        self.root = scratch / os.urandom(6).hex()
        self.root.mkdir(0o700)
        if uid is not None:
            os.chown(self.root, uid, uid)
        self._free_at_start = self._free_space()
        self._ruleset = _ruleset(plan, self.root)

    def confine(self) -> list[int]:
        drop_privileges()
        syscall("landlock_restrict_self", self._ruleset)
        return [seccomp.install(filter_for(self._plan), listen=True)]

    def process_rlimit(self) -> int:
        if self._plan.uids is not None:
            return self._plan.processes
        # The kernel counts all of a user's processes together, so a tight limit would let one sandbox starve the
        # rest. The watchdog enforces the real one; this only protects the machine between its rounds.
        running = int(read_proc("loadavg").split()[3].split(b"/")[1])
        return running + _SHARED_UID_HEADROOM * self._plan.processes

    def processes(self) -> list[int]:
        return list(descendants())

    def disk_used(self) -> int:
        limit = self._plan.disk_mb * MB
        used, free = files.disk_used(self.root, limit), self._free_space()
        # Deleted files can be held where we cannot count them. So on a nearly full disk, all that went is charged.
        return max(used, self._free_at_start - free) if free < limit else used

    def _free_space(self) -> int:
        disk = os.statvfs(self.root.parent)
        return disk.f_bavail * disk.f_frsize

    def kill(self, collect: Callable[[], object]) -> None:
        kill_descendants(collect)

    def close(self) -> None:
        kill_descendants(lambda: list(reap()))
        files.remove(self.root)


def _ruleset(plan: Plan, root: Path) -> int:
    abi = plan.landlock_abi
    handled = (1 << {1: 13, 2: 14}.get(abi, 15)) - 1
    tcp_bind_and_connect = 0b11 if abi >= 4 else 0
    signals_and_abstract_sockets = 0b11 if abi >= 6 else 0
    attributes = struct.pack("QQQ", handled, tcp_bind_and_connect, signals_and_abstract_sockets)
    ruleset = syscall("landlock_create_ruleset", attributes, len(attributes))
    for paths, rights in (
        ([str(root)], handled),
        (plan.shown, _EXECUTE | _READ_FILE | _READ_DIR),
        (plan.listed, _READ_DIR),  # Python imports nothing from a directory that it cannot list.
        (_KERNEL_INFORMATION, _READ_FILE | _READ_DIR),
        (_DEVICES, _READ_FILE | _WRITE_FILE),
    ):
        for path in paths:
            with suppress(FileNotFoundError, PermissionError):
                _allow(ruleset, path, rights)
    return ruleset


def _allow(ruleset: int, path: str, rights: int) -> None:
    handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    if not stat.S_ISDIR(os.fstat(handle).st_mode):
        rights &= _FILE_RIGHTS
    if rights:
        syscall("landlock_add_rule", ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, handle))
    os.close(handle)
