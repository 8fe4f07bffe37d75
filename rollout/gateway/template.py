"""Messages to token ids and back, through the model's chat template."""

import re
import uuid
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rollout.episode import Ids, Message

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Random, so that no message can hold them.
_SEAM, _REPLY = uuid.uuid4().hex, uuid.uuid4().hex


class TemplateError(Exception):
    """The template cannot express these messages."""


class ChatTemplate:
    def __init__(
        self, tokenizer: "PreTrainedTokenizerBase", eos_ids: Iterable[int] = (), options: Mapping[str, Any] = {}
    ) -> None:
        self._tokenizer, self._options = tokenizer, options
        added = tokenizer.added_tokens_decoder
        controls = {i: t.content for i, t in added.items() if t.special or re.fullmatch(r"<.+>", t.content)}
        self._control = _any_of(controls.values())
        # A model may end its turn with a token that its config does not list.
        closing = self._render([{"role": "user", "content": "?"}, {"role": "assistant", "content": _REPLY}], False)
        turn_ends = [i for i in self._encode(closing.rpartition(_REPLY)[2]).tolist() if i in controls][:1]
        self.stop_ids = sorted({*eos_ids, tokenizer.eos_token_id, *turn_ends} - {None})
        self._stop = _any_of(controls[i] for i in self.stop_ids if i in controls)

    def encode(self, messages: list[Message]) -> Ids:
        return self._encode(self._render(self._defuse(messages)))

    def encode_after(self, messages: list[Message], known: int, last_sampled: int) -> Ids | None:
        """The ids that follow a sampled reply, which is `messages[known - 1]`. None if the template has no such cut."""
        messages = self._defuse(messages)
        messages[known - 1]["content"] = _REPLY
        after = self._render(messages).partition(_REPLY)[2]
        turn_end = self._stop.search(after)
        if turn_end is None:
            return None
        ids = self._encode(after[turn_end.start() :])
        return ids[1:] if ids[0] == last_sampled else ids

    def decode(self, ids: Ids) -> str:
        body = ids[:-1] if ids[-1] in self.stop_ids else ids
        return str(self._tokenizer.decode(body.tolist(), skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _defuse(self, messages: list[Message]) -> list[Message]:
        """Cut a seam into text that spells a control token. The two sides are encoded apart, so it stays text."""
        return [
            message | {"content": self._control.sub(lambda m: m[0][0] + _SEAM + m[0][1:], message["content"])}
            for message in messages
        ]

    def _render(self, messages: list[Message], add_generation_prompt: bool = True) -> str:
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=add_generation_prompt, **self._options
                )
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise TemplateError(f"the model's chat template refused the messages: {error}") from error

    def _encode(self, text: str) -> Ids:
        pieces = self._tokenizer(text.split(_SEAM), add_special_tokens=False, verbose=False)["input_ids"]
        return np.array([token for piece in pieces for token in piece], np.int32)


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, texts)) or "(?!)")


def load_template(model: str, options: Mapping[str, Any], **hub_options: Any) -> ChatTemplate:
    from transformers import AutoTokenizer, GenerationConfig

    try:
        eos = GenerationConfig.from_pretrained(model, revision=hub_options.get("revision") or "main").eos_token_id
    except OSError:  # The file is optional.
        eos = None
    eos_ids = [eos] if isinstance(eos, int) else eos or []
    return ChatTemplate(AutoTokenizer.from_pretrained(model, **hub_options), eos_ids, options)
