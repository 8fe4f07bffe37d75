"""Limits on a sandbox as a whole, which without cgroups the kernel cannot enforce."""

import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .jail import Jail
from .plan import MB, Plan
from .processes import kill, list_proc, read_proc


class Watchdog:
    def __init__(self, plan: Plan, jail: Jail, kill_all: Callable[[], None]) -> None:
        self._plan = plan
        self._jail = jail
        self._kill_all = kill_all
        self._expiry = time.monotonic() + plan.lifetime_s
        self._next_round = self._next_disk_round = time.monotonic() + plan.patrol_s

    def patrol(self) -> float:
        """Make a round if one is due. Returns the seconds until the next."""
        if time.monotonic() >= self._next_round:
            if pids := self._jail.processes():
                self._enforce({pid: _status(pid) for pid in pids})
            self._next_round = time.monotonic() + self._plan.patrol_s
        return max(0, self._next_round - time.monotonic())

    def _enforce(self, statuses: dict[int, bytes]) -> None:
        threads = sum(_total(status, b"Threads") for status in statuses.values())
        if time.monotonic() > self._expiry or threads > self._plan.processes or self._disk_is_full(list(statuses)):
            self._kill_all()
            return
        limit_kb = self._plan.memory_mb * 1024
        used = {pid: _total(status, b"RssAnon", b"RssShmem", b"VmSwap") for pid, status in statuses.items()}
        if sum(used.values()) > limit_kb:
            # Forks share pages, which the cheap figure counts once for each of them.
            for pid in used:
                shares = _total(read_proc(f"{pid}/smaps_rollup"), b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
                used[pid] = shares or used[pid]
        while sum(used.values()) > limit_kb:
            largest = max(used, key=used.__getitem__)  # So an agent outlives a greedy command.
            kill(largest)
            del used[largest]

    def _disk_is_full(self, pids: list[int]) -> bool:
        if time.monotonic() < self._next_disk_round:
            return False
        started = time.process_time()
        used = self._jail.disk_used() + _deleted_but_open(pids, self._jail)
        # A large tree is slow to walk, so walk it less often.
        self._next_disk_round = time.monotonic() + min(5 * (time.process_time() - started), 1)
        return used > self._plan.disk_mb * MB


def _status(pid: int) -> bytes:
    status = read_proc(f"{pid}/status")
    if b"\nRssAnon:" not in status:  # Its main thread has ended, but others may live on.
        status = read_proc(f"{pid}/task/{max(list_proc(f'{pid}/task'), default=pid)}/status")
    return status


def _total(table: bytes, *fields: bytes) -> int:
    values = (table.partition(b"\n" + field + b":")[2].split(None, 1) for field in fields)
    return sum(int(value[0]) for value in values if value)


def _deleted_but_open(pids: list[int], jail: Jail) -> int:
    """Bytes in files that have no name, memory files included, unless the jail counts them already."""
    sizes = {}
    for pid in pids:
        for fd in list_proc(f"{pid}/fd"):
            with suppress(OSError):
                status = Path(f"/proc/{pid}/fd/{fd}").stat()
                if stat.S_ISREG(status.st_mode) and not status.st_nlink and status.st_dev not in jail.own_devices:
                    sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
