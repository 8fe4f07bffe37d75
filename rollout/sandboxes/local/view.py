"""Which of the host's files a sandbox sees. Both backends allow whole trees, so hidden paths are carved out."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

# Most of /etc is left out: package managers and services keep credentials there.
_SYSTEM = (
    *("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store"),
    *("etc/alternatives", "etc/ld.so.cache", "etc/ld-musl-*", "etc/localtime", "etc/os-release", "etc/mime.types"),
    *("etc/passwd", "etc/group", "etc/hosts", "etc/ssl/openssl.cnf", "etc/python3*", "etc/java*"),
)


def trees(readable: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The system's trees, and the trees and links that make each of `readable` work by the name given."""
    system = [path for pattern in _SYSTEM for path in Path("/").glob(pattern)]
    return system, [step for path in readable for step in _route(path)]


def carve(roots: Iterable[Path], hidden: Sequence[Path]) -> Iterator[Path]:
    """The largest trees under `roots` that hold nothing hidden, whether or not that exists yet."""
    for root in roots:
        if root in hidden:
            continue
        if any(root in path.parents for path in hidden):
            with suppress(OSError):
                yield from carve(sorted(root.iterdir()), hidden)
        else:
            yield root


def maskable(hidden: Iterable[Path], roots: Sequence[Path]) -> list[Path]:
    """Those that one mount can cover. Carving takes a mount for each sibling, which is slow in a large directory."""
    return [
        path
        for path in hidden
        if path.exists()
        and any(root in path.parents for root in roots)
        and not any(root.is_relative_to(path) for root in roots)
    ]


def outermost(paths: Iterable[Path]) -> list[str]:
    unique = set(paths)
    return sorted(str(path) for path in unique if unique.isdisjoint(path.parents))


def some_file(place: Path, besides: Sequence[Path]) -> Path | None:
    """`place` itself, or a file directly in it."""
    with suppress(OSError):
        for path in place.iterdir() if place.is_dir() else [place]:
            if path.is_file() and not path.is_symlink() and path not in besides:
                return path
    return None


def closed_to_others(path: Path) -> Path | None:
    """The first directory above `path` that another uid cannot pass through."""
    parents = (parent for step in _route(path) for parent in reversed(step.parents))
    return next((parent for parent in parents if not parent.stat().st_mode & stat.S_IXOTH), None)


def _route(path: Path) -> Iterator[Path]:
    """Each link on the way to `path`, and then where it really is."""
    path = path.absolute()
    for step in (*reversed(path.parents), path):
        if step.is_symlink():
            yield step
            yield from _route(step.parent / step.readlink() / path.relative_to(step))
            return
    yield Path(os.path.normpath(path))
