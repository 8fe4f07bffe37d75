"""Everything that a keeper is told about the sandbox to build."""

from typing import NamedTuple

MB = 1 << 20
MIN_FILE_BYTES = 16 << 10
"""What the disk limit charges for even an empty file, which bounds their number."""


class Plan(NamedTuple):
    bwrap: str | None
    """The bubblewrap program, or None to use Landlock."""
    landlock_abi: int
    uids: tuple[int, int] | None
    """The range in which to claim a uid, or None to keep the owner's."""
    shown: list[str]
    """Host paths that programs may read, with nothing hidden beneath them but what is `masked`."""
    masked: list[str]
    """Hidden paths for bubblewrap to mount over."""
    listed: list[str]
    """The same paths before the hidden ones were carved out."""
    search_path: str
    memory_mb: int
    processes: int
    file_mb: int
    disk_mb: int
    lifetime_s: float
    patrol_s: float
    """Time between the watchdog's rounds."""
