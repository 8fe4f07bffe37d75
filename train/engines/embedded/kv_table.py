"""The keys and values of every running sequence, one row each, and the attention that reads them.

One forward pass serves the whole batch as a flat run of tokens: first the prompt tokens of rows that have just
joined, then the last token of every row.

    [row 2's prompt ...][row 3's prompt ...][row 0][row 1][row 2][row 3]
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.masking_utils import AttentionMaskInterface

from train.attention import attend, attend_causally, visible

ATTENTION = "longrein_kv_table"
_GROWTH = 64

Prefix = list[Tensor]
"""One sequence's keys and values: a [heads, tokens, dim] tensor for each tensor of the table."""


class KVTable:
    def __init__(self) -> None:
        self._tensors: dict[tuple[int, str], Tensor] = {}  # Each is [rows, heads, tokens, dim].
        self._rows = self._length = 0

    def reserve(self, rows: int, length: int) -> None:
        """Make room, or give back what a long sequence that has left no longer needs."""
        if rows <= self._rows and length <= self._length and self._rows * self._length <= _roomy(rows, length):
            return
        self._rows, self._length = -(-rows // 8) * 8, (length // _GROWTH + 1) * _GROWTH
        for name, old in self._tensors.items():
            kept = old[: self._rows, :, : self._length]
            new = self._tensors[name] = self._empty(old.shape[1], old)
            new[: kept.shape[0], :, : kept.shape[2]] = kept

    def view(self, row: int, length: int) -> Prefix:
        return [tensor[row, :, :length] for tensor in self._tensors.values()]

    def fill(self, row: int, prefix: Prefix, length: int) -> None:
        for target, source in zip(self.view(row, length), prefix, strict=True):
            target.copy_(source[:, :length])

    def write(self, name: tuple[int, str], rows: Tensor, positions: Tensor, states: Tensor) -> Tensor:
        if name not in self._tensors:
            self._tensors[name] = self._empty(len(states), states)
        self._tensors[name][rows, :, positions] = states.transpose(0, 1)
        return self._tensors[name]

    def _empty(self, heads: int, like: Tensor) -> Tensor:
        # Zeros, because a masked NaN would still spread.
        return like.new_zeros(self._rows, heads, self._length, like.shape[-1])


def _roomy(rows: int, length: int) -> int:
    return max(4 * (rows + 8) * (length + _GROWTH), 1 << 14)


@dataclass(frozen=True)
class Layout:
    table: KVTable
    prompts: list[tuple[int, int, int]]
    """The row, start and end of each run of prompt tokens."""
    last_positions: list[int]
    rows: Tensor
    positions: Tensor


def _table_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    layout: Layout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    keys = layout.table.write((module.layer_idx, "keys"), layout.rows, layout.positions, key[0])
    values = layout.table.write((module.layer_idx, "values"), layout.rows, layout.positions, value[0])
    count, length = len(layout.last_positions), max(layout.last_positions) + 1
    *prompt_queries, last = query[0].split([*(end - start for _, start, end in layout.prompts), count], dim=1)
    outputs = [
        attend_causally(q, keys[row, :, :end], values[row, :, :end], scaling, sliding_window, softcap).transpose(0, 1)
        for q, (row, _, end) in zip(prompt_queries, layout.prompts, strict=True)
    ]
    # The query heads that share a key head stand in as its tokens, so that the table is read without a copy.
    last = last.transpose(0, 1).unflatten(1, (keys.shape[1], -1))
    mask = visible(layout.positions[-count:], length, sliding_window)[:, None, None]
    decoded = attend(last, keys[:count, :, :length], values[:count, :, :length], mask, scaling, softcap)
    return torch.cat([*outputs, decoded.flatten(1, 2)])[None], None


AttentionInterface.register(ATTENTION, _table_attention)
AttentionMaskInterface.register(ATTENTION, lambda **_: None)
