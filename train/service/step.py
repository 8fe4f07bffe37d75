"""What the rollout service hands the trainer for one optimiser step."""

import statistics
from dataclasses import dataclass

from rollout.episode import Episode, TokenSequence
from train.service.scheduler import advantages


@dataclass(frozen=True)
class Sample:
    episode_id: str
    group_id: int | None
    advantage: float
    sequence: TokenSequence


@dataclass(frozen=True)
class Step:
    samples: list[Sample]
    metrics: dict[str, float]


def build_step(groups: list[list[Episode]], version: int, scale_rewards: bool = False) -> Step:
    samples = [
        Sample(episode.episode_id, episode.group_id, advantage, sequence)
        for group in groups
        for episode, advantage in zip(group, advantages(group, scale_rewards), strict=True)
        for sequence in episode.sequences()
    ]
    episodes = [episode for group in groups for episode in group]
    staleness = [version - episode.oldest_version for episode in episodes]
    metrics = {
        "reward_trained": statistics.fmean(episode.reward or 0.0 for episode in episodes),
        "sample/staleness_mean": statistics.fmean(staleness),
        "sample/staleness_max": max(staleness),
    }
    return Step(samples, metrics)
