"""Attention in plain PyTorch, for the embedded engine and for trainers that have no FlashAttention kernel."""

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float | None, softcap: float | None) -> Tensor:
    """Shapes are [batch, heads, tokens, dim], with as many heads in `q` as in `k`. `mask` is true where visible."""
    if not softcap:
        return scaled_dot_product_attention(q, k, v, mask, scale=scale)
    scores = torch.tanh(q @ k.mT * (scale or q.shape[-1] ** -0.5) / softcap) * softcap
    return scores.masked_fill(~mask, -torch.inf).softmax(-1, dtype=torch.float32).to(v.dtype) @ v


def visible(positions: Tensor, key_count: int, window: int | None) -> Tensor:
    """For queries at `positions`, which keys each may see."""
    distance = positions[:, None] - torch.arange(key_count, device=positions.device)
    return (distance >= 0) & (distance < (window or key_count))


def attend_causally(
    q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None, softcap: float | None
) -> Tensor:
    """One sequence as [heads, tokens, dim], whose queries are its last tokens."""
    queries, keys = q.shape[1], k.shape[1]
    if window or softcap:
        mask = visible(torch.arange(keys - queries, keys, device=q.device), keys, window)
    else:
        mask = causal_lower_right(queries, keys)  # Lets CUDA use a fused kernel, with no mask in memory.
    k, v = (x.repeat_interleave(len(q) // len(k), dim=0) for x in (k, v))
    return attend(q[None], k[None], v[None], mask, scale, softcap)[0]


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    softmax_scale: float | None,
    window_size: tuple[int, int],
    softcap: float | None = None,
    **_: object,
) -> Tensor:
    """What FlashAttention's causal function of this name computes, one sequence at a time."""
    window = window_size[0] + 1 if window_size[0] >= 0 else None
    q_lengths, k_lengths = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()
    q, k, v = (x.transpose(0, 1) for x in (q, k, v))
    sequences = zip(q.split(q_lengths, 1), k.split(k_lengths, 1), v.split(k_lengths, 1), strict=True)
    outputs = [attend_causally(*sequence, softmax_scale, window, softcap) for sequence in sequences]
    return torch.cat(outputs, dim=1).transpose(0, 1)
