"""Defaults that depend on the machine. The trainer and the embedded engine must come to the same ones."""

import os

import torch

from train.config import Config


def uses_bf16(config: Config) -> bool:
    if config.bf16 is not None:
        return config.bf16
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Emulated bfloat16 is far slower than float32.
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def share_cores(processes: int) -> None:
    """Threads that spin while waiting for a busy core cost more than they give."""
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // processes))
