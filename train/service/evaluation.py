"""Scores one fixed version of the weights on the held-out tasks."""

import asyncio
import statistics
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from rewards.errors import UserError
from rollout.episode import Episode
from rollout.tasks.task import Task
from train.service.health import describe

# Together they outlast a short outage.
RETRY_PAUSES = (1.0, 6.0, 20.0)


@dataclass(frozen=True)
class Evaluation:
    step: int
    reward: float
    solved: float
    """The share of episodes that passed every test."""
    episodes: int
    unscored: int
    """Episodes that failed every retry. They count as 0, so that failing is no way out."""


async def evaluate(
    step: int,
    tasks: Sequence[Task],
    samples: int,
    run: Callable[[Task, int], Awaitable[Episode]],
    retry_pauses: Sequence[float] = RETRY_PAUSES,
) -> Evaluation:
    async def outcome(task: Task, seed: int) -> Episode:
        episode = await run(task, seed)
        for pause in retry_pauses:
            if episode.status == "scored":
                break
            await asyncio.sleep(pause)
            episode = await run(task, seed)
        episode.turns = []  # Already stored, and a large evaluation would hold them all.
        return episode

    episodes = await asyncio.gather(*(outcome(task, seed) for task in tasks for seed in range(samples)))
    unscored = [episode for episode in episodes if episode.status != "scored"]
    if len(unscored) == len(episodes):
        raise UserError(f"no held-out episode could be scored ({describe(unscored[-1])}): fix that and start again")
    return Evaluation(
        step,
        reward=statistics.fmean(episode.reward or 0.0 for episode in episodes),
        solved=statistics.fmean(episode.verdict.solved for episode in episodes),
        episodes=len(episodes),
        unscored=len(unscored),
    )
