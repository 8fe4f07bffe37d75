"""The gateway's HTTP server. It has model routes only, and each needs a live episode's key."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from rollout.episode import check_storable
from rollout.gateway.engine import EngineClient, EngineError, Policy
from rollout.gateway.openai_chat import ChatRequest, Refusal, event
from rollout.gateway.session import EpisodeLimits, Session
from rollout.gateway.template import ChatTemplate, TemplateError
from rollout.gateway.trace import Prompt, Trace

MODEL_NAME = "policy"
MAX_BODY_BYTES = 16 << 20
# No tokenizer packs more into a token, so longer text is refused without the cost of encoding it.
_MAX_BYTES_A_TOKEN = 256
SECONDS_BETWEEN_KEEP_ALIVES = 3.0
_SESSION = web.RequestKey("session", Session)


class Gateway:
    url: str

    def __init__(self, engine: EngineClient, template: ChatTemplate, limits: EpisodeLimits, policy: Policy) -> None:
        self.policy = policy
        """Replaced after each completed sync."""
        self._engine, self._template, self.limits = engine, template, limits
        self._sessions: dict[str, Session] = {}
        app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[self._authorise])
        app.add_routes([web.post("/v1/chat/completions", self._chat), web.get("/v1/models", self._models)])
        # When an agent hangs up, its generation is cancelled.
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)

    async def __aenter__(self) -> "Gateway":
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._runner.cleanup()

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        session = Session(Trace(self._template), self.limits)
        self._sessions[session.key] = session
        try:
            yield session
        finally:
            session.end()
            del self._sessions[session.key]

    @web.middleware
    async def _authorise(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        session = self._sessions.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if session is None or session.is_over:
            return Refusal(401, "invalid_api_key", "the key belongs to no running episode").response()
        request[_SESSION] = session
        try:
            if (request.content_length or 0) > MAX_BODY_BYTES:
                raise Refusal(413, "request_too_large", f"the body is over {MAX_BODY_BYTES} bytes")
            return await handler(request)
        except Refusal as refusal:
            session.last_refusal = str(refusal)
            return refusal.response()

    async def _models(self, request: web.Request) -> web.Response:
        model = {"id": MODEL_NAME, "object": "model", "created": 0, "owned_by": "longrein"}
        return web.json_response({"object": "list", "data": [model]})

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        session = request[_SESSION]
        chat = ChatRequest.parse(await request.read())
        if not session.admit_call():
            raise Refusal(400, "turn_limit", f"the episode has used its {self.limits.turns} turns")
        prompt = self._prompt(session, chat)
        if not chat.stream:
            completion = await self._complete(request, chat, prompt)
            return web.Response(body=orjson.dumps(completion), content_type="application/json")

        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        keep_alive = asyncio.create_task(_keep_alive(request, stream))
        try:
            body = chat.events(await self._complete(request, chat, prompt))
        except Refusal as refusal:
            if not stream.prepared:
                raise
            body = event(refusal.body())
        finally:
            keep_alive.cancel()
        await stream.prepare(request)
        await stream.write_eof(body)
        return stream

    async def _complete(self, request: web.Request, chat: ChatRequest, prompt: Prompt) -> dict[str, Any]:
        session, limits, policy = request[_SESSION], self.limits, self.policy
        asked = chat.max_completion_tokens or chat.max_tokens or limits.tokens_per_turn
        max_tokens = min(asked, limits.tokens_per_turn, limits.window - len(prompt.ids))
        try:
            with session.waiting_on_engine():
                sampled = await self._engine.sample(policy, prompt.ids, max_tokens, self._template.stop_ids)
        except EngineError as error:
            session.end(engine_fault=str(error))
            raise Refusal(502, "engine_error", "the engine failed") from error

        # Only what the agent receives is trained.
        if session.is_over or request.transport is None or request.transport.is_closing():
            raise Refusal(400, "episode_over", "the episode ended during this call")
        return chat.completion(session.trace.add(prompt, sampled, policy.version), len(prompt.ids))

    def _prompt(self, session: Session, chat: ChatRequest) -> Prompt:
        messages, tools, window = [message.plain() for message in chat.messages], chat.tools or [], self.limits.window
        if tools and not self._template.replies.reads_tool_calls:
            raise Refusal(400, "unsupported_tools", "this model's chat template has no known format for tool calls")
        try:
            check_storable([messages, tools])
            size = len(orjson.dumps([messages, tools]))
            if size > window * _MAX_BYTES_A_TOKEN or len(messages) > window:
                raise _overflow(window, f"{len(messages)} messages of {size} bytes")
            prompt = session.trace.prompt(messages, tools)
        except (TemplateError, ValueError) as error:
            raise Refusal(400, "invalid_request", str(error)) from error
        if len(prompt.ids) >= window:
            raise _overflow(window, f"{len(prompt.ids)} tokens")
        return prompt


async def _keep_alive(request: web.Request, stream: web.StreamResponse) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            await asyncio.sleep(SECONDS_BETWEEN_KEEP_ALIVES)
            await stream.prepare(request)
            await stream.write(b": keep-alive\n\n")


def _overflow(window: int, size: str) -> Refusal:
    # Agents look for this code and phrase before they compact their history.
    message = f"This model's maximum context length is {window} tokens, and the prompt has {size}"
    return Refusal(400, "context_length_exceeded", message)
