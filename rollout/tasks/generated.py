"""Our own small programming tasks: one function on a list of integers, put together from three choices.

The held-out tasks are combinations that no training task has, so they need the parts to be composed.
"""

import functools
import itertools
import random
from typing import Any

from rewards.programs import AssertGrader
from rollout.tasks.task import Task

TESTS_A_TASK = 6
HELD_OUT_SHARE = 0.15

# Each choice maps its words in the prompt to its code in the reference solution.
_RESULTS = {
    "the sum of {}": "sum({})",
    "the maximum of {}": "max({})",
    "the minimum of {}": "min({})",
    "a list of {}": "{}",
    "a sorted list of {}": "sorted({})",
}
_VALUES = {
    "{}": "x",
    "the squares of {}": "x ** 2",
    "the cubes of {}": "x ** 3",
    "the doubles of {}": "x * 2",
    "the triples of {}": "x * 3",
    "the absolute values of {}": "abs(x)",
}
_FILTERS = {
    "all numbers in xs": "True",
    "the even numbers in xs": "x % 2 == 0",
    "the odd numbers in xs": "x % 2 != 0",
    "the positive numbers in xs": "x > 0",
    "the negative numbers in xs": "x < 0",
    "the numbers in xs that are greater than 5": "x > 5",
    "the numbers in xs that are less than 4": "x < 4",
    "the numbers in xs that are divisible by 3": "x % 3 == 0",
    "the numbers in xs that are divisible by 5": "x % 5 == 0",
    "the numbers in xs that are less than 10": "x < 10",
}


@functools.cache
def generated_tasks() -> dict[str, list[Task]]:
    """The `train` and `held_out` parts. They are the same in every run, whatever its seed."""
    rng = random.Random(0)
    # Of functions that behave alike, such as a positive number and its absolute value, only the first is kept.
    fingerprint_inputs = [_numbers(rng) for _ in range(200)]
    tasks: dict[str, Task] = {}
    for index, (result, value, kept) in enumerate(itertools.product(_RESULTS, _VALUES, _FILTERS)):
        body = _RESULTS[result].format(f"[{_VALUES[value]} for x in xs if {_FILTERS[kept]}]")
        function, keeps = eval(f"lambda xs: {body}"), eval(f"lambda x: {_FILTERS[kept]}")
        fingerprint = repr([function(xs) for xs in fingerprint_inputs if any(map(keeps, xs))])
        example, *tests = _cases(function, keeps, rng)
        task = Task(
            task_id=f"lists-{index}",
            prompt=f"Write a Python function f(xs) that returns {result.format(value.format(kept))}.\n\n"
            f">>> f({example[0]})\n{example[1]}",
            grader=AssertGrader([f"assert f({xs}) == {expected}" for xs, expected in tests], time_limit=0.25),
            solution=f"def f(xs):\n    return {body}\n",
        )
        tasks.setdefault(fingerprint, task)
    shuffled = rng.sample(list(tasks.values()), len(tasks))
    held_out = round(len(shuffled) * HELD_OUT_SHARE)
    return {"train": shuffled[held_out:], "held_out": shuffled[:held_out]}


def _numbers(rng: random.Random, length: int = 6) -> list[int]:
    return rng.sample(range(-40, 41), length)


def _cases(function: Any, keeps: Any, rng: random.Random) -> list[tuple[list[int], Any]]:
    """A short example, then the tests. No two share an answer, so a constant passes at most one."""
    cases: list[tuple[list[int], Any]] = []
    while len(cases) <= TESTS_A_TASK:
        xs = _numbers(rng, 6 if cases else 3)
        if any(map(keeps, xs)) and all(function(xs) != answer for _, answer in cases):
            cases.append((xs, function(xs)))
    return cases
