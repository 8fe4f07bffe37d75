"""What a keeper needs from a backend."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Protocol


class Jail(Protocol):
    @property
    def root(self) -> Path:
        """The writable directory, at the same path for the keeper and the programs."""

    @property
    def own_devices(self) -> Collection[int]:
        """File systems that the sandbox has to itself, on which `disk_used` counts even deleted files."""

    def confine(self) -> list[int]:
        """Confine this newly forked process. Returns any descriptors on which its calls will wait for the keeper."""

    def process_rlimit(self) -> int: ...

    def processes(self) -> list[int]:
        """The sandbox's processes, as the keeper's /proc numbers them."""

    def disk_used(self) -> int: ...

    def kill(self, collect: Callable[[], object]) -> None:
        """Return once every process is dead. `collect` reaps the keeper's children."""

    def close(self) -> None:
        """End the processes and delete the files."""
