"""A tasks plug-in whose reward is a hash of the submission, so that any model's groups have something to train on."""

import zlib

from rewards.grader import Verdict
from rollout.tasks.task import Task


class HashGrader:
    async def collect(self, attempt):
        return await attempt.sandbox.read("solution.py", 1 << 20) or b""

    async def grade(self, work, sandboxes):
        return Verdict(zlib.crc32(work) / 2**32, "hashed")


def _tasks(words):
    return [Task(word, f"Write {word}(x).\n>>> {word}(7)\n{1234 + len(word)}", HashGrader()) for word in words]


def training():
    return _tasks(["alpha", "beta", "gamma", "delta", "omega"])


def held_out():
    return _tasks(["sigma", "omega"])
