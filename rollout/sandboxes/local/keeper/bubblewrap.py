"""The bubblewrap backend: one set of namespaces a sandbox, which the keeper joins, and so its children too."""

import fcntl
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import seccomp
from .filters import filter_for
from .identity import drop_privileges
from .linux import syscall
from .plan import MB, MIN_FILE_BYTES, Plan
from .processes import kill, kill_descendants, list_proc, reap

_WRITABLE = ("/sandbox", "/tmp", "/dev/shm")
_REMOUNT_NOSUID_NODEV = 32 | 2 | 4
_NS_GET_USERNS = 0xB701
# As process 1, `cat` cannot be signalled from inside, and takes everything with it when the keeper hangs up.
# With SIGCHLD ignored, the kernel reaps the orphans that it adopts.
_HOLDER = ("env", "--ignore-signal=CHLD", "cat")


class Bubblewrap:
    root = Path(_WRITABLE[0])

    def __init__(self, plan: Plan, uid: int | None) -> None:
        self._plan = plan
        self._holder, pid = _start_holder(plan, uid)
        self._inner_user = _join(pid)
        self.own_devices = {Path(path).stat().st_dev for path in _WRITABLE}
        size = plan.disk_mb * MB
        options = f"size={size},nr_inodes={size // MIN_FILE_BYTES}".encode()
        for path in _WRITABLE:
            syscall("mount", None, path.encode(), None, _REMOUNT_NOSUID_NODEV, options)
            if uid is not None:
                os.chown(path, uid, uid)

    def confine(self) -> list[int]:
        if self._inner_user is not None:
            syscall("setns", self._inner_user)
        drop_privileges()
        seccomp.install(filter_for(self._plan))
        return []

    def process_rlimit(self) -> int:
        return self._plan.processes  # The kernel counts each uid in each user namespace apart.

    def processes(self) -> list[int]:
        return [pid for pid in list_proc("") if pid != 1]

    def disk_used(self) -> int:
        return sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in map(os.statvfs, _WRITABLE))

    def kill(self, collect: Callable[[], object]) -> None:
        while True:
            for pid in self.processes():
                kill(pid)
            # A process that keeps forking and exiting can dodge a listing, but not one signal to all from inside.
            if (killer := os.fork()) == 0:
                with suppress(OSError):
                    if os.getppid() == 0:  # Only in the sandbox's namespace is the keeper out of sight.
                        os.kill(-1, signal.SIGKILL)
                os._exit(0)
            _, status = os.waitpid(killer, os.WUNTRACED)
            if status == 0:  # Otherwise a program got to the killer first.
                break
        collect()
        while self.processes():
            time.sleep(0.001)
            collect()

    def close(self) -> None:
        self._holder.shutdown(socket.SHUT_RDWR)
        with suppress(ChildProcessError):
            while True:
                os.wait()


def _start_holder(plan: Plan, uid: int | None) -> tuple[socket.socket, int]:
    """Returns the socket that keeps the sandbox open, and the host's number for its process 1."""
    assert plan.bwrap
    ours, theirs = socket.socketpair()
    info, info_end = os.pipe()
    passwd, passwd_end = os.pipe()
    user, group = (os.getuid(), os.getgid()) if uid is None else (uid, uid)
    os.write(passwd_end, f"sandbox:x:{user}:{group}::{Bubblewrap.root}/home:/bin/sh\n".encode())
    os.close(passwd_end)
    argv = [plan.bwrap, "--info-fd", "3", "--dir", "/etc", "--file", "4", "/etc/passwd", *_arguments(plan), *_HOLDER]
    sources = [theirs.fileno()] * 3 + [info_end, passwd]
    actions = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(sources)]
    bwrap = os.pidfd_open(os.posix_spawn(plan.bwrap, argv, {"PATH": "/usr/bin:/bin"}, file_actions=actions))
    theirs.close()
    os.close(info_end)
    os.close(passwd)
    with suppress(ConnectionError):
        ours.send(b"\0")
    if ours.fileno() not in select.select([ours.fileno(), bwrap], [], [])[0]:
        kill_descendants(lambda: list(reap()))  # Killed during set-up, it leaves a child that waits for it forever.
    os.close(bwrap)
    if (echo := ours.recv(4096)) != b"\0":
        with suppress(ConnectionError):
            while more := ours.recv(4096):
                echo += more
        raise OSError(echo.decode(errors="replace").strip() or "bwrap was killed")
    with os.fdopen(info) as report:
        fields = report.read().replace(",", " ").split()
    return ours, int(fields[fields.index('"child-pid":') + 1])


def _arguments(plan: Plan) -> list[str]:
    arguments = ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--hostname", "sandbox"]
    arguments += ["--as-pid-1", "--cap-drop", "ALL", "--chdir", "/", "--proc", "/proc", "--dev", "/dev"]
    if plan.uids is None:
        arguments.append("--unshare-user")
    for path in _WRITABLE:
        arguments += ["--tmpfs", path]
    # Left to bubblewrap, these would be closed to a separate uid.
    for parent in sorted({str(parent) for path in plan.shown for parent in Path(path).parents[:-1]}):
        arguments += ["--dir", parent]
    for path in plan.shown:
        if path != "/etc/passwd":
            is_link = Path(path).is_symlink()
            arguments += ["--symlink", str(Path(path).readlink()), path] if is_link else ["--ro-bind-try", path, path]
    for path in plan.masked:
        if Path(path).is_dir():
            arguments += ["--tmpfs", path, "--remount-ro", path]
        elif Path(path).exists():
            arguments += ["--ro-bind", "/dev/null", path]
    return [*arguments, "--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"]


def _join(pid: int) -> int | None:
    """Enter the holder's namespaces. Returns its user namespace if that is nested inside the one that owns them."""
    user, *others = (os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in ("user", "pid", "net", "ipc", "uts"))
    mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    owner = fcntl.ioctl(mounts, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), Path("/proc/self/ns/user").stat()):
        syscall("setns", owner)
    for namespace in (*others, mounts):
        syscall("setns", namespace)
    return None if os.path.sameopenfile(user, owner) else user
