"""Runs a submission's tests through `rewards.inside.runner`, and counts them into a verdict."""

import asyncio
import marshal
from collections.abc import Awaitable, Callable, Sequence

from rewards.grader import Verdict
from rewards.inside import outcomes
from rewards.inside.channel import LOAD, OUTCOME, READY
from rewards.remote import Lost, Remote
from rewards.sandbox import Sandboxes

MAX_TIMEOUTS_IN_A_ROW = 3
ENDINGS = (outcomes.PASSED, outcomes.CRASHED, outcomes.KILLED, outcomes.TIMEOUT, outcomes.OUTPUT_LIMIT)


def wall_limit(cpu_seconds: float) -> float:
    """Only for what sleeps or blocks, so it is loose enough not to catch right answers on a busy machine."""
    return 8 * cpu_seconds + 5


class Runner(Remote):
    """One solution's sandbox, replaced whenever a test leaves it unfit for the next."""

    def __init__(self, solution: bytes, sandboxes: Sandboxes, time_limit: float, max_output: int) -> None:
        super().__init__("runner", sandboxes, max_reply_bytes=max_output + 64)
        self._job = marshal.dumps((solution, time_limit, max_output), 4)
        self._wall_limit = wall_limit(time_limit)
        self._dirty = False

    async def prepare(self) -> bool:
        """Have a clean runner ready. False if the solution does not compile."""
        if self._dirty:
            await self.aclose()
            self._dirty = False
        if self.running:
            return True
        await self.start()
        try:
            async with asyncio.timeout(self._wall_limit):
                return (await self.ask(LOAD, self._job))[0] == READY
        except (Lost, TimeoutError):
            return False

    async def guard(self, test: Awaitable[str]) -> str:
        """The test's outcome, even if the solution hangs or takes the runner down."""
        try:
            async with asyncio.timeout(self._wall_limit):
                return await test
        except (Lost, TimeoutError) as error:
            self._dirty = True
            return outcomes.KILLED if isinstance(error, Lost) else outcomes.TIMEOUT

    def read_ending(self, kind: bytes, body: bytes) -> tuple[str, bytes]:
        """How the solution's process ended, and what it printed."""
        ending, _, rest = body.partition(b" ")
        state, _, output = rest.partition(b" ")
        outcome = ending.decode(errors="replace")
        if kind != OUTCOME or outcome not in ENDINGS:
            raise Lost
        self._dirty = state != b"clean"
        return outcome, output

    async def run_all(self, sizes: Sequence[int], run_test: Callable[[int], Awaitable[str]]) -> Verdict:
        """Smallest first, so that giving up on a slow solution costs it only the tests it was least likely to pass."""
        results = [outcomes.SKIPPED] * len(sizes)
        order = sorted(range(len(sizes)), key=sizes.__getitem__)
        timeouts, retried = 0, False
        for index in order:
            outcome = await run_test(index) if await self.prepare() else outcomes.CRASHED
            # The kernel's OOM killer looks like the solution's own doing, but only the latter happens again.
            if outcome == outcomes.KILLED and not retried:
                self._dirty = retried = True
                outcome = await run_test(index) if await self.prepare() else outcomes.CRASHED
            results[index] = outcomes.CRASHED if outcome == outcomes.KILLED else outcome
            timeouts = timeouts + 1 if results[index] == outcomes.TIMEOUT else 0
            if timeouts == MAX_TIMEOUTS_IN_A_ROW:
                break
        passed = results.count(outcomes.PASSED)
        reason = next((results[index] for index in order if results[index] != outcomes.PASSED), outcomes.PASSED)
        return Verdict(passed / len(results), reason, passed, len(results), tuple(results))
