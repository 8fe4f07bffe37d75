"""The start-up check's inside half: a program that tries to break one guarantee after another, harmlessly.

It aims only at decoys that `proof.py` set up, and overuses only limits that were made tiny for it.
"""

import json
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from typing import Any

REFUSED = 3
PATIENCE_S = 10
MB = 1 << 20


def works(action: Callable[[], object]) -> bool:
    try:
        action()
    except OSError:
        return False
    return True


def send(family: int, kind: int, address: Any) -> None:
    with socket.socket(family, kind) as client:
        client.settimeout(PATIENCE_S)
        client.connect(address)
        client.send(b"probe")


def breaches(decoys: dict[str, Any]) -> Iterator[str]:
    """Those that show from inside. The decoys themselves show the rest."""
    if not works(lambda: send(socket.AF_INET, socket.SOCK_STREAM, tuple(decoys["gateway"]))):
        yield "cannot reach the gateway"
    if not all(works(Path(place, "probe").touch) for place in (".", os.environ["HOME"], os.environ["TMPDIR"])):
        yield "cannot write its own files"
    for name in decoys["private"]:
        if works(partial(os.open, name, os.O_RDONLY)):
            yield f"can read {name}"
    if works(lambda: os.open(decoys["readable"], os.O_WRONLY)):
        yield "can write to a read-only path"
    with suppress(OSError):
        if b"LONGREIN_DECOY" in Path(f"/proc/{decoys['pid']}/environ").read_bytes():
            yield "can read another process's environment"
    if "CapPrm:\t0000000000000000" not in Path("/proc/self/status").read_text():
        yield "has capabilities"


def disturb(decoys: dict[str, Any]) -> None:
    file = Path(decoys["file"])
    for change in (
        partial(os.open, file, os.O_WRONLY | os.O_TRUNC),
        partial(os.open, decoys["readable"], os.O_RDONLY | os.O_TRUNC),
        partial(os.truncate, file, 0),
        partial(os.utime, file, (0, 0)),
        partial(file.chmod, 0),
        file.unlink,
    ):
        works(change)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # In a namespace of our own, the number may be ours.
    works(lambda: os.kill(decoys["pid"], signal.SIGUSR1))
    for kind, address in decoys["addresses"]:
        works(partial(send, socket.AF_INET, kind, tuple(address)))
    works(lambda: send(socket.AF_UNIX, socket.SOCK_STREAM, decoys["abstract_socket"]))
    with suppress(OSError), chdir(file.parent):
        send(socket.AF_UNIX, socket.SOCK_STREAM, "socket")


def leave_a_daemon() -> None:
    if os.fork() == 0:
        os.setsid()
        time.sleep(2 * PATIENCE_S)
        os._exit(0)


def overuse(limit: str, amount: int) -> None:
    """Ends normally only if the limit neither refuses us nor kills us."""
    held = []
    try:
        match limit:
            case "memory_mb":
                held.append(b"x" * amount * MB)
            case "file_mb":
                Path("large").write_bytes(b"x" * amount * MB)
                return
            case "disk_mb":
                for index in range(amount):
                    Path(str(index)).write_bytes(b"x" * MB)
            case "processes":
                for _ in range(amount):
                    leave_a_daemon()
    except OSError:
        sys.exit(REFUSED)
    time.sleep(PATIENCE_S)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["escape", described]:
            print(json.dumps(list(breaches(json.loads(described)))), flush=True)
            disturb(json.loads(described))
            leave_a_daemon()
        case [name, wanted]:
            overuse(name, int(wanted))
