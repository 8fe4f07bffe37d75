"""Messages to token ids and back, through the model's chat template."""

import re
import uuid
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rollout.episode import Ids, Message, Tool, Turn
from rollout.gateway.replies import ReplyReader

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
        closing = self._render([{"role": "user", "content": "?"}, {"role": "assistant", "content": _REPLY}], [], False)
        turn_ends = [i for i in self._encode(closing.rpartition(_REPLY)[2]).tolist() if i in controls][:1]
        self.stop_ids = sorted({*eos_ids, tokenizer.eos_token_id, *turn_ends} - {None})
        self._stop = _any_of(controls[i] for i in self.stop_ids if i in controls)
        self.replies = ReplyReader(tokenizer, self.stop_ids)

    def encode(self, messages: list[Message], tools: list[Tool]) -> Ids:
        return self._encode(self._render(self._defuse(messages), self._defuse(tools)))

    def encode_after(self, messages: list[Message], tools: list[Tool], known: int, history: list[Turn]) -> Ids | None:
        """The ids that follow `history`, whose last reply is `messages[known - 1]`.

        None if the model would not be shown that history as it was sampled, because reasoning has been dropped.
        """
        messages = self._defuse(messages)
        reply = messages[known - 1]
        reply["content"] = _REPLY
        for call in reply.get("tool_calls", [])[:1]:  # Some templates show no text beside a call.
            call["function"]["arguments"] = {_REPLY: 0}
        before, _, after = self._render(messages, self._defuse(tools)).partition(_REPLY)
        position = 0
        for turn in history:
            position = before.find(self._defuse(turn.reply.get("reasoning_content", "").strip()), position)
            if position < 0:
                return None
        turn_end = self._stop.search(after)
        if turn_end is None:
            return None
        ids = self._encode(after[turn_end.start() :])
        return ids[1:] if ids[0] == history[-1].sampled.ids[-1] else ids

    def _defuse(self, value: Any) -> Any:
        """A copy with a seam cut into text that spells a control token. The sides are encoded apart, so it is text."""
        if isinstance(value, str):
            return self._control.sub(lambda match: match[0][0] + _SEAM + match[0][1:], value)
        if isinstance(value, dict):
            return {self._defuse(key): self._defuse(item) for key, item in value.items()}
        return [self._defuse(item) for item in value] if isinstance(value, list) else value

    def _render(self, messages: list[Message], tools: list[Any], open_a_reply: bool = True) -> str:
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tools or None, tokenize=False, add_generation_prompt=open_a_reply, **self._options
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
