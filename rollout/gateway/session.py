"""What the gateway keeps for one episode: its key, its trace and its limits."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass

from rollout.gateway.trace import Trace

# An agent whose last call waited this long in vain was failed by the engine. One that hangs up sooner chose to.
SHORTEST_CLIENT_TIMEOUT = 4.0
# An abandoned call uses neither a turn nor the clock, so it needs a limit of its own.
MAX_HANG_UPS = 8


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
        self.waited_in_vain = False
        self.last_refusal: str | None = None
        self._over = asyncio.Event()
        self._calls_began: list[float] = []  # One for each call in flight.
        self._hang_ups, self._gave_up_after = 0, 0.0
        self._spent, self._running_since = 0.0, time.monotonic()

    @property
    def is_over(self) -> bool:
        return self._over.is_set()

    def admit_call(self) -> bool:
        """Calls in flight hold a turn each, and are let finish."""
        if len(self.trace.turns) >= self.limits.turns:
            self.end(limit="turns")
        return len(self.trace.turns) + len(self._calls_began) < self.limits.turns

    def end(self, *, limit: str | None = None, engine_fault: str | None = None) -> None:
        if self.is_over:
            return
        waited = max([self._gave_up_after, *(time.monotonic() - began for began in self._calls_began)])
        self.waited_in_vain = waited > SHORTEST_CLIENT_TIMEOUT
        self.limit, self.engine_fault = limit, engine_fault
        self._over.set()

    async def wait_until_over(self) -> None:
        while not self.is_over and (left := self.limits.seconds - self._clock()) > 0:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(left, 0.05)):
                    await self._over.wait()
        self.end(limit="time")

    @contextlib.contextmanager
    def waiting_on_engine(self) -> Iterator[None]:
        self._spent, began = self._clock(), time.monotonic()
        self._calls_began.append(began)
        try:
            yield
            self._gave_up_after = 0.0
        except asyncio.CancelledError:
            self._hang_ups, self._gave_up_after = self._hang_ups + 1, time.monotonic() - began
            if self._hang_ups >= MAX_HANG_UPS:
                self.end(limit="hang_ups")
            raise
        finally:
            self._calls_began.remove(began)
            self._running_since = time.monotonic()

    def _clock(self) -> float:
        return self._spent + (0 if self._calls_began else time.monotonic() - self._running_since)
