"""What one sandbox may use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    memory_mb: int = 2048
    """Resident memory of all processes together. Reserved address space is free."""
    processes: int = 256
    """Threads count too."""
    file_mb: int = 256
    disk_mb: int = 1024
    lifetime_s: float = 3600
    """A backstop. Whoever opens the sandbox keeps the episode's own clock."""
