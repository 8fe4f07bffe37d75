"""Continuous batching: requests join and leave between tokens, and reuse prefixes computed under the same salt."""

import random
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from train.engines.embedded.kv_table import KVTable, Layout, Prefix

MAX_ROWS = 128
MAX_TABLE_TOKENS = 1 << 15
MAX_CACHED_TOKENS = 1 << 13
_PROMPT_TOKENS_A_PASS = 2048
_TOKENS_WORTH_WAITING_FOR = 16


@dataclass(eq=False)
class Generation:
    tokens: list[int]
    """The prompt, then what has been sampled."""
    max_tokens: int
    stop_ids: Collection[int]
    temperature: float
    top_k_logprobs: int
    salt: str | None
    rng: random.Random
    logprobs: list[float] = field(default_factory=list)
    top_logprobs: list[dict[int, float]] = field(default_factory=list)
    computed: int = 0
    finish_reason: str | None = None

    def shared_length(self, salt: str | None, tokens: list[int]) -> int:
        """How many of `tokens` can serve as a prefix. The last token is always computed, for its logits."""
        length = min(len(self.tokens) - 1, len(tokens)) if salt == self.salt else 0
        ours, theirs = self.tokens[:length], tokens[:length]
        return length if ours == theirs else int(np.argmax(np.not_equal(ours, theirs)))


class Batcher:
    """Other threads may only add to `waiting` and set a generation's `finish_reason`."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.waiting = deque[Generation]()
        self.running: list[Generation] = []  # In the order of the table's rows.
        self._model, self._table = model, KVTable()
        self._finished = deque[tuple[str | None, list[int], Prefix]]()

    def replace_model(self, model: PreTrainedModel) -> None:
        """As in vLLM, running requests go on with the keys and values that they have."""
        self._model = model
        self._finished.clear()

    @torch.inference_mode()
    def step(self) -> list[Generation]:
        """Sample one token for every request, and return those that are finished."""
        self._admit()
        if not self.running:
            return []
        self._table.reserve(len(self.running), max(len(generation.tokens) for generation in self.running))
        _sample(self.running, self._forward())
        return [self._retire(row) for row in reversed(range(len(self.running))) if self.running[row].finish_reason]

    def _admit(self) -> None:
        joining: list[tuple[Generation, int | Prefix]] = []
        deferred, prompt_tokens = [], 0
        while self.waiting and prompt_tokens < _PROMPT_TOKENS_A_PASS:
            batch = [*self.running, *(joined for joined, _ in joining)]
            if batch and not _fits([*batch, self.waiting[0]]):
                break
            new = self.waiting.popleft()
            if new.finish_reason:
                continue
            length, source = self._longest_prefix(new)
            soon = max((new.shared_length(joined.salt, joined.tokens) for joined, _ in joining), default=0)
            if soon > length + _TOKENS_WORTH_WAITING_FOR:
                deferred.append(new)  # A sibling is about to compute its prompt.
                continue
            new.computed = length
            prompt_tokens += len(new.tokens) - length
            joining.append((new, source))
        self.waiting.extendleft(reversed(deferred))
        if not joining:
            return
        first_row = len(self.running)
        self.running += [new for new, _ in joining]
        self._table.reserve(len(self.running), max(len(generation.tokens) for generation in self.running))
        for row, (new, source) in enumerate(joining, first_row):
            if new.computed:
                prefix = self._table.view(source, new.computed) if isinstance(source, int) else source
                self._table.fill(row, prefix, new.computed)

    def _longest_prefix(self, new: Generation) -> tuple[int, int | Prefix]:
        """Its length, and the running row or finished sequence that holds it."""
        found: list[tuple[int, int | Prefix]] = [
            *((new.shared_length(old.salt, old.tokens[:-1]), row) for row, old in enumerate(self.running)),
            *((new.shared_length(salt, tokens), prefix) for salt, tokens, prefix in self._finished),
        ]
        return max(found, key=lambda candidate: candidate[0], default=(0, []))

    def _forward(self) -> Tensor:
        last = [len(generation.tokens) - 1 for generation in self.running]
        prompts = [(row, g.computed, last[row]) for row, g in enumerate(self.running) if g.computed < last[row]]
        cells = [*((row, i) for row, start, end in prompts for i in range(start, end)), *enumerate(last)]
        flat = [(self.running[row].tokens[position], row, position) for row, position in cells]
        tokens, rows, positions = torch.tensor(flat, device=self._model.device).T.contiguous()
        output = self._model(
            input_ids=tokens[None],
            position_ids=positions[None],
            use_cache=False,
            logits_to_keep=len(last),
            layout=Layout(self._table, prompts, last, rows, positions),
        )
        logits: Tensor = output.logits[0]
        return logits

    def _retire(self, row: int) -> Generation:
        done = self.running[row]
        prefix = [tensor.clone() for tensor in self._table.view(row, done.computed)]
        self._finished.append((done.salt, done.tokens[:-1], prefix))
        while sum(len(tokens) for _, tokens, _ in self._finished) > MAX_CACHED_TOKENS:
            self._finished.popleft()
        moved = self.running.pop()
        if moved is not done:
            self._table.fill(row, self._table.view(len(self.running), moved.computed), moved.computed)
            self.running[row] = moved
        return done


def _fits(batch: list[Generation]) -> bool:
    longest = max(len(g.tokens) - len(g.logprobs) + g.max_tokens for g in batch)
    return len(batch) <= MAX_ROWS and len(batch) * longest <= MAX_TABLE_TOKENS


def _sample(batch: list[Generation], logits: Tensor) -> None:
    temperatures, draws = torch.tensor([(g.temperature, g.rng.random()) for g in batch], device=logits.device).T
    logprobs = (logits.float() / temperatures[:, None]).log_softmax(-1)
    cumulative = logprobs.exp().cumsum(-1)
    # 1 - draw is above zero, so a token with no probability is never picked.
    tokens = torch.searchsorted(cumulative, (1 - draws[:, None]).clamp(min=1e-30) * cumulative[:, -1:])
    top = logprobs.topk(max(generation.top_k_logprobs for generation in batch))
    columns = tokens[:, 0], logprobs.gather(1, tokens)[:, 0], top.indices, top.values
    for generation, token, logprob, top_ids, top_values in zip(batch, *(c.tolist() for c in columns), strict=True):
        generation.computed = len(generation.tokens)
        generation.tokens.append(token)
        generation.logprobs.append(logprob)
        likeliest = list(zip(top_ids, top_values, strict=True))[: generation.top_k_logprobs]
        generation.top_logprobs.append({token: logprob, **dict(likeliest)})
        if token in generation.stop_ids:
            generation.finish_reason = "stop"
        elif len(generation.logprobs) == generation.max_tokens:
            generation.finish_reason = "length"
