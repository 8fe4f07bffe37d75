"""Sandboxes on this machine, confined by bubblewrap or by Landlock. `docs/sandbox.md` lists the guarantees."""

from rollout.sandboxes.local.limits import Limits
from rollout.sandboxes.local.sandboxes import LocalSandboxes

__all__ = ["Limits", "LocalSandboxes"]
