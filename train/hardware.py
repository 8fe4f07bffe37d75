"""Defaults that depend on the machine. The trainer and the embedded engine must come to the same ones."""

import ctypes
import os

import torch

from train.config import Config

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def uses_bf16(config: Config) -> bool:
    if config.bf16 is not None:
        return config.bf16
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Emulated bfloat16 is far slower than float32.
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def tune_for_cpu(sharing_processes: int) -> None:
    if torch.cuda.is_available():
        return
    # Threads that spin while waiting for a busy core cost more than they give.
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // sharing_processes))
    # oneDNN keeps a kernel for each of the last 1,024 shapes, and ours seldom repeat: that pins gigabytes of heap.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "64")
    # glibc hands each large tensor back to the kernel, and faulting the pages in again can double a step's time.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    libc.mallopt(_M_ARENA_MAX, 1)
