"""File operations on a tree that hostile code controls: no link is followed, and no mode or depth stops them."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from .plan import MIN_FILE_BYTES

_MAX_DEPTH = 200


@contextmanager
def directory(name: str | Path, parent: int | None = None) -> Iterator[int]:
    """Open a real directory, and give its owner back any rights that were taken away."""
    with ExitStack() as stack:
        handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        stack.callback(os.close, handle)
        mode = os.fstat(handle).st_mode
        if ~mode & stat.S_IRWXU:
            os.chmod(f"self/fd/{handle}", mode | stat.S_IRWXU, dir_fd=_HOST_PROC)
        opened = os.open(".", os.O_RDONLY, dir_fd=handle)
        stack.callback(os.close, opened)
        yield opened


# A keeper that has joined a sandbox's mounts does not appear in the /proc that it finds there.
_HOST_PROC = os.open("/proc", os.O_PATH)


def remove(name: str | Path, parent: int | None = None) -> None:
    """Delete whatever has this name. Subdirectories are hoisted to the top, so that depth costs nothing."""
    try:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)
        return
    except IsADirectoryError:
        pass
    spare_names = (f"{os.urandom(8).hex()}-{index}" for index in count())
    with directory(name, parent) as top:
        pending = _delete_files(top)
        while pending:
            child = pending.pop()
            with directory(child, top) as inner:
                for grandchild in _delete_files(inner):
                    pending.append(next(spare_names))
                    with directory(grandchild, inner):  # Moving a directory needs the right to write to it.
                        os.rename(grandchild, pending[-1], src_dir_fd=inner, dst_dir_fd=top)
            os.rmdir(child, dir_fd=top)
    os.rmdir(name, dir_fd=parent)


def _delete_files(parent: int) -> list[str]:
    """Returns the subdirectories, which are all that is left."""
    subdirectories = []
    for name in os.listdir(parent):
        try:
            os.unlink(name, dir_fd=parent)
        except IsADirectoryError:
            subdirectories.append(name)
    return subdirectories


@contextmanager
def made_directory(root: Path, parts: Sequence[str]) -> Iterator[int]:
    """Open a directory under `root`, replacing anything else that is in its way."""
    with ExitStack() as stack:
        parent = stack.enter_context(directory(root))
        for name in parts:
            try:
                parent = stack.enter_context(directory(name, parent))
            except (FileNotFoundError, NotADirectoryError):
                remove(name, parent)
                os.mkdir(name, dir_fd=parent)
                parent = stack.enter_context(directory(name, parent))
        yield parent


def write(root: Path, parts: Sequence[str], data: bytes) -> None:
    """Leaves the whole file or none."""
    with made_directory(root, parts[:-1]) as parent:
        remove(parts[-1], parent)
        try:
            created = os.open(parts[-1], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent)
            with os.fdopen(created, "wb") as file:
                file.write(data)
        except OSError:
            remove(parts[-1], parent)
            raise


def read(root: Path, parts: Sequence[str], max_bytes: int) -> bytes | None:
    with suppress(OSError), ExitStack() as stack:
        parent = stack.enter_context(directory(root))
        for name in parts[:-1]:
            parent = stack.enter_context(directory(name, parent))
        opened = os.open(parts[-1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        stack.callback(os.close, opened)
        status = os.fstat(opened)
        if stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes:
            with os.fdopen(opened, "rb", closefd=False) as file:
                return file.read(status.st_size)
    return None


def disk_used(name: str | Path, limit: int, parent: int | None = None, depth: int = 0) -> int:
    """Bytes under a directory. Counting stops past `limit`, and nesting too deep to count is past it."""
    if depth > _MAX_DEPTH:
        return limit + 1
    used = 0
    with suppress(OSError), directory(name, parent) as opened, os.scandir(opened) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                used += max(status.st_blocks * 512, MIN_FILE_BYTES)
                if stat.S_ISDIR(status.st_mode):
                    used += disk_used(entry.name, limit - used, opened, depth + 1)
            if used > limit:
                break
    return used
