"""The OpenAI chat completions dialect."""

import time
import uuid
from typing import Any, Literal

import orjson
from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from rollout.episode import Message


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def response(self) -> web.Response:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": str(self), "type": kind, "param": None, "code": self.code}
        return web.json_response({"error": error}, status=self.status)


class _Part(BaseModel):
    type: str
    text: str = ""


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None

    def plain(self) -> Message:
        if not isinstance(self.content, list):
            text = self.content or ""
        elif other := next((part.type for part in self.content if part.type != "text"), None):
            raise Refusal(400, "unsupported_content", f"only text is supported, and a message holds {other!r}")
        else:
            text = "\n".join(part.text for part in self.content)
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


class _StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """Sampling settings are not read: an agent may shorten a reply, but never change the trained distribution."""

    messages: list[_Message] = Field(min_length=1)
    model: str = ""
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    n: Literal[1] | None = None
    tools: list[Any] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None

    @classmethod
    def parse(cls, body: bytes) -> "ChatRequest":
        try:
            request = cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "body"
            raise Refusal(400, "invalid_request", f"{where}: {first['msg']}") from error
        if request.tools:
            raise Refusal(400, "unsupported_tools", "`tools` is not supported: describe the tools in the prompt")
        return request

    def response(self, reply: Message, cut_off: bool, prompt_tokens: int, reply_tokens: int) -> web.Response:
        heading = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": self.model}
        choice = {"index": 0, "finish_reason": "length" if cut_off else "stop"}
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": reply_tokens,
            "total_tokens": prompt_tokens + reply_tokens,
        }
        if not self.stream:
            whole = heading | {"object": "chat.completion", "choices": [choice | {"message": reply}], "usage": usage}
            return web.Response(body=orjson.dumps(whole), content_type="application/json")
        # The reply is sent only once it is whole, so that an agent never acts on tokens that were not recorded.
        chunks: list[dict[str, Any]] = [
            {"choices": [{"index": 0, "delta": reply, "finish_reason": None}]},
            {"choices": [choice | {"delta": {}}]},
        ]
        if self.stream_options and self.stream_options.include_usage:
            chunks.append({"choices": [], "usage": usage})
        events = [orjson.dumps(heading | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        body = b"".join(b"data: " + event + b"\n\n" for event in [*events, b"[DONE]"])
        return web.Response(body=body, content_type="text/event-stream")
