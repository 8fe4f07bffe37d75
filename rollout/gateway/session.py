"""What the gateway keeps for one episode: its key, its trace and its limits."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass

from rollout.gateway.trace import Trace


@dataclass(frozen=True)
class EpisodeLimits:
    turns: int
    tokens_per_turn: int
    window: int
    """Prompt and reply together."""
    seconds: float
    """The agent's own time. The clock stops while it waits on the engine."""


class Session:
    def __init__(self, trace: Trace, limits: EpisodeLimits) -> None:
        self.key = secrets.token_urlsafe(32)
        self.trace, self.limits = trace, limits
        self.limit: str | None = None
        """The limit that ended the episode."""
        self.engine_fault: str | None = None
        self.last_refusal: str | None = None
        self._over = asyncio.Event()
        self._calls_in_flight = 0
        self._spent, self._running_since = 0.0, time.monotonic()

    @property
    def is_over(self) -> bool:
        return self._over.is_set()

    @property
    def turns_left(self) -> int:
        return self.limits.turns - len(self.trace.turns) - self._calls_in_flight

    def end(self, *, limit: str | None = None, engine_fault: str | None = None) -> None:
        if not self.is_over:
            self.limit, self.engine_fault = limit, engine_fault
            self._over.set()

    async def wait_until_over(self) -> None:
        while not self.is_over and (left := self.limits.seconds - self._clock()) > 0:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._over.wait(), max(left, 0.05))
        self.end(limit="time")

    @contextlib.contextmanager
    def waiting_on_engine(self) -> Iterator[None]:
        self._spent = self._clock()
        self._calls_in_flight += 1
        try:
            yield
        finally:
            self._calls_in_flight -= 1
            self._running_since = time.monotonic()

    def _clock(self) -> float:
        return self._spent + (0 if self._calls_in_flight else time.monotonic() - self._running_since)
