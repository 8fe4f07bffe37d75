"""Watches unscored episodes: backs off while they fail, and stops a run that keeps failing. No I/O."""

from collections import Counter, deque

from rewards.errors import UserError
from rollout.episode import Episode

WINDOW = 400
MAX_UNSCORED_SHARE = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 2.0


class Health:
    def __init__(self, outage_timeout: float) -> None:
        self.pause = 0.0
        """Seconds to leave between starting episodes."""
        self._outage_timeout = outage_timeout
        self._failing_for = self._last_end = 0.0
        self._recent = deque[str | None](maxlen=WINDOW)  # Each episode's reason, or None if it was scored.

    def observe(self, episode: Episode, now: float) -> None:
        since_last, self._last_end = now - self._last_end, now
        if episode.status == "scored":
            self.pause = self._failing_for = 0.0
            self._recent.append(None)
            return
        # Time in which no episode ran, as during an evaluation, is no outage.
        self._failing_for += min(since_last, episode.seconds + self.pause)
        # A long run of failures is an outage: it is judged by its length, and stops counting toward the share.
        if self.pause < _LONGEST_PAUSE:
            self._recent.append(episode.verdict.reason)
        elif self._failing_for > self._outage_timeout:
            raise UserError(
                f"no episode has been scored for {self._failing_for:.0f} s ({describe(episode)}): "
                "fix that, or raise outage_timeout to wait longer"
            )
        self.pause = min(2 * self.pause or _FIRST_PAUSE, _LONGEST_PAUSE)
        reasons = Counter(filter(None, self._recent))
        if reasons.total() > WINDOW * MAX_UNSCORED_SHARE:
            raise UserError(
                f"{reasons.total()} of the last {len(self._recent)} episodes were unscored, most of them "
                f"{reasons.most_common(1)[0][0]} (the last: {describe(episode)}): fix that and start again"
            )


def describe(episode: Episode) -> str:
    return f"task {episode.task_id}, {episode.verdict.reason}" + (f": {episode.detail}" if episode.detail else "")
