"""Who a sandbox's programs run as: under root, a uid of their own; always, without privileges."""

import errno
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .linux import PR_SET_NO_NEW_PRIVS, syscall

# Above login accounts, directory services and subordinate ranges; failing that, the top of a container's 65,536.
_UNUSED_UIDS = ((2_000_000_000, 2_100_000_000), (61_000, 65_000))
_CAP_SETGID_AND_SETUID = 0b11 << 6
_CAPABILITY_VERSION = 0x20080522


def spare_uids() -> tuple[int, int] | None:
    """A range of ids that this process can switch to, if it has one."""
    capabilities = int(Path("/proc/self/status").read_text().split("CapEff:")[1].split()[0], 16)
    if os.getuid() != 0 or ~capabilities & _CAP_SETGID_AND_SETUID:
        return None
    return next((ids for ids in _UNUSED_UIDS if _mapped("uid_map", *ids) and _mapped("gid_map", *ids)), None)


def _mapped(table: str, low: int, high: int) -> bool:
    rows = (map(int, line.split()) for line in Path("/proc/self", table).read_text().splitlines())
    return any(first <= low and high <= first + size for first, _, size in rows)


def claim_uid(low: int, high: int) -> int:
    """A uid that no other sandbox has, even of another run. The claim is a socket's name, and ends with us."""
    claim = socket.socket(socket.AF_UNIX)
    for _ in range(1000):
        uid = low + int.from_bytes(os.urandom(4)) % (high - low)
        try:
            claim.bind(f"\0longrein-uid-{uid}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            claim.detach()
            return uid
    raise OSError("every spare uid is in use")


@contextmanager
def acting_as(uid: int | None) -> Iterator[None]:
    """Touch files and processes with the sandbox's rights. The real uid stays, so it still cannot signal us."""
    if uid is None:
        yield
        return
    os.setgroups([])
    os.setegid(uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(os.getuid())


def drop_privileges() -> None:
    """Become the effective user for good."""
    os.setresgid(*[os.getegid()] * 3)
    os.setresuid(*[os.geteuid()] * 3)
    syscall("prctl", PR_SET_NO_NEW_PRIVS, 1)
    syscall("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
