"""One episode's turns, and the prompt that continues them.

A request that repeats an earlier turn's messages and reply gets that turn's own token ids, so text is never
tokenised a second time. Any other request starts a new history.
"""

import hashlib
from dataclasses import dataclass

import orjson

from rollout.episode import Ids, Message, Sampled, Turn, join_ids, path_to
from rollout.gateway.template import ChatTemplate


@dataclass(frozen=True)
class Prompt:
    ids: Ids
    parent: int | None
    context_ids: Ids
    messages: list[Message]
    digest: bytes


class Trace:
    def __init__(self, template: ChatTemplate) -> None:
        self.turns: list[Turn] = []
        self._template = template
        self._turn_by_digest: dict[bytes, int] = {}

    def prompt(self, messages: list[Message]) -> Prompt:
        digest, parent, known = b"", None, 0
        for count, message in enumerate(messages, start=1):
            digest = _chain(digest, message)
            if digest in self._turn_by_digest:
                parent, known = self._turn_by_digest[digest], count
        if parent is not None:
            context = self._template.encode_after(messages, known, self.turns[parent].sampled.ids[-1])
            if context is not None:
                history = [self.turns[index] for index in path_to(self.turns, parent)]
                return Prompt(join_ids(history, context), parent, context, messages[known:], digest)
        ids = self._template.encode(messages)
        return Prompt(ids, None, ids, messages, digest)

    def add(self, prompt: Prompt, sampled: Sampled, version: int) -> Turn:
        reply = {"role": "assistant", "content": self._template.decode(sampled.ids)}
        cut_off = sampled.ids[-1] not in self._template.stop_ids
        turn = Turn(prompt.parent, prompt.context_ids, sampled, version, prompt.messages, reply, cut_off)
        self._turn_by_digest[_chain(prompt.digest, reply)] = len(self.turns)
        self.turns.append(turn)
        return turn


def _chain(digest: bytes, message: Message) -> bytes:
    # Agents trim the replies that they send back.
    content = message["content"].strip() if message["role"] == "assistant" else message["content"]
    return hashlib.blake2b(digest + orjson.dumps([message["role"], content]), digest_size=16).digest()
